"""Torch's element types as those of the tiles."""

from typing import Any

import torch
from numpy.typing import NDArray

from ...tiles.numbers import ELEMENT_TYPES, FLOAT, DType

TORCH_TYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, name) for name, dtype in ELEMENT_TYPES.items()}


TILE_TYPES: dict[torch.dtype, DType] = {torch_type: dtype for dtype, torch_type in TORCH_TYPES.items()}
TILE_TYPES[torch.float64] = FLOAT  # the tiles have no arithmetic for it


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_storage(x: torch.Tensor, dtype: DType) -> NDArray[Any]:
    """As the host keeps that type."""
    converted = x.detach().to("cpu", TORCH_TYPES[dtype]).resolve_neg()
    return converted.view(getattr(torch, dtype.storage.name)).numpy(force=True)


def from_storage(array: NDArray[Any], dtype: DType) -> torch.Tensor:
    return torch.from_numpy(array).view(TORCH_TYPES[dtype])
