"""Seeded random layers and graphs, of odd sizes and on odd chips, against CPU torch."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn

from support import check, chip, tile_counts
from views import factorings

pytestmark = pytest.mark.filterwarnings("ignore:No plan for")

# A low proportion forces serial splits. Tiles are large so that one alone holds any of these.
chips = st.builds(
    chip,
    tile_counts,
    st.sampled_from([0.6, 0.6, 2e-4, 1e-4, 2e-5, 0]),
    st.sampled_from(["mk1", "mk2"]),
    tile_bytes=st.just(2**24),
)
dtypes = st.sampled_from([torch.float, torch.float, torch.half])


def check_as(dtype, model, *inputs, options):
    model = model.to(dtype) if isinstance(model, nn.Module) else model
    check(
        model,
        *(x.to(dtype) for x in inputs),
        options=options,
        tolerance=1e-4 if dtype == torch.float else 1e-2,
    )


def per_axis(rank, lo, hi):
    return st.tuples(*[st.integers(lo, hi)] * rank)


@given(st.data(), st.integers(1, 3), st.booleans(), dtypes, chips)
def test_convolutions(data, rank, transposed, dtype, options):
    draw = data.draw
    groups = draw(st.sampled_from([1, 1, 2, 3, 11]))
    inputs, outputs = (groups * draw(st.integers(1, 37 // groups)) for _ in range(2))
    size, stride, dilation = (draw(per_axis(rank, 1, most)) for most in (4, 3, 2))
    settings = {
        "padding": draw(per_axis(rank, 0, 3)),
        "dilation": dilation,
        "groups": groups,
        "bias": draw(st.booleans()),
    }
    if transposed:
        settings["output_padding"] = [
            draw(st.integers(0, max(pair) - 1)) for pair in zip(stride, dilation, strict=True)
        ]
    layer = getattr(nn, f"Conv{'Transpose' * transposed}{rank}d")(inputs, outputs, size, stride, **settings)
    x = torch.randn(draw(st.integers(1, 3)), inputs, *draw(per_axis(rank, 1, [40, 17, 8][rank - 1])))
    try:
        assume(layer(x).numel())
    except RuntimeError:
        assume(False)
    check_as(dtype, nn.Sequential(layer, *[nn.ReLU()] * draw(st.booleans())), x, options=options)


@given(st.data(), st.lists(st.integers(1, 4), max_size=3), per_axis(3, 1, 90), dtypes, chips)
def test_matrix_products(data, batch, sizes, dtype, options):
    def own_batch():
        return [
            data.draw(st.sampled_from([size, 1])) for size in batch[data.draw(st.integers(0, len(batch))) :]
        ]

    rows, depth, columns = sizes
    x, w = torch.randn(*own_batch(), rows, depth), torch.randn(*own_batch(), columns, depth) / depth**0.5
    before = data.draw(st.sampled_from([lambda t: t, torch.tanh]))
    check_as(dtype, lambda x, w: before(x) @ before(w).mT, x, w, options=options)


@given(st.data(), st.lists(st.integers(1, 13), min_size=1, max_size=4), chips)
def test_reshape_permute_reshape_chains(data, shape, options):
    x = torch.randn(shape)
    links = []
    for _ in range(data.draw(st.integers(1, 3))):
        new = data.draw(factorings(x.numel()))
        links.append((new, data.draw(st.permutations(range(len(new)))), data.draw(st.booleans())))

    def chain(x):
        y = x * 2
        for new, order, computes in links:
            y = y.reshape(new).permute(order)
            y = y + 1 if computes else y
        return y.reshape(shape) - x, y

    check(chain, x, options=options, tolerance=0)


@given(st.data(), st.integers(1, 3), st.sampled_from(["max", "avg", "adaptive_max", "adaptive_avg"]), chips)
def test_pools(data, rank, kind, options):
    draw = data.draw
    x = torch.randn(draw(st.integers(1, 3)), draw(st.integers(1, 19)), *draw(per_axis(rank, 4, 11)))
    size = draw(per_axis(rank, 1, 4))
    settings = {}
    if "adaptive" not in kind:
        settings = {"stride": draw(per_axis(rank, 1, 3)), "ceil_mode": draw(st.booleans())}
        settings["padding"] = [draw(st.integers(0, length // 2)) for length in size]
        settings |= {"count_include_pad": draw(st.booleans())} if kind == "avg" else {}
    check(lambda x: getattr(F, f"{kind}_pool{rank}d")(x, size, **settings), x, options=options)


# Each takes two earlier tensors and an axis.
_STEPS = [
    lambda x, y, axis: x + y.flatten()[:1],
    lambda x, y, axis: x * y if x.shape == y.shape else x.mul(0.5),
    lambda x, y, axis: x.clone().relu_(),
    lambda x, y, axis: x.transpose(axis, -1),
    lambda x, y, axis: x.flip(axis),
    lambda x, y, axis: x.narrow(axis, x.shape[axis] // 3, (x.shape[axis] + 1) // 2),
    lambda x, y, axis: torch.cat([x, x.sigmoid(), x], axis),
    lambda x, y, axis: x - x.mean(axis, keepdim=True),
    lambda x, y, axis: x.amax(axis, keepdim=True).expand_as(x),
    lambda x, y, axis: x.softmax(axis),
    lambda x, y, axis: x.sum([axis, (axis + 2) % 3], keepdim=True) / 9,
    lambda x, y, axis: x.reshape(x.shape[::-1]),
    lambda x, y, axis: F.pad(x, (1, 2, 0, 1), value=axis),
    lambda x, y, axis: (x @ x.mT / x.shape[-1]).tanh(),
    lambda x, y, axis: F.max_pool1d(x, 3, 2, 1),
    lambda x, y, axis: torch.where(x > y.flatten()[0] + 0.123, x, x * x.amin()),
    lambda x, y, axis: x.slice_scatter(x.narrow(axis, 0, 1) * 3, axis, 0, 1),
]
_links = st.tuples(st.sampled_from(_STEPS), st.integers(1, 3), st.integers(1, 6), st.integers(0, 2))


@given(per_axis(3, 1, 9), st.lists(_links, min_size=2, max_size=8), st.booleans(), chips)
def test_graphs(shape, links, changes_input, options):
    def graph(x, y):
        made = [x.mul_(2) if changes_input else x, y]
        for step, first, second, axis in links:
            made.append(step(made[-first % len(made)], made[-second % len(made)], axis))
        return made[-1], made[len(made) // 2]

    check(graph, torch.randn(shape), torch.randn(shape), options=options)
