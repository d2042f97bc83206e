"""Decompositions of our own, for ops that are simplest to say in torch, or that depend on strides."""

from collections.abc import Callable
from math import inf, prod, sqrt
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from ...tiles.numbers import inverse_order
from .strides import storage_order

aten = torch.ops.aten
_Rule = TypeVar("_Rule", bound=Callable[..., Any])

# A rule that returns NotImplemented leaves its op as it is, to be refused.
RULES: dict[torch._ops.OperatorBase, Callable[..., Any]] = {}


def _decomposes(op: torch._ops.OperatorBase) -> Callable[[_Rule], _Rule]:
    def enter(rule: _Rule) -> _Rule:
        RULES[op] = rule
        return rule

    return enter


@_decomposes(aten.as_strided_scatter.default)
def _write_by_strides(
    x: Tensor, new: Tensor, shape: list[int], strides: list[int], start: int | None = None
) -> Any:
    order = storage_order(x)
    if order is None or x.storage_offset():
        return NotImplemented
    dense = x.permute(order)
    places = torch.arange(x.numel(), device=x.device).as_strided(shape, strides, start or 0).flatten()
    written = dense.flatten().index_put((places,), new.flatten().to(x.dtype))
    return written.view(dense.shape).permute(inverse_order(order))


@_decomposes(aten.resize.default)
def _resize(x: Tensor, shape: list[int], memory_format: torch.memory_format | None = None) -> Any:
    if not x.is_contiguous() or memory_format not in (None, torch.contiguous_format):
        return NotImplemented
    return torch.nn.functional.pad(x.flatten(), (0, prod(shape) - x.numel())).view(shape)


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


@_decomposes(aten.embedding_renorm.default)
def _limit_rows(table: Tensor, rows: Tensor, limit: float, order: float) -> Tensor:
    used = table.index_select(0, rows.flatten())
    norms = torch.linalg.vector_norm(used, order, 1, keepdim=True)
    return table.index_put(
        (rows.flatten(),), torch.where(norms > limit, used * (limit / (norms + 1e-7)), used)
    )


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
