"""Decompositions of our own, where torch has none, or where torch's differs from its kernel."""

from collections.abc import Callable
from math import inf, sqrt
from typing import Any, TypeVar

import torch
from torch import Tensor

from ....tiles.numbers import inverse_order
from ..calls.quantized import integer_linear
from ..torch_private import OpOverload, decomposition_table
from ..torch_versions import SOFTSHRINK_ROUNDS_ITS_AMOUNT
from .memory import storage_order

aten = torch.ops.aten
_Rule = TypeVar("_Rule", bound=Callable[..., Any])

# A rule that returns NotImplemented leaves its op as it is, to be refused.
RULES: dict[OpOverload, Callable[..., Any]] = {}


def _decomposes(op: OpOverload) -> Callable[[_Rule], _Rule]:
    def enter(rule: _Rule) -> _Rule:
        RULES[op] = rule
        return rule

    return enter


@_decomposes(aten.as_strided_scatter.default)
def _write_by_strides(
    x: Tensor, new: Tensor, shape: list[int], strides: list[int], start: int | None = None
) -> Any:
    order = storage_order(x.shape, x.stride())
    if order is None or x.storage_offset():
        return NotImplemented
    dense = x.permute(order)
    places = torch.arange(x.numel(), device=x.device).as_strided(shape, strides, start or 0).flatten()
    written = dense.flatten().index_put((places,), new.flatten().to(x.dtype))
    return written.view(dense.shape).permute(inverse_order(order))


@_decomposes(aten.dropout.default)
def _dropout(x: Tensor, p: float, train: bool) -> Tensor:
    """With nothing to drop it gives its input, and no copy."""
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {p}")
    return torch.native_dropout(x, p, train)[0] if p and train and x.numel() else x


@_decomposes(aten.softshrink.default)
def _softshrink(x: Tensor, amount: float = 0.5) -> Any:
    """Torch's rule rounds the amount to half, also where its kernel does not."""
    rule = decomposition_table[aten.softshrink.default]
    return (
        rule(x, amount)
        if x.dtype != torch.half or SOFTSHRINK_ROUNDS_ITS_AMOUNT
        else rule(x.float(), amount).half()
    )


@_decomposes(aten._pad_circular.default)
def _pad_circular(x: Tensor, amounts: list[int]) -> Any:
    """One copy for each axis, where torch makes three. Crops and errors are left to torch."""
    axes = list(zip(range(x.dim() - 1, 0, -1), amounts[::2], amounts[1::2], strict=False))
    is_valid = 2 * len(axes) == len(amounts) and x.dim() - len(axes) in (1, 2)
    if not is_valid or not axes or not all(0 <= n <= x.shape[axis] for axis, *own in axes for n in own):
        return NotImplemented
    for axis, before, after in axes:
        x = torch.cat([x.narrow(axis, x.shape[axis] - before, before), x, x.narrow(axis, 0, after)], axis)
    return x.contiguous()


@_decomposes(aten._reshape_alias.default)
def _reshape_alias(x: Tensor, shape: list[int], _strides: list[int]) -> Tensor:
    return x.view(shape)


@_decomposes(aten._is_all_true.default)
def _is_all_true(holds: Tensor) -> Tensor:
    """Its callers raise an error unless it holds. So the tiles check that, and Python goes on."""
    aten._assert_async.msg(holds.all(), "a value is outside the range that its distribution or op allows")
    return torch.tensor(True)


@_decomposes(aten._trilinear.default)
def _trilinear(
    x: Tensor, y: Tensor, z: Tensor, x_lacks: list[int], y_lacks: list[int], z_lacks: list[int],
    summed: list[int], _unrolled: int = 1,
) -> Tensor:  # fmt: skip
    rank = x.dim() + len(x_lacks)

    def letters(without: list[int]) -> str:
        return "".join(
            chr(ord("a") + axis) for axis in range(rank) if {axis, axis - rank}.isdisjoint(without)
        )

    return torch.einsum(
        f"{letters(x_lacks)},{letters(y_lacks)},{letters(z_lacks)}->{letters(summed)}", x, y, z
    )


@_decomposes(aten._int_mm.default)
def _int_mm(x: Tensor, weights: Tensor) -> Tensor:
    return integer_linear(x, weights.T) if x.numel() else x.new_zeros(len(x), weights.shape[1])


@_decomposes(aten._weight_int8pack_mm.default)
def _int8_weights_mm(x: Tensor, weights: Tensor, scales: Tensor) -> Tensor:
    """The scales come first, since sums of raw codes would overflow a half."""
    return torch.nn.functional.linear(x, weights.to(x.dtype) * scales[:, None])


@_decomposes(aten.embedding_renorm.default)
def _limit_rows(table: Tensor, rows: Tensor, limit: float, order: float) -> Tensor:
    used = table.index_select(0, rows.flatten())
    norms = torch.linalg.vector_norm(used, order, 1, keepdim=True)
    return table.index_put(
        (rows.flatten(),), torch.where(norms > limit, used * (limit / (norms + 1e-7)), used)
    )


def label_margins(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's labels, which classes those are, and how far each label is from leading each other class."""
    is_listed = (target < 0).cumsum(1) == 0
    labels = target.where(is_listed, 0)
    is_target = torch.zeros_like(x).scatter_add(1, labels, is_listed.to(x.dtype)) > 0
    shortfalls = (1 - x.gather(1, labels)[:, :, None] + x[:, None]).relu()
    return labels, is_target, shortfalls.where(is_listed[:, :, None] & ~is_target[:, None], 0)


@_decomposes(aten.multilabel_margin_loss_forward.default)
def _multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """Torch's rule also counts the places after a row's last label."""
    _, is_target, shortfalls = label_margins(*torch.atleast_2d(x, target))
    losses = shortfalls.sum((1, 2)) / is_target.shape[1]
    return (losses, losses.mean(), losses.sum())[reduction], is_target


@_decomposes(aten._scaled_dot_product_flash_attention_for_cpu.default)
def _flash_attention(
    query: Tensor, key: Tensor, value: Tensor, dropout: float = 0.0, is_causal: bool = False, *,
    attn_mask: Tensor | None = None, scale: float | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The second result is the scores' logsumexp. Torch's own rule gives the weights in its place."""
    output, _ = decomposition_table[aten._scaled_dot_product_flash_attention_for_cpu.default](
        query, key, value, dropout, is_causal, attn_mask=attn_mask, scale=scale
    )
    wide = torch.promote_types(query.dtype, torch.float)
    keys = key.repeat_interleave(query.shape[1] // key.shape[1], 1)
    scores = query.to(wide) @ keys.to(wide).mT * (1 / sqrt(query.shape[-1]) if scale is None else scale)
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        scores = scores.where(scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril(), -inf)
    sums = scores.logsumexp(-1)
    return output, sums.masked_fill(sums == -inf, 0).mT.contiguous().mT


@_decomposes(aten.histc.default)
def _histogram(x: Tensor, bins: int = 100, least: float = 0, most: float = 0) -> Any:
    """Equal bounds stand for those of the data."""
    if x.dtype != torch.float32 or least > most:
        return NotImplemented
    if not x.numel():
        return x.new_zeros(bins)
    values, lo, hi = x.flatten(), x.new_full((), least), x.new_full((), most)
    if least == most:
        lo, hi = values.amin(), values.amax()
        lo, hi = lo - (lo == hi).float(), hi + (lo == hi).float()
    is_inside = (values >= lo) & (values <= hi)
    places = ((values - lo) * bins / (hi - lo)).where(is_inside, 0).int().clamp(max=bins - 1)
    return x.new_zeros(bins).index_add(0, places, is_inside.float())
