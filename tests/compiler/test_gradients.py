"""Gradients on the tiles, against torch's. `make conformance ARGS=--gradients` tries many more."""

import copy
import warnings
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

import poptorch
import tilesim
from support import chip


def gradients_of(model):
    """A function that gives the model's results, and the gradients of its parameters and float inputs."""

    def both(*inputs):
        with torch.enable_grad():
            inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
            results = [y for y in tree_leaves(model(*inputs)) if y.requires_grad]
            weights = [torch.arange(y.numel()).add(n).sin().view(y.shape) for n, y in enumerate(results, 1)]
            own = [*model.parameters()] if isinstance(model, nn.Module) else []
            sources = [x for x in (*inputs, *own) if x.requires_grad]
            found = torch.autograd.grad(
                results, sources, [w.to(y.dtype) for w, y in zip(weights, results, strict=True)]
            )
        return [y.detach() for y in results], found

    return both


def check_gradients(model, *inputs, tolerance=1e-4):
    executor = tilesim.inferenceModel(gradients_of(model), chip())
    torch.testing.assert_close(
        executor(*inputs), gradients_of(model)(*inputs), rtol=tolerance, atol=tolerance, equal_nan=True
    )
    return executor


def profile_of(model, *inputs):
    return tilesim.estimate(gradients_of(model), *inputs, options=chip()).to_dict()


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (nn.LSTM, {}),
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "proj_size": 2, "batch_first": True}),
        (nn.GRU, {"bidirectional": True}),
        (nn.GRU, {"num_layers": 2, "bias": False}),
        (nn.RNN, {"nonlinearity": "relu", "bidirectional": True}),
        (nn.RNN, {"num_layers": 2, "dropout": 1.0}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*training mode")
def test_recurrent_layers(kind, settings):
    layer, x = kind(3, 5, **settings), torch.randn(4, 2, 3)
    first = [torch.randn_like(state) for state in tree_leaves(layer(x)[1])]

    class Given(nn.ModuleList):
        def forward(self, x, *first):
            return layer(x, first if kind is nn.LSTM else first[0])

    check_gradients(Given([layer]), x, *first)


def test_one_step_of_one_sample_in_half():
    check_gradients(nn.LSTM(3, 4).half(), torch.randn(1, 3).half(), tolerance=4e-3)


def test_a_speech_model_trains():
    class Speech(nn.GRU):
        def forward(self, x, targets):
            return F.ctc_loss(super().forward(x)[0].log_softmax(2), targets, [7, 6, 3], [3, 4, 0])

    ours, x = Speech(3, 5), torch.randn(7, 3, 3)
    theirs = copy.deepcopy(ours)
    tilesim.trainingModel(ours, chip(), torch.optim.SGD(ours.parameters(), 1))(x, _LABELS)
    with torch.enable_grad():
        theirs(x, _LABELS).backward()
    torch.optim.SGD(theirs.parameters(), 1).step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_longer_sequence_has_no_more_ops():
    short, long = (len(profile_of(nn.GRU(3, 4), torch.randn(steps, 2, 3))["ops"]) for steps in (8, 200))
    assert short == long


def test_a_state_may_change_after_the_layer_has_read_it():
    layer = nn.RNN(3, 4)

    def model(x, first, changes=True):
        y, last = layer(x, state := first * 2)
        return y, (state.copy_(last) if changes else last)

    inputs = torch.randn(4, 2, 3), torch.randn(1, 2, 4)
    actual = tilesim.inferenceModel(gradients_of(model), chip())(*inputs)
    torch.testing.assert_close(actual, gradients_of(lambda *xs: model(*xs, False))(*inputs))


_LABELS = torch.tensor([[1, 1, 2, 9], [3, 2, 2, 2], [9, 9, 9, 9]])
_JOINED = torch.tensor([1, 1, 2, 3, 2, 2, 2], dtype=torch.int32)
_FRAMES, _LENGTHS = torch.tensor([7, 6, 3]), torch.tensor([3, 4, 0])


@pytest.mark.parametrize(
    ("targets", "frames", "lengths", "settings"),
    [
        (_LABELS, _FRAMES, _LENGTHS, {}),
        (_JOINED, _FRAMES.int(), _LENGTHS.int(), {"reduction": "sum", "blank": 4}),
        (_JOINED, (7, 5, 0), (3, 4, 0), {"reduction": "none"}),  # the second has no path
        (_LABELS, (7, 5, 3), (3, 4, 0), {"zero_infinity": True}),
        (_LABELS[:, :0], (7, 5, 3), (0, 0, 0), {}),
    ],
)
def test_ctc_loss(targets, frames, lengths, settings):
    loss, x = nn.CTCLoss(**settings), torch.randn(7, 3, 5).log_softmax(2)
    if isinstance(frames, tuple):
        check_gradients(lambda x, targets: loss(x, targets, frames, lengths), x, targets)
    else:
        check_gradients(loss, x, targets, frames, lengths)


def test_ctc_loss_of_one_sample_in_half():
    inputs = torch.randn(7, 5).log_softmax(1).half(), _LABELS[1], _FRAMES[1], _LENGTHS[1]
    actual = tilesim.inferenceModel(gradients_of(F.ctc_loss), chip())(*inputs)
    expected = gradients_of(lambda x, *rest: F.ctc_loss(x.float(), *rest).half())(*inputs)
    torch.testing.assert_close(actual, expected, rtol=4e-3, atol=1e-3)


def test_ctc_loss_checks_its_lengths():
    executor, x = tilesim.inferenceModel(F.ctc_loss, chip()), torch.randn(7, 3, 5)
    with pytest.raises(tilesim.Error, match="longer than its tensor"):
        executor(x, _LABELS, _FRAMES + 1, _LENGTHS)
    with pytest.raises(tilesim.Error, match="give 3 input lengths"):
        executor(x, _LABELS, _FRAMES[:2], _LENGTHS)


@pytest.mark.parametrize("prints", [True, False])
def test_a_printed_tensor_passes_its_gradient_on(prints, capsys):
    check_gradients(lambda x: tilesim.ipu_print_tensor(x * 2, "y", prints).sum(), torch.ones(2))
    assert capsys.readouterr().err == "y: (2., 2.)\n" + "y_gradient: (0.8415, 0.8415)\n" * prints


def _assigned(x, y, i):
    z = torch.zeros(3, 4, 2)
    z[i] = x[0]
    z[1:, i] = y[:2]
    z[i, i - 2, 1] = y[0, 0]
    z[..., i] = 3
    return z


@pytest.mark.parametrize(
    "model",
    [
        _assigned,
        lambda x, y, i: x[i] * y[i - 2],
        lambda x, y, i: x.select_scatter(y, 1, i),
        lambda x, y, i: tilesim.dynamic_slice(x, 1, i, 3, 1) * poptorch.nop(y),
        lambda x, y, i: tilesim.dynamic_update(x, y[None, :2], 1, i, 2),
    ],
)
def test_indices_that_are_known_only_at_run_time(model):
    check_gradients(model, torch.randn(3, 4, 2), torch.randn(3, 2), torch.tensor(1))


def _with_mask_token(x, token):
    y = x * 2
    y[x[..., 0] > 0] = token
    y[:, x[0, :, 1] > 0] = token * 3
    return y


def _normed(x, axis):
    return torch._weight_norm(x, x.sum(1 - axis, keepdim=True), axis)


_CLASSES, _SAMPLES = torch.tensor([2, 0, 3, 2]), torch.rand(1, 2, 2)
_INDICES, _OFFSETS = torch.tensor([3, 1, 3, 0, 4, 3]), torch.tensor([0, 3, 3])

# Each is a function and the shapes of its float inputs. Any other input is given as it is.
OPS = {
    **{
        name: (lambda x, name=name: getattr(F, name)(x * 3), (4, 9))
        for name in [
            "relu",
            "relu6",
            "leaky_relu",
            "elu",
            "celu",
            "gelu",
            "silu",
            "mish",
            "softplus",
            "tanh",
            "sigmoid",
            "hardsigmoid",
        ]
    },
    **{name: (getattr(F, name), (4, 9)) for name in ("hardswish", "hardshrink", "softshrink", "rrelu")},
    "gelu by tanh": (lambda x: F.gelu(x * 3, approximate="tanh"), (4, 9)),
    "elu in place": (lambda x: F.elu_(x * 2, 0.5), (4, 9)),
    "softmax": (lambda x: (x.softmax(0), x.log_softmax(1)), (4, 9)),
    "cross entropy": (F.cross_entropy, (4, 5), _CLASSES),
    "weighted classes": (
        lambda x, t: F.cross_entropy(x, t, torch.arange(1, 6).to(x.dtype), ignore_index=0),
        (2, 5, 2, 1),
        _CLASSES.view(2, 2, 1),
    ),
    "classes on another axis": (lambda x, t: F.nll_loss(x.log_softmax(0), t), (4, 4), _CLASSES),
    "squared error": (F.mse_loss, (4, 5), (4, 5)),
    "gaussian": (lambda x, y, v: F.gaussian_nll_loss(x, y, v.exp()), (4, 5), (4, 5), (4,)),
    "margin": (lambda x, t: F.multi_margin_loss(x.float(), t, 2), (4, 5), _CLASSES),
    "margins": (lambda x, t: F.multilabel_margin_loss(x.float(), t - 1), (2, 2), _CLASSES.view(2, 2) % 3),
    "embedding": (lambda w, i: F.embedding(i, w, 1), (20, 3), _INDICES),
    "rare words": (lambda w, i: F.embedding(i, w, scale_grad_by_freq=True), (5, 3), _INDICES),
    "known rows": (lambda w: F.embedding(torch.arange(1, 4), w), (20, 3)),
    **{
        f"bags by {mode}": (partial(F.embedding_bag, mode=mode, padding_idx=1), _INDICES, (5, 3), _OFFSETS)
        for mode in ("mean", "max")
    },
    "weighted bags": (
        lambda w, s, i: F.embedding_bag(i, w, mode="sum", per_sample_weights=s),
        (5, 3),
        (2, 3),
        _INDICES.view(2, 3),
    ),
    "slices": (lambda x: (x[1::2, -1], x[:, 1:-1:3], x[4:]), (4, 9)),
    "complex slices": (lambda x: torch.view_as_real(torch.view_as_complex(x.float())[1:, 2]), (4, 3, 2)),
    "reflection": (lambda x: F.pad(x, (2, 3, -1, 2), "reflect"), (2, 3, 4)),
    "replication": (lambda x: F.pad(x, (2, -1, 0, 3), "replicate"), (2, 3, 4)),
    "nearest": (lambda x: F.interpolate(x, scale_factor=(2, 3)), (1, 2, 3, 4)),
    "means": (lambda x: (F.adaptive_avg_pool2d(x, (3, 2)), x.mean((1, 3))), (1, 2, 3, 4)),
    "fractional pool": (
        lambda x: F.fractional_max_pool2d(x, 2, (3, 3), _random_samples=_SAMPLES.to(x.dtype)),
        (1, 2, 5, 6),
    ),
    **{
        f"{mode} grid": (
            lambda x, grid, mode=mode: F.grid_sample(x.float(), grid.float(), mode, "reflection", False),
            (2, 2, 3, 4),
            (2, 3, 2, 2),
        )
        for mode in ("bilinear", "bicubic")
    },
    "distances": (lambda x, y: (torch.cdist(x.float(), y.float(), 3), F.pdist(x.float())), (4, 3), (5, 3)),
    "masked scatter": (lambda x, y: x.masked_scatter(x > 0, y), (3, 4), (2, 7)),
    "mask token": (_with_mask_token, (3, 4, 2), (2,)),
    "filled rows": (lambda x, v, i: x.index_fill(0, i, v).index_put((x > 0,), v, True), (5, 2), (), _INDICES),
    "large running sums": (lambda x: (x.float() + torch.eye(5)[2] * 1e4).logcumsumexp(1), (4, 5)),
    "weight norm": (lambda x: (_normed(x, 0), _normed(x, 1)), (3, 4)),
}


@pytest.mark.parametrize("dtype", [torch.float, torch.half])
@pytest.mark.parametrize("name", OPS)
def test_op(name, dtype):
    model, *forms = OPS[name]
    inputs = [torch.randn(form).to(dtype) if isinstance(form, tuple) else form for form in forms]
    check_gradients(model, *inputs, tolerance=1e-4 if dtype == torch.float else 4e-3)


def test_a_sparse_gradient_comes_dense():
    sparse, dense = (gradients_of(partial(F.embedding, sparse=flag)) for flag in (True, False))
    inputs = _INDICES, torch.randn(5, 3)
    torch.testing.assert_close(tilesim.inferenceModel(sparse, chip())(*inputs), dense(*inputs))


def test_bags_scale_by_frequency_as_embeddings_do():
    """Torch's own kernel on the CPU divides by the counts of other rows."""
    inputs = _INDICES.view(2, 3), torch.randn(5, 3)
    bags = gradients_of(partial(F.embedding_bag, mode="sum", scale_grad_by_freq=True))
    sums = gradients_of(lambda i, w: F.embedding(i, w, scale_grad_by_freq=True).sum(1))
    torch.testing.assert_close(tilesim.inferenceModel(bags, chip())(*inputs), sums(*inputs))


def test_a_negative_variance_is_an_error():
    with pytest.raises(tilesim.Error, match="var has negative"):
        tilesim.inferenceModel(F.gaussian_nll_loss, chip())(*-torch.ones(3, 4))


def test_a_random_slope_is_the_same_in_both_directions():
    x = torch.randn(50)
    with warnings.catch_warnings(action="ignore"):
        (y,), (gradient,) = tilesim.inferenceModel(gradients_of(partial(F.rrelu, training=True)), chip())(x)
    torch.testing.assert_close(gradient, y / x * torch.arange(1, 51).sin())


@pytest.mark.parametrize(
    ("model", "kinds"),
    [
        (F.gelu, ["elementwise"]),
        (lambda x: x[1:, 2], []),
        (lambda x: F.cross_entropy(x, x.argmax(1), reduction="none"), ["elementwise"]),
    ],
)
def test_common_gradients_take_few_ops(model, kinds):
    ops = profile_of(model, torch.randn(8, 64).half())["ops"]
    assert [op["kind"] for op in ops if "backward" in op["origins"][-1]["op"]] == kinds


class _Trained(nn.Module):
    def __init__(self, function, tensors):
        super().__init__()
        self.function, self.own = function, nn.ParameterList(tensors)

    def forward(self):
        y = self.function(*self.own).float().flatten()
        return tilesim.identity_loss(y * torch.arange(len(y)).sin(), "sum")


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w: F.layer_norm(x, (1,), w), [(9, 1), (1,)]),
        (F.scaled_dot_product_attention, [(4, 3, 8), (4, 6, 8), (4, 6, 8)]),
    ],
)
def test_terms_that_cancel_do_so_in_half(function, shapes):
    tensors = [(torch.randn(shape) * 4).half() for shape in shapes]
    executor = tilesim.trainingModel(
        _Trained(function, tensors), chip().anchorTensor("x", "Gradient___own.0")
    )
    exact = _Trained(function, [x.float() for x in tensors])
    executor()
    with torch.enable_grad():
        exact().backward()
    torch.testing.assert_close(
        executor.getAnchoredTensor("x").float(), exact.own[0].grad, rtol=4e-3, atol=4e-3
    )
