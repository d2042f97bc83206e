"""Changes to buffers and inputs, also through views, mean what they do in eager torch."""

import re

import pytest
import torch
from torch import nn

import tilesim
from support import check, chip, figures, line_of


class Stateful(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change = change
        self.register_buffer("s", torch.arange(6.0).view(2, 3))
        self.register_buffer("t", torch.ones(2, 3))
        self.register_buffer("count", torch.zeros(2, 3, dtype=torch.int32))

    def forward(self, x):
        before = self.s + self.t + self.count
        self.change(self, x)
        return before, self.s + self.t + self.count


BUFFER_CHANGES = {
    "one value for two buffers": lambda m, x: m.t.copy_(m.s.zero_()),
    "one input for two buffers": lambda m, x: (m.s.copy_(x), m.t.copy_(x)),
    "one value for a buffer and an input": lambda m, x: m.s.copy_(x.add_(1)),
    "a broadcast row": lambda m, x: m.s.copy_(x[0]),
    "a broadcast number": lambda m, x: m.s.copy_(x.sum()),
    "a number in every place": lambda m, x: m.s.__setitem__(slice(0, None), 1),
    "a cast": lambda m, x: m.count.copy_(x),
    "a cast through a view": lambda m, x: m.count.detach().copy_(x),
}


@pytest.mark.parametrize("change", BUFFER_CHANGES.values(), ids=BUFFER_CHANGES)
def test_a_copy_into_a_buffer(change):
    executor, twin = tilesim.inferenceModel(Stateful(change), chip()), Stateful(change)
    for call in range(3):
        x = torch.arange(6.0).view(2, 3) * 1.25 + call
        torch.testing.assert_close(executor(x.clone()), twin(x.clone()), rtol=0, atol=0)


VIEW_WRITES = {
    "an expansion by one": lambda x: x.expand(1, 4, 7).fill_(1),
    "one copy of several": lambda x: x.expand(3, 4, 7)[1].fill_(1),
    "a broadcast pair": lambda x: torch.broadcast_tensors(x[0], x)[0][2].fill_(1),
    "windows with gaps": lambda x: x.unfold(1, 2, 3).fill_(1),
    "windows that leave a rest": lambda x: x.unfold(1, 3, 3).fill_(1),
    "one of overlapping windows": lambda x: x.unfold(1, 3, 2)[:, 1].fill_(1),
    "one element": lambda x: x.expand(3, 4, 7)[1, 2, 3].fill_(1),
    "twice": lambda x: x.unfold(0, 1, 2).zero_()[1].fill_(1),
    "out": lambda x: torch.mul(x[:1], x[1:2], out=x[3].expand(1, 7)),
    "in a region": torch.autocast("cpu", enabled=False)(lambda x: x.unfold(1, 2, 3).fill_(1)),
    "index_fill": lambda x: x.T.index_fill_(0, torch.tensor([1, 4]), 1),
}


@pytest.mark.parametrize("write", VIEW_WRITES.values(), ids=VIEW_WRITES)
@pytest.mark.parametrize(
    "x", [torch.randn(7, 4).T * 1e9, torch.arange(28).view(4, 7) % 3 == 0], ids=["large", "bool"]
)
def test_a_write_through_a_view(write, x):
    def model(x):
        own = x.clone()
        return write(x).clone(), write(own), own

    check(model, x, tolerance=0)


@pytest.mark.parametrize("view", [lambda x: x.expand(3, 7), lambda x: x.unfold(0, 3, 2)])
def test_a_write_to_a_view_that_overlaps_itself_is_refused(view):
    def model(x):
        view(x).zero_()
        return x

    with pytest.raises(tilesim.Error, match=f"{re.escape(line_of(model, 'zero_'))} changes a view.*twice"):
        check(model, torch.randn(7))


def test_a_write_from_another_region():
    def model(x):
        windows = x.unfold(0, 1, 2)
        with torch.autocast("cpu", enabled=False):
            windows.add_(1)
        return x + 1

    check(model, torch.randn(7), tolerance=0)


def test_a_write_after_the_shape_has_changed_in_place():
    def model(x):
        y = (x * 2).t_()
        y.unfold(1, 1, 2).zero_()
        return y

    check(model, torch.randn(3, 4), tolerance=0)


STRIDED_WRITES = {
    "cumsum": lambda y, x: y.cumsum_(0),
    "tril": lambda y, x: y.tril_(),
    "masked_fill": lambda y, x: y.masked_fill_(x.T > 3, 1),
    "scatter": lambda y, x: y.scatter_(0, x.T.long() % 4, 1),
    "out": lambda y, x: torch.add(x.T.contiguous(), 1, out=y),
    "out of a view": lambda y, x: torch.add(x.T.contiguous().T, 1, out=y.T),
}


@pytest.mark.parametrize("write", STRIDED_WRITES.values(), ids=STRIDED_WRITES)
def test_a_changed_tensor_keeps_its_strides(write):
    def model(x):
        y = x.T.clone()
        write(y, x)
        by_strides = y.as_strided((5,), (2,)).clone()
        y.T.view(-1)[:3].neg_()
        y.T.flatten()[5].zero_()
        y.flatten()[7].zero_()  # a copy
        return y, by_strides

    check(model, torch.arange(12.0).view(3, 4), tolerance=0)


def test_a_write_through_a_transpose_costs_nothing():
    def in_place(x):
        return ((x * 2).T.tanh_() @ x).mT.relu_() + 1

    def pure(x):
        return ((x * 2).T.tanh() @ x).mT.relu() + 1

    ours, theirs = (figures(model, torch.randn(6, 8)) for model in (in_place, pure))
    assert ours["cycles"] == theirs["cycles"]
    assert ours["memory"]["peak_by_tile"] == theirs["memory"]["peak_by_tile"]
