"""Looks for figures that make no sense for any chip, over kinds of ops and their sizes."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from support import chip, chip_cycles, figures


def picks(*shape):
    return torch.empty(shape, dtype=torch.long, device="meta")


def recurrence(x):
    weights = [x.new_ones(4 * 16, 16)] * 2
    return torch.lstm(x, [x.new_zeros(1, 1, 16)] * 2, weights, False, 1, 0.0, False, False, False)[0]


# Each takes a maker of tensors and two sizes, and gives a function with its inputs.
KINDS = {
    "add": lambda t, m, n: (torch.add, t(m, n), t(n)),
    "sine": lambda t, m, n: (torch.sin, t(m, n)),
    "transpose": lambda t, m, n: (lambda x, y: x.relu() + y.relu().T, t(m, n), t(n, m)),
    "concat": lambda t, m, n: (lambda x: torch.cat([x.relu(), x.exp()], 1), t(m, n)),
    "roll": lambda t, m, n: (lambda x: x.relu().roll(1, 1) + x, t(m, n)),
    "row_sums": lambda t, m, n: (lambda x: x.sum(1), t(m, n)),
    "column_maxima": lambda t, m, n: (lambda x: x.amax(0), t(m, n)),
    "argmax": lambda t, m, n: (lambda x: x.argmax(1), t(m, n)),
    "softmax": lambda t, m, n: (lambda x: x.softmax(1), t(m, n)),
    "layer_norm": lambda t, m, n: (lambda x, w: F.layer_norm(x, (n,), w, w), t(m, n), t(n)),
    "batch_norm": lambda t, m, n: (lambda x: F.batch_norm(x, None, None, training=True), t(2, m, n)),
    "cumsum": lambda t, m, n: (lambda x: x.cumsum(1), t(m, n)),
    "sort": lambda t, m, n: (torch.sort, t(m, n)),
    "topk": lambda t, m, n: (lambda x: x.topk(min(n, 5)), t(m, n)),
    "pool": lambda t, m, n: (lambda x: F.max_pool1d(x, 3, 2, 1), t(1, m, n)),
    # A row of a few elements restarts its loop so often that a longer one really is faster.
    "resize": lambda t, m, n: (lambda x: F.interpolate(x, scale_factor=1.5, mode="linear"), t(1, m, n + 16)),
    "embedding": lambda t, m, n: (F.embedding, picks(m), t(n, 32)),
    "gather": lambda t, m, n: (lambda x, i: x.gather(1, i), t(m, n), picks(m, n)),
    "scatter_add": lambda t, m, n: (lambda x, i, y: x.index_add(0, i, y), t(m, 16), picks(n), t(n, 16)),
    "scatter": lambda t, m, n: (lambda x, i: x.scatter(1, i, x), t(m, n), picks(m, n)),
    "matmul": lambda t, m, n: (torch.matmul, t(m, n), t(n, 96)),
    "conv": lambda t, m, n: (lambda x, w: F.conv1d(x, w, padding=1), t(1, m, n), t(24, m, 3)),
    "attention": lambda t, m, n: (F.scaled_dot_product_attention, t(1, 2, m, 32), *[t(1, 2, n, 32)] * 2),
    "lstm": lambda t, m, n: (recurrence, t(m + n, 1, 16)),
}
MOST_ELEMENTS = 2**22


def is_much_slower(ours, other):
    """By more than a quarter and one exchange, which a lucky size can do without."""
    return chip_cycles(ours) > 1.25 * chip_cycles(other) + 1000


@st.composite
def sizes(draw):
    """Evenly over the powers of two, and often just beside one."""
    around = st.integers(0, 16).flatmap(lambda n: st.integers(2**n, 2 ** (n + 1)) | st.just(2**n))
    first = draw(around)
    return draw(st.permutations([first, min(draw(around), MOST_ELEMENTS // first)]))


def estimated(kind, dtype, m, n, tiles, **changes):
    call = KINDS[kind](lambda *shape: torch.empty(shape, dtype=dtype, device="meta"), m, n)
    return figures(*call, options=chip(tiles, **changes))


@pytest.mark.usefixtures("_without_audit")
@pytest.mark.filterwarnings("ignore:No plan for")
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=settings().max_examples // 8)
@given(st.sampled_from([torch.half, torch.float]), sizes(), st.integers(16, 736))
def test_figures_make_sense(kind, dtype, shape, tiles):
    m, n = shape
    usual = estimated(kind, dtype, m, n, tiles)
    assert not is_much_slower(estimated(kind, dtype, m, n, 2 * tiles), usual)
    assert not is_much_slower(estimated(kind, dtype, m, n, tiles, exchange_bytes_per_cycle=8), usual)
    assert not is_much_slower(usual, estimated(kind, dtype, m, n + 1 + n // 8, tiles))
    peaks = usual["memory"]["peak_by_tile"]
    assert usual["fits"] or sum(peaks) > tiles * usual["target"]["tile_bytes"] / 4
