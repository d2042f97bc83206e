"""Inputs for the command line: seeded random tensors of a given shape, or NumPy files."""

import re
from math import prod
from pathlib import Path

import numpy as np
import torch

from ....compiler.frontend import TILE_TYPES, type_name
from ....tiles.errors import Error

_SHAPE = re.compile(r"[(\[]?\s*(\d+(?:\s*[x,]\s*\d+)*)\s*,?\s*[)\]]?(?::(\w+))?", re.IGNORECASE)
_MOST_ELEMENTS = 2**31
_INTEGERS = 100


def parse_input(text: str) -> tuple[str | None, torch.Tensor]:
    """`[NAME=]SHAPE[:DTYPE]` or `[NAME=]FILE.npy`, as a keyword and a tensor. A shape gives a meta one."""
    name, equals, rest = text.strip().partition("=")
    keyword, source = (name, rest) if equals and name.isidentifier() else (None, text.strip())
    if source.lower().endswith(".npy"):
        return keyword, _read_array(Path(source))
    if not (match := _SHAPE.fullmatch(source)):
        raise Error(
            f"Cannot read --input {text}. Give a shape, as in 1x3x224x224 or ids=1x128:int64, or a .npy file."
        )
    dtype = getattr(torch, (match[2] or "float32").lower(), None)
    if not isinstance(dtype, torch.dtype) or dtype not in TILE_TYPES:
        names = ", ".join(type_name(known) for known in TILE_TYPES)
        raise Error(f"Unknown type '{match[2]}' in --input {text}. Choose from {names}.")
    return keyword, placeholder([int(size) for size in re.findall(r"\d+", match[1])], dtype)


def placeholder(shape: list[int] | tuple[int, ...], dtype: torch.dtype = torch.float32) -> torch.Tensor:
    if max(prod(shape), *shape, 0) > _MOST_ELEMENTS:
        raise Error(
            f"An input of shape {list(shape)} is too large: the limit is {_MOST_ELEMENTS:,} elements."
        )
    return torch.empty(shape, dtype=dtype, device="meta")


def realised(
    tensor: torch.Tensor, batch: int | None, with_values: bool, tokens: int | None = None
) -> torch.Tensor:
    """Random values for a placeholder, integers below `tokens`. At another batch, given values repeat."""
    if batch is not None and tensor.dim():
        wanted = placeholder([batch, *tensor.shape[1:]], tensor.dtype)
        is_given = with_values and not tensor.is_meta and len(tensor)
        tensor = tensor[torch.arange(batch) % len(tensor)] if is_given else wanted
    if not tensor.is_meta:
        return tensor
    if not with_values:
        return torch.empty(tensor.shape, dtype=tensor.dtype)  # never touched, so it takes no memory
    if tensor.is_floating_point():
        return torch.randn(tensor.shape).to(tensor.dtype)
    count = 2 if tensor.dtype == torch.bool else min(tokens or _INTEGERS, _INTEGERS)
    return torch.randint(count, tensor.shape, dtype=tensor.dtype)


def _read_array(path: Path) -> torch.Tensor:
    try:
        array = np.load(path, allow_pickle=False)
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
    except (OSError, ValueError, TypeError, EOFError, AttributeError) as error:
        raise Error(f"Cannot read {path} as a NumPy array of numbers: {error}") from None
