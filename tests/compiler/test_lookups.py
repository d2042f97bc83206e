"""Gathers, scatters, scans, sorts and attention, each in a line, and at sizes past one tile."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import tilesim
from support import check, chip, figures, kinds, line_of

BOX = (4, 5, 6)
HEADS = (2, 4, 5, 8)
ROWS = torch.tensor([[3, 0, 3], [1, 2, 0]])
SIGNED = torch.tensor([-1, 0, 2])
INSIDE = torch.arange(36).view(3, 4, 3) * 7 % 5
SPECIAL = torch.tensor([2, -0.0, torch.nan, 0, -torch.inf, 2, -3.5, torch.inf, torch.nan, 1e-40])
WHOLE = torch.tensor([2**40, -(2**33), 3, 2**40 + 1, -1, 2**63 - 1, -(2**63), 3, 2**31, 2**32])
attention = F.scaled_dot_product_attention


def assign(x, i):
    x = x.clone()
    x[i, :, i] = 7
    x[:, i] += 1
    x[1, i[0]].mul_(3)
    x[x > 1] = -2
    x[x[:, 0, 0] > 0] = x[0, 0].clone()
    return x


OPS = {
    "embedding": (lambda t, i: (F.embedding(i, t), F.embedding(i.int(), t > 0), t[i[0, 0]]), (4, 9), ROWS),
    "index": (
        lambda x, i, j: (x[j], x[:, i, j], x[i, :, j], x[..., i], x[i, j, j], x.take(j)),
        BOX,
        ROWS,
        SIGNED,
    ),
    "minus_zero": (lambda x, i: 1 / x.repeat(999)[i], SPECIAL, ROWS),
    "select": (lambda x, i: [x.index_select(dim, i[0]) for dim in (0, 1, -1)], BOX, ROWS),
    "gather": (lambda x, i: (x.gather(1, i), x.gather(-1, i[..., :1].expand(3, 4, 2))), BOX, INSIDE),
    "gather_rows": (lambda x, i: x.gather(1, i.T.repeat(2, 1)[:4, :, None].expand(4, 2, 6)), BOX, ROWS),
    "assign": (assign, BOX, SIGNED),
    "accumulate": (lambda x, i: (x.index_put((i,), x[0], True), x.index_add(1, i[0], x[:, :3])), BOX, ROWS),
    "copy": (lambda x, i: (x.index_copy(2, i[1], x[..., 3:]), x.index_fill(0, i[0], 2)), BOX, ROWS),
    "scatter": (
        lambda x, i: (x.scatter(1, i, -x), x.scatter(2, i, 3.0), x.scatter_add(1, i, x)),
        BOX,
        INSIDE,
    ),
    "scatter_self": (lambda x, i: (y := x + 1).scatter(0, i[1], y), (3,), ROWS),
    "scatter_reduce": (
        lambda x, i: [
            x[:3, :, :3].scatter_reduce(1, i, x, how, include_self=own)
            for how, own in (("prod", True), ("mean", False), ("mean", True), ("amax", False), ("amin", True))
        ],
        BOX,
        INSIDE,
    ),
    "masked_scatter": (lambda x: x.masked_scatter(x[0] > 0, x * 2), BOX),
    "bags": (
        lambda t, i, o: [
            F.embedding_bag(i.flatten(), t, o, mode=m, padding_idx=1) for m in ("sum", "mean", "max")
        ],
        (4, 9),
        ROWS,
        torch.tensor([0, 2, 2, 5]),
    ),
    "one_hot": (lambda i: F.one_hot(i, 5), ROWS),
    "scans": (
        lambda x: (x.cumsum(1), x.cumprod(0), (x > 0).cumsum(-1), x.logcumsumexp(2), x.sum().cumsum(0)),
        BOX,
    ),
    "records": (lambda x: (*x.cummax(0), *x.flip(0)[2:].cummin(0), x.logcumsumexp(0), x.cumsum(0)), SPECIAL),
    "sort": (
        lambda x: (*x.sort(1), *x.sort(0, True), *x.topk(2), *x.kthvalue(2, 1), *x.median(1), x.median()),
        BOX,
    ),
    "sort_special": (
        lambda x: (*x.sort(stable=True), *x.sort(stable=True, descending=True), x.median(), x.nanmedian()),
        SPECIAL,
    ),
    "sort_integers": (
        lambda x: (*x.sort(stable=True), x.argsort(stable=True, descending=True), x.int().topk(3).values),
        WHOLE,
    ),
    "search": (
        lambda x: [
            torch.searchsorted(x.round().sort()[0], x.round(), right=right) for right in (False, True)
        ],
        BOX,
    ),
    "attention": (
        lambda q, k: (attention(q, k, -k), attention(q, k, k, is_causal=True, scale=0.3)),
        HEADS,
        (2, 4, 7, 8),
    ),
    "masks": (lambda q, m: (attention(q, q, q, m), attention(q, q, q, m > 1)), HEADS, (2, 1, 5, 5)),
    "grouped_heads": (lambda q, k: attention(q, k, k[..., :3], enable_gqa=True), HEADS, (2, 2, 7, 8)),
}


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    function, *inputs = OPS[name]
    check(function, *(x if isinstance(x, torch.Tensor) else torch.randn(x) for x in inputs), tolerance=2e-5)


@pytest.mark.parametrize("name", ["index", "scatter", "masks"])
def test_op_in_half(name):
    function, *inputs = OPS[name]
    check(
        function,
        *(x if isinstance(x, torch.Tensor) else torch.randn(x).half() for x in inputs),
        tolerance=4e-3,
    )


LARGE = {
    "embedding": lambda x, i: F.embedding(i, x.view(-1, 4)),
    "scatter": lambda x, i: x.view(-1, 4).index_add(0, i, x.view(-1, 4)[: len(i)]),
    "sort": lambda x, i: tuple(x[:9001].sort(stable=True)),
    "top_k": lambda x, i: tuple(x[:9001].topk(5)),
    "scan": lambda x, i: (x > 0).int().cumsum(0, dtype=torch.int32),
    "softmax": lambda x, i: x.softmax(0),
    "transposition": lambda x, i: x.view(250, 280).T.reshape(-1) + x,
}


@pytest.mark.parametrize("name", LARGE)
def test_a_tensor_larger_than_a_tile_stays_spread_out(name):
    x, indices = torch.randn(70_000), torch.randint(17_500, (6000,))
    check(LARGE[name], x, indices, options=chip(37, proportion=0.3, tile_bytes=48 * 1024))


@given(st.integers(1, 3), st.integers(1, 40), st.integers(1, 900), st.integers(1, 20), st.integers(1, 12))
def test_lookups_of_any_shape(outer, rows, picks, inner, tiles):
    def both(x, i, new):
        i = (i - 1)[..., None].expand_as(new)
        return x.gather(1, i), x.scatter_add(1, i, new)

    inputs = torch.randn(outer, rows, inner), torch.randint(1, rows + 1, (outer, picks))
    check(both, *inputs, torch.randn(outer, picks, inner), options=chip(tiles, proportion=0.01))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float, 1e-4), (torch.half, 2**-10)])
def test_flash_attention_gives_the_logsumexp(dtype, tolerance):
    flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu

    def model(query, key, mask):
        return flash(query, key, key, is_causal=True), flash(query, key, key, attn_mask=mask, scale=0.3)

    mask = torch.randn(5, 3).index_fill(0, torch.tensor(1), -torch.inf)
    check(
        model,
        *(x.to(dtype) for x in (torch.randn(HEADS), torch.randn(2, 2, 3, 8), mask)),
        tolerance=tolerance,
    )


def test_a_cache_is_written_in_place():
    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("keys", torch.zeros(2, 3, 50, 8))

        def forward(self, new, at):
            return self.keys.index_copy_(2, at, new).sum(2)

    executor, reference = tilesim.inferenceModel(Cache(), chip()), Cache()
    for at in (4, 49, 4):
        inputs = torch.randn(2, 3, 1, 8), torch.tensor([at])
        torch.testing.assert_close(executor(*inputs), reference(*inputs))
    assert kinds(executor) == ["scatter", "reduce"]


@pytest.mark.parametrize(
    ("function", "wrong", "message"),
    [
        (
            lambda x, i: F.embedding(i, x),
            -1,
            "aten::embedding .*index -1 is out of range for an axis of size 4",
        ),
        (lambda x, i: x.index_add(0, i, x[:2], alpha=2), -1, "index -1 is out of range"),
        (lambda x, i: x[i], -5, "aten::index .*index -5 is out of range"),
        (lambda x, i: x[0, i], 2**40, f"index {2**40} is out of range"),
        (lambda x, i: x[i * 0, i], 9, r"out of range for the axes of sizes \[4, 9\]"),
        (lambda x, i: x[:, :2].scatter(0, i[None], 1.0), 4, "aten::scatter .*index 4 is out of range"),
        (lambda x, i: F.one_hot(i, 4), 4, "aten::one_hot .*out of range for 4 classes"),
        (lambda x, i: (torch._assert_async(i[1] < 4, "too far"), x + 1)[1], 4, "a check failed: too far"),
        (lambda x, i: x[i[1]], 4, "index 4 is out of range"),
    ],
)
def test_an_index_out_of_range_names_the_op_and_the_next_call_works(function, wrong, message):
    executor, x, right = tilesim.inferenceModel(function, chip()), torch.randn(4, 9), torch.tensor([1, 3])
    with pytest.raises(tilesim.Error, match=message) as caught:
        executor(x, torch.tensor([1, wrong]))
    assert line_of(function, "lambda") in str(caught.value)
    torch.testing.assert_close(executor(x, right), function(x, right))


def test_a_large_embedding_table_rests_evenly():
    with torch.device("meta"):
        table, indices = nn.Embedding(250_000, 512), torch.zeros(8, 128, dtype=torch.long)
    profile = figures(table, indices, options=tilesim.Options())
    assert profile["fits"]
    assert max(profile["memory"]["peak_by_tile"]) < 1.3 * 250_000 * 512 * 4 / 1472
