"""Turns tensors into the arrays that the tiles take."""

from typing import Any

import torch
from numpy.typing import NDArray

from ..compiler.frontend.dtypes import TORCH_TYPES
from ..tiles.errors import Error
from ..tiles.numbers import DType


def as_array(tensor: torch.Tensor, dtype: DType, name: str) -> NDArray[Any]:
    if tensor.is_meta:
        raise Error(
            f"{name} is on the meta device and has no values. Load real ones, or use tilesim.estimate."
        )
    return tensor.detach().to("cpu", TORCH_TYPES[dtype]).resolve_neg().numpy()
