"""Embeddings with a scale and an offset for each row. Rows are widened only once they are looked up."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...calls.quantized import bag_sums, fma
from ...torch_private import on_real_tensors
from .quantized_math import RefusalError

_BYTE = 8


def _float_type(bits: int) -> torch.dtype:
    """Of the scale and the offset that end each row of a table."""
    return torch.float if bits == _BYTE else torch.half


def _table(packed: Any, bits: int) -> Tensor:
    """As bytes, in the form that the `rowwise_offsets` ops take."""
    if isinstance(packed, Tensor):
        return packed
    with on_real_tensors():
        if packed.bit_rate() != bits:
            raise RefusalError(
                f"It reads {bits}-bit codes from a table of {packed.bit_rate()}-bit ones. "
                "Set the layer's dtype to that of its weights."
            )
        weights = packed.unpack()
        scales, zero_points = weights.q_per_channel_scales(), weights.q_per_channel_zero_points()
        ends = torch.stack([scales, -zero_points * scales], 1).to(_float_type(bits))
        return torch.cat([weights.int_repr().view(len(ends), -1), ends.view(torch.uint8)], 1)


def _rows(bits: int, table: Any, indices: Tensor, *_: object) -> Tensor:
    dtype, rows = _float_type(bits), F.embedding(indices, _table(table, bits))
    codes, ends = rows.split([rows.shape[-1] - 2 * dtype.itemsize, 2 * dtype.itemsize], -1)
    scales, offsets = ends.clone(memory_format=torch.contiguous_format).view(dtype).float().chunk(2, -1)
    if bits < _BYTE:
        shifts = torch.arange(0, _BYTE, bits, dtype=torch.uint8)
        codes = ((codes[..., None] >> shifts) & (2**bits - 1)).flatten(-2)
    return fma(codes.float(), scales, offsets)


def _bags(
    bits: int, table: Any, indices: Tensor, offsets: Tensor | None, _by_frequency: bool, _mode: int,
    is_pruned: bool, weights: Tensor | None, places: Tensor | None, has_last_offset: bool,
) -> Tensor:  # fmt: skip
    """Torch sums the rows, whatever the mode."""
    if (indices.dim(), offsets is None) not in ((1, False), (2, True)):
        raise RuntimeError("an embedding bag takes 1d indices with offsets, or 2d indices without")
    if offsets is None:
        offsets = torch.arange(len(indices)) * indices.shape[1]
    indices = indices.flatten()
    # A pruned table has a map from indices to its rows, with -1 for none. A map of one entry means no map.
    if is_pruned and places is not None and places.numel() > 1:
        indices = places.index_select(0, indices)
        rows = _rows(bits, table, indices.clamp(min=0)).where(indices[:, None] >= 0, 0)
    else:
        rows = _rows(bits, table, indices)
    return bag_sums(rows if weights is None else rows * weights.reshape(-1, 1), offsets, has_last_offset)


EMBEDDING_OPS: dict[str, Callable[..., Any]] = {
    "quantized::embedding_bag_2bit_rowwise_offsets": partial(_bags, 2)
}
for _name, _bits in (("byte", _BYTE), ("4bit", 4)):
    EMBEDDING_OPS[f"quantized::embedding_{_name}"] = partial(_rows, _bits)
    EMBEDDING_OPS |= {
        f"quantized::embedding_bag_{_name}{end}": partial(_bags, _bits) for end in ("", "_rowwise_offsets")
    }
