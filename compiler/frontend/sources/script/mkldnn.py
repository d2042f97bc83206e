"""Replays mkldnn's tensors and ops, which `optimize_for_inference` and `to_mkldnn` bring, as dense ones."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...frames import callers_stack_level
from ...torch_private import tree_leaves
from .builtins import TYPES


class DenseTwins:
    """Knows which of a replay's dense tensors stand for mkldnn's."""

    def __init__(self) -> None:
        self._twins: dict[int, Tensor] = {}  # holding them keeps their ids from being reused
        self._first_bounds: dict[str, list[float]] = {}

    def dense(self, value: Any) -> Any:
        return self._noted(value.to_dense()) if isinstance(value, Tensor) and value.is_mkldnn else value

    def run(self, node: Any, args: list[Any], as_it_is: Callable[[], Any]) -> Any:
        kind, is_twin = node.kind(), bool(args) and id(args[0]) in self._twins
        if kind == "prim::is_mkldnn":
            return is_twin
        if kind == "aten::to_mkldnn":
            return self._noted(_converted(*args))
        if kind == "aten::to_dense":
            return _converted(*args) if is_twin else as_it_is()
        if function := _OPS.get(kind.rstrip("_")) or (_UNLIKE_DENSE.get(kind) if is_twin else None):
            result = function(*args, *self._bounds(node))
            result = args[0].copy_(result) if kind.endswith("_") else result
        else:
            result = as_it_is()
            is_twin &= isinstance(result, Tensor)  # and no list that merely starts with one
        return self._noted(result) if is_twin else result

    def _bounds(self, node: Any) -> list[float]:
        """A clamp keeps them in its node."""
        bounds = [node.f(name) for name in ("min_val", "max_val") if node.hasAttribute(name)]
        if (first := self._first_bounds.setdefault(node.kind(), bounds)) != bounds:
            warnings.warn(
                f"On the CPU, torch gives every {node.kind()} of this module the bounds of the first, "
                f"{first}. tilesim keeps {bounds}, so compare it with the module from before "
                "optimize_for_inference.",
                stacklevel=callers_stack_level(),
            )
        return bounds

    def _noted(self, result: Any) -> Any:
        self._twins |= {id(x): x for x in tree_leaves(result) if isinstance(x, Tensor)}
        return result


def _converted(x: Tensor, dtype: int | None, *_: Any) -> Tensor:
    return x.to(x.dtype if dtype is None else TYPES[dtype], copy=True, memory_format=torch.contiguous_format)


def _convolution(
    x: Tensor, weights: Tensor, bias: Tensor | None, stride: list[int], padding: list[int],
    dilation: list[int], groups: int,
) -> Tensor:  # fmt: skip
    return torch.convolution(x, weights, bias, stride, padding, dilation, False, [0], groups)


def _broadcast(*pair: Tensor) -> list[Tensor]:
    """An op may then change either of them in place."""
    shape = torch.broadcast_shapes(*(x.shape for x in pair))
    return [x if x.shape == shape else x.expand(shape).clone() for x in pair]


def _average_pool(
    rank: int, x: Tensor, size: list[int], stride: list[int], padding: list[int], ceil_mode: bool,
    counts_padding: bool, divisor: int | None,
) -> Any:  # fmt: skip
    """What a window overhangs in `ceil_mode` counts as padding."""
    if counts_padding and divisor is None:
        divisor = torch.Size(size * (rank // len(size))).numel()
    return getattr(F, f"avg_pool{rank}d")(x, size, stride, padding, ceil_mode, counts_padding, divisor)


_OPS: dict[str, Callable[..., Any]] = {
    "prim::mkldnn_convolution": _convolution,
    "prim::BroadcastMKLDNNTensors": _broadcast,
    "prim::MKLDNNClamp": torch.clamp,
    "prim::MKLDNNHardTanh": torch.clamp,
    "prim::MKLDNNHardSigmoid": F.hardsigmoid,
    "prim::MKLDNNHardSwish": F.hardswish,
    "prim::MKLDNNLayerNorm": torch.layer_norm,
    "prim::MKLDNNScalarMul": torch.mul,
    "aten::mkldnn_convolution": lambda x, weights, bias, padding, stride, *rest: _convolution(
        x, weights, bias, stride, padding, *rest
    ),
    "aten::mkldnn_linear": F.linear,
    "aten::mkldnn_max_pool2d": torch.max_pool2d,
    "aten::mkldnn_max_pool3d": torch.max_pool3d,
    "aten::mkldnn_adaptive_avg_pool2d": F.adaptive_avg_pool2d,
    "aten::mkldnn_reorder_conv2d_weight": lambda weights, *_: weights,
    "aten::mkldnn_reorder_conv3d_weight": lambda weights, *_: weights,
}
_UNLIKE_DENSE = {f"aten::avg_pool{rank}d": partial(_average_pool, rank) for rank in (2, 3)}
