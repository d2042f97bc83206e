"""Memory that the model reaches past torch's ops, and gradients that it takes itself."""

import numpy as np
import pytest
import torch
from torch import nn

import tilesim
from support import check, chip, figures


class Holder(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.count, self.array = body, torch.tensor(2), np.arange(4, dtype=np.float32)
        self.weight = nn.Parameter(torch.arange(1.0, 5))

    def forward(self, x):
        return self.body(self, x)


READERS = [
    lambda m, x: x[: m.count],
    lambda m, x: x * (m.count + 1).item(),
    lambda m, x: x.roll(m.count.tolist()),
    lambda m, x: x[torch.arange(4) < m.count],
]


@pytest.mark.parametrize("body", READERS)
def test_python_may_read_a_plain_attribute_that_stays_as_it_is(body):
    model = Holder(body)
    executor = check(model, torch.randn(4))
    executor.copyWeightsToDevice()
    model.count = torch.tensor(3)
    with pytest.raises(tilesim.Error, match="count has changed since"):
        executor.copyWeightsToDevice()


def test_a_weight_read_through_another_tensor_is_not_silently_frozen():
    model = Holder(lambda m, x: x * alias.sum().item())
    alias = model.weight.data
    executor = check(model, torch.randn(4))
    model.weight.data += 1
    with pytest.raises(tilesim.Error, match="when Python read its values"):
        executor.copyWeightsToDevice()


def test_attributes_that_only_the_tiles_read_follow_the_model():
    model, x = Holder(lambda m, x: x[m.count] * torch.from_numpy(m.array)), torch.randn(4)
    executor = check(model, x)
    model.count += 1
    model.array += 1
    executor.copyWeightsToDevice()
    torch.testing.assert_close(executor(x), model(x))


def test_an_array_is_read_as_it_is_at_each_use():
    def model(x):
        array = np.zeros(4, np.float32)
        shared, results = torch.from_numpy(array), []
        for _ in range(3):
            array += 1
            results.append(x * shared[1:2] + shared)
        array += 1
        return results, torch.from_numpy(array).add_(x)

    check(model, torch.randn(4))


def changed_under_an_array(x):
    array = (y := torch.ones(4)).numpy()
    y.add_(1)
    return x * torch.tensor(array)


def changed_by_both(x):
    y = torch.from_numpy(array := np.zeros(4, np.float32)).add_(x)
    array += 1
    return y * 2


def grown(x):
    view = (y := x * 2)[:2]
    y.resize_(8).zero_()
    return view


def transposed_in_a_loop(x):
    y = x.view(2, 2) * 2
    return tilesim.for_loop(2, lambda z: z + y.t_(), [y + 1])


def written_row(x):
    with torch.enable_grad():
        x, y = x.detach().requires_grad_(), torch.zeros(4)
        y[x.argmax()].copy_(x.sum())
        return torch.autograd.grad(y[0], x)


REFUSED = [
    (lambda x: x.clone().apply_(abs), "needs a tensor's values"),
    (lambda x: x.clone().map_(x, max), "needs a tensor's values"),
    (lambda x: torch.from_numpy(np.from_dlpack(x)), "needs a tensor's values"),
    (lambda x: x if x.data_ptr() == (x + 1).data_ptr() else -x, "cannot capture"),
    (lambda x: torch.ones(4).numpy().fill(0) or x, "cannot capture"),
    (changed_under_an_array, "while an array"),
    (changed_by_both, "both torch and NumPy"),
    (grown, "a resize has moved"),
    (lambda x: (y := x * 2, torch.add(x, 1, out=y[:0])), "a resize has moved"),
    (transposed_in_a_loop, "outside its loop"),
    (lambda x: x.unsqueeze_(0), "of an input"),
    (lambda x: x.resize_(9).resize_(4), "of an input"),
    (written_row, r"as in x\[i\] = x\[i\] \+ y"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_what_cannot_be_followed_is_refused(function, message):
    with pytest.raises(tilesim.Error, match=message):
        figures(function, torch.ones(4))


def test_an_input_may_be_reshaped_for_a_while():
    check(lambda x: (x.t_().unsqueeze_(0).cumsum_(1) * 2, x.squeeze_(0).t_()), torch.randn(2, 3))


def test_a_tensor_left_on_a_parameter_is_taken_back():
    model = Holder(lambda m, x: setattr(m.weight, "cache", x * 2) or x + 1)
    figures(model, torch.ones(4))
    assert not hasattr(model.weight, "cache")


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, w):
        context.save_for_backward(x, w)
        return x * w

    @staticmethod
    def backward(context, gradient):
        x, w = context.saved_tensors
        return gradient * w, gradient * x


def loss(m, x):
    return (Product.apply(x, m.weight) + m.weight**2).sin().sum()


def saliency(m, x):
    loss(m, x := x.detach().requires_grad_()).backward()
    return x.grad


def accumulated(m, x):
    loss(m, x).backward()
    return m.weight.grad * 1


GRADIENTS = {
    "a custom function": lambda m, x: torch.autograd.grad(loss(m, x), m.weight),
    "only a custom function": lambda m, x: torch.autograd.grad(Product.apply(x, m.weight).sum(), [m.weight]),
    "a row": lambda m, x: torch.autograd.grad(m.weight[x.argmax()] ** 2, m.weight),
    "of the input": saliency,
    "after zero_grad": lambda m, x: m.zero_grad() or accumulated(m, x),
    "an old one": lambda m, x: x * m.weight.grad,
}


@pytest.mark.parametrize("body", GRADIENTS.values(), ids=GRADIENTS)
def test_gradients(body):
    model, x = Holder(torch.enable_grad()(body)), torch.tensor([0.0, 1, 3, 2])
    model.weight.grad = old = torch.full((4,), 2.0)
    actual = tilesim.inferenceModel(model, chip())(x)
    assert model.weight.grad is old
    assert old.eq(2).all()
    torch.testing.assert_close(actual, model(x))


def test_a_gradient_may_not_accumulate_over_calls():
    with pytest.raises(tilesim.Error, match=r"keeps a tensor in weight\.grad"):
        figures(Holder(torch.enable_grad()(accumulated)), torch.ones(4))
