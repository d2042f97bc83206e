"""Torch's element types as those of the tiles."""

import numpy as np
import torch

from ...tiles.numbers import FLOAT, DType

_EXACT = ("float32", "float16", "int64", "int32", "int16", "int8", "uint8", "bool")

TORCH_TYPES: dict[DType, torch.dtype] = {np.dtype(name): getattr(torch, name) for name in _EXACT}

# The tiles have no arithmetic for these, and compute them in float32.
APPROXIMATED = (torch.float64, torch.bfloat16)

TILE_TYPES: dict[torch.dtype, DType] = {torch_type: dtype for dtype, torch_type in TORCH_TYPES.items()}
TILE_TYPES |= dict.fromkeys(APPROXIMATED, FLOAT)
