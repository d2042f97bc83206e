"""Torch's element types as those of the tiles."""

import torch

from ...tiles.numbers import ELEMENT_TYPES, FLOAT, DType

TORCH_TYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, name) for name, dtype in ELEMENT_TYPES.items()}

# The tiles have no arithmetic for these, and compute them in float32.
APPROXIMATED = (torch.float64, torch.bfloat16)

TILE_TYPES: dict[torch.dtype, DType] = {torch_type: dtype for dtype, torch_type in TORCH_TYPES.items()}
TILE_TYPES |= dict.fromkeys(APPROXIMATED, FLOAT)


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
