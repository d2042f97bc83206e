"""Indices that are known while compiling become views and copies."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import arange, nn, tensor

import tilesim
from support import check, chip, chip_cycles, figures, kinds
from tilesim.compiler.translate.patterns import factored

LOOKUPS = {"gather", "scatter"}


def assigned(x, where, value):
    x = x.clone()
    x[where] = value
    return x


def skewed(rows, columns):
    return arange(rows)[:, None] + arange(columns)


VIEWS = {
    "slice": lambda x: x.index_select(1, arange(1, 9, 3, dtype=torch.int)),
    "flip": lambda x: x[:, :, -1 - arange(7)],
    "repeat": lambda x: x[:, arange(27) // 3],
    "shuffle": lambda x: x[:, [0, 3, 6, 1, 4, 7, 2, 5, 8]],
    "windows": lambda x: F.embedding(skewed(6, 4), x[0]),
    "diagonal": lambda x: x[arange(5), :, arange(5) + 2],
    "grid": lambda x: x[:, arange(0, 8, 2)[:, None], arange(3)],
    "skew": lambda x: x.gather(2, skewed(4, 3).expand(5, 4, 3)),
    "take_along": lambda x: x.take_along_dim(arange(4).view(1, 4, 1) * 2, 1),
    "take": lambda x: x.take(arange(-40, 0, 5).view(2, 4)),
    "one": lambda x: x[0, 0, 0].gather(0, tensor(0)),
    "permutation": lambda x: x.index_copy(1, arange(8, -1, -1), x * 1)[0],
}
COPIES = {
    "roll": lambda x: (x.roll(11), x.roll((2, -3, 1), (0, 1, 2))),
    "circular": lambda x: (F.pad(x, (2, 7, 0, 3), "circular"), F.pad(x, (-1, 2), "circular")),
    "lists": lambda x: (x[[4, 0, 0, -2, 1]], x[[1, 3, 2], :, [6, 0, 5]], x[:, arange(9) % 4 > 0]),
    "repeat_interleave": lambda x: [
        x.repeat_interleave(tensor([2, 0, 1, 3, 1]), 0, output_size=size) for size in (None, 7)
    ],
    "assign": lambda x: (assigned(x, [3, 0, 3], 2), assigned(x, (arange(5), ..., arange(5)), x[..., 0] * 2)),
    "strided": lambda x: assigned(x.flatten(), skewed(1, 2) + arange(3, 300, 5)[:, None], x[0, 0, :2]),
    "accumulate": lambda x: (x.index_put((tensor([3, 1]),), x[0], True), x.put(tensor([-1, 7]), x[0, 0, :2])),
    "index_add": lambda x: [y.index_add(-1, tensor([5, 0, 2]), y[..., :3]) for y in (x, x.half(), x > 0)],
    "fill": lambda x: x.index_fill(1, tensor([8, 2]), 4),
    "scatter": lambda x: (x.scatter(2, skewed(3, 2)[None], 2.0), x.scatter_add(0, tensor([[[4, 1]]]), x)),
    "scatter_reduce": lambda x: [
        x.scatter_reduce(1, tensor([[[7], [2]]]).expand(5, 2, 7), x, how, include_self=own)
        for how, own in (("prod", True), ("mean", False), ("mean", True), ("amax", False), ("amin", True))
    ],
    "complex": lambda x: torch.view_as_real(torch.complex(x, -x)[:, [2, 0, 1]]),
    "loop": lambda x: tilesim.for_loop(3, lambda y: y.roll(1, 1) + 1, [x]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_affine_indices_are_a_view(name):
    assert set(kinds(check(VIEWS[name], torch.randn(5, 9, 7)))) <= {"elementwise"}


@pytest.mark.parametrize("name", COPIES)
def test_regular_indices_need_no_lookup(name):
    assert not LOOKUPS & set(kinds(check(COPIES[name], torch.randn(5, 9, 7))))


@pytest.mark.parametrize(
    ("function", "by_hand"),
    [
        (lambda x: x.roll(7), lambda x: torch.cat([x.flatten()[-7:], x.flatten()[:-7]])),
        (lambda x: F.pad(x, (3, 2), "circular"), lambda x: torch.cat([x[:, -3:], x, x[:, :2]], 1)),
    ],
)
def test_the_cost_is_that_of_a_concatenation(function, by_hand):
    x = torch.randn(64, 1024)
    assert chip_cycles(figures(function, x)) <= chip_cycles(figures(by_hand, x))


def test_irregular_and_repeated_places_keep_their_lookups():
    order = torch.randperm(500).tolist()
    assert "gather" in kinds(check(lambda x: x[order], torch.randn(500)))
    assert "scatter" in kinds(check(lambda x: assigned(x, order[:200], x[:200]), torch.randn(500)))
    assert "scatter" in kinds(check(lambda x: x.index_add(0, tensor([1, 1]), x[:2]), torch.randn(5)))


@st.composite
def places(draw, size):
    """Sums of strided runs, one after another, which may wrap around."""
    axes = st.lists(st.tuples(st.integers(1, 7), st.integers(-9, 12)), min_size=1, max_size=3)
    found = []
    for start, run in draw(st.lists(st.tuples(st.integers(0, size), axes), min_size=1, max_size=3)):
        found += (start + sum(np.ix_(*(np.arange(count) * step for count, step in run)))).ravel().tolist()
    return [place % size for place in found]


@given(places(300))
def test_runs_spell_out_their_indices(indices):
    spelled = np.zeros(1, int)
    for factor in factored(np.array(indices), 10**9):
        own = [run.start + np.dot(run.strides, at) for run in factor for at in np.ndindex(run.shape)]
        spelled = np.add.outer(spelled, own).ravel()
    assert spelled.tolist() == indices


@given(st.data(), st.integers(1, 300), st.integers(0, 2), st.integers(1, 9))
def test_reads_and_writes_at_any_places(data, size, axis, tiles):
    indices = data.draw(places(size))
    distinct = [*dict.fromkeys(indices)]

    def model(x):
        new = x.narrow(axis, 0, len(distinct)) * 2
        spread = tensor(distinct).view(-1, 1, 1).movedim(0, axis).expand_as(new)
        return (
            x.index_select(axis, tensor(indices)),
            x.index_add(axis, tensor(distinct), new),
            x.scatter(axis, spread[:1], new),
            x.index_fill(axis, tensor(indices), 3),
        )

    check(model, torch.randn(size, 2, 3).movedim(0, axis), options=chip(tiles))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[[0, 4]], "index 4 is out of range for an axis of size 4"),
        (lambda x: x.index_select(0, arange(-1, 2)), "index -1 is out of range"),
        (lambda x: x[[0, 1], [0, 9]], r"out of range for the axes of sizes \[4, 9\]"),
        (lambda x: x.gather(1, tensor([[9]])), "index 9 is out of range"),
        (lambda x: x.index_copy(0, tensor([4]), x[:1]), "index 4 is out of range"),
        (lambda x: x[arange(2)[[2]]], "aten::index failed on"),
    ],
)
def test_a_known_index_out_of_range(function, message):
    with pytest.raises(tilesim.Error, match=message):
        tilesim.inferenceModel(function, chip())(torch.randn(4, 9))


@pytest.mark.parametrize("held", ["buffer", "attribute", "outside", "array"])
def test_indices_that_the_user_may_change_are_read_again(held):
    order = arange(4)
    array = order.numpy()

    class Model(nn.Module):
        def forward(self, x):
            own = torch.from_numpy(array) if held == "array" else getattr(self, "order", order)
            return x[own + 0]

    model, x = Model(), torch.randn(4, 3)
    if held == "buffer":
        model.register_buffer("order", order)
    elif held == "attribute":
        model.order = order
    executor = check(model, x)
    order[0] = 3
    executor.copyWeightsToDevice()
    torch.testing.assert_close(executor(x), x[order])


def test_a_buffer_is_still_written_in_place():
    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("rows", torch.zeros(50, 8))

        def forward(self, x):
            self.rows[[3, 4]] = x
            return self.rows.index_copy_(0, tensor([7, 9]), x).sum(0)

    assert kinds(check(Cache(), torch.randn(2, 8))).count("scatter") == 2


def test_weights_alone_still_fold():
    layer = nn.Embedding(9, 4)
    executor = check(lambda x: x + layer(arange(3) * 2).roll(1, 0), torch.randn(3, 4))
    assert kinds(executor) == ["elementwise"]


def test_stored_programs_tell_indices_apart(tmp_path):
    def picking(order):
        return lambda x: x[order] + 1

    x, options = torch.randn(4, 3), chip().enableExecutableCaching(tmp_path / "cache")
    for order in ([0, 1, 2], [3, 2, 1], [0, 1, 2]):
        check(picking(order), x, options=options)
    assert len([*(tmp_path / "cache").iterdir()]) == 2


@pytest.mark.parametrize("padding", [None, 2])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_of_one_size_are_reduced(mode, padding):
    def bags(table, ids, weights):
        how = {"mode": mode, "padding_idx": padding}
        return (
            F.embedding_bag(ids, table, per_sample_weights=weights if mode == "sum" else None, **how),
            F.embedding_bag(ids.flatten(), table, tensor([0, 6, 12]), include_last_offset=True, **how),
            F.embedding_bag(ids.flatten(), table, arange(12), **how),
        )

    ids = tensor([[0, 4, 4], [2, 2, 2], [1, 2, 3], [4, 0, 2]])
    for dtype, tolerance in ((torch.float, 1e-5), (torch.half, 2e-3)):
        inputs = torch.randn(5, 7, dtype=dtype), ids, torch.randn(4, 3, dtype=dtype)
        assert "scatter" not in kinds(check(bags, *inputs, tolerance=tolerance))


def test_known_bags_of_several_sizes():
    check(lambda t, i: F.embedding_bag(i, t, tensor([0, 2])), torch.randn(5, 3), torch.randint(5, (6,)))
