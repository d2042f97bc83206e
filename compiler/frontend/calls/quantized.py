"""Quantized tensors as the tiles know them: plain integers, with a scale and a zero point beside them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
import torch.nn.functional as F

from ....tiles.errors import Error
from ...translate.qparams import SCALE_OF_ZEROS, SMALLEST_SCALE
from ..torch_private import is_fake, is_jit_tracing, make_quantized

CODE_TYPES = {torch.qint8: torch.int8, torch.quint8: torch.uint8}
_Result = TypeVar("_Result")


@dataclass
class Codes:
    """Stands for a quantized tensor while a model is captured, as there are no such fakes."""

    values: torch.Tensor
    scale: float
    zero_point: int

    is_quantized = True

    @property
    def shape(self) -> torch.Size:
        return self.values.shape


def as_codes(tensor: torch.Tensor, name: str) -> Codes:
    if tensor.qscheme() != torch.per_tensor_affine or tensor.dtype not in CODE_TYPES:
        raise Error(f"Expect per_tensor quantization scheme, in qint8 or quint8, for {name}.")
    if is_jit_tracing():
        return Codes(tensor.int_repr(), tensor.q_scale(), tensor.q_zero_point())
    # A view, since strides decide how torch rounds, and an in-place op must reach the tensor itself.
    values = torch.empty(0, dtype=CODE_TYPES[tensor.dtype])
    values.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    return Codes(values, tensor.q_scale(), tensor.q_zero_point())


def from_codes(codes: Codes) -> Any:
    if is_fake(codes.values):
        return codes
    return make_quantized(codes.values, codes.scale, codes.zero_point)


def _own_op(function: Callable[..., _Result], schema: str | None = None) -> Callable[..., _Result]:
    """For what ATen lacks. The body only gives shapes, and serves `verify`."""
    op = torch.library.custom_op(f"tilesim::{function.__name__}", function, mutates_args=(), schema=schema)
    op.register_fake(function)
    return op


@_own_op
def integer_conv(
    x: torch.Tensor, weights: torch.Tensor, stride: list[int], dilation: list[int], groups: int
) -> torch.Tensor:
    none = [0] * len(stride)
    sums = torch.convolution(x.double(), weights.double(), None, stride, none, dilation, False, none, groups)
    return sums.int().contiguous()


@_own_op
def integer_linear(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return F.linear(x.double(), weights.double()).int()


@partial(_own_op, schema="(Tensor x, Any factor, Any addend) -> Tensor")
def fma(x: torch.Tensor, factor: torch.Tensor | float, addend: torch.Tensor | float) -> torch.Tensor:
    return (x.double() * factor + addend).float()


@_own_op
def choose_qparams(
    low: torch.Tensor, high: torch.Tensor, first: int, last: int, in_float64: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale and the zero point, as floats, that take a range to the codes from `first` to `last`.

    Dynamic layers, whose codes start at 0, find the zero point while the scale is still `in_float64`.
    """
    below, above = (-low).clamp(min=0), high.clamp(min=0)
    wanted = (below.double() + above) / (last - first)
    wanted = wanted if in_float64 else wanted.float().double()
    wanted = wanted.masked_fill(wanted.float().reciprocal().isinf(), SCALE_OF_ZEROS)
    scale = wanted.clamp(min=SMALLEST_SCALE)
    below, above = (x * (scale.float() / wanted.float()) / scale for x in (below, above))
    from_first = (below - above < abs(last) - abs(first)) | in_float64
    zero_point = torch.where(from_first, first + below, last - above)
    return scale.float(), zero_point.round().clamp(first, last).float()


@_own_op
def bag_sums(rows: torch.Tensor, offsets: torch.Tensor, has_last_offset: bool) -> torch.Tensor:
    """An embedding bag whose rows are looked up already."""
    return F.embedding_bag(
        torch.arange(len(rows)), rows, offsets.long(), mode="sum", include_last_offset=has_last_offset
    )


@_own_op
def int8_kernel(inputs: list[torch.Tensor], shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    """Stands for a quantized op that the tiles lack, so that it is refused along with all other such ops."""
    return torch.empty(shape, dtype=dtype)
