"""Resizing of images, one axis at a time. Coordinates are rounded to float32 where torch rounds them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ...tiles.numbers import Shape
from ..ir.graph import Node
from .blends import Blend, Taps, blended
from .builder import Builder, require_float
from .table import translates


@dataclass(frozen=True)
class _Axis:
    inputs: int
    outputs: int
    factor: float | None  # as the user gave it
    aligns_corners: bool

    @property
    def step(self) -> np.float32:
        """From one output to the next, in inputs."""
        if self.aligns_corners:
            return np.float32((self.inputs - 1) / (self.outputs - 1) if self.outputs > 1 else 0)
        return np.float32(1 / self.factor if self.factor else self.inputs / self.outputs)

    def place(self, output: int) -> float:
        margin = 0 if self.aligns_corners else 0.5
        return float(np.float32(float(self.step) * (output + margin) - margin))

    def clamped(self, source: float) -> int:
        return min(max(int(source), 0), self.inputs - 1)


_Mode: TypeAlias = Callable[[_Axis, int], Taps]


def _triangle(distance: float) -> float:
    return max(0, 1 - abs(distance))


def _keys_cubic(slope: float, distance: float) -> float:
    d = abs(distance)
    if d < 1:
        return (d - 1) * ((slope + 2) * d * d - d - 1)
    return slope * (d - 1) * (d - 2) ** 2 if d < 2 else 0


def _nearest(axis: _Axis, output: int) -> Taps:
    return [(axis.clamped(float(axis.step * np.float32(output))), 1)]


def _nearest_by_sizes(axis: _Axis, output: int) -> Taps:
    """Some of torch's kernels ignore the factor where the size stays or doubles."""
    return _nearest(replace(axis, factor=None) if axis.outputs / axis.inputs in (1, 2) else axis, output)


def _nearest_exact(axis: _Axis, output: int) -> Taps:
    return [(axis.clamped(float(axis.step * np.float32(output + 0.5))), 1)]


def _linear(axis: _Axis, output: int) -> Taps:
    if axis.inputs == axis.outputs:
        return [(output, 1)]
    place = max(axis.place(output), 0)
    first = axis.clamped(place)
    share = min(place - first, 1)
    return [(first, 1 - share), (axis.clamped(first + 1), share)]


def _cubic(axis: _Axis, output: int) -> Taps:
    place = axis.place(output)
    sources = range(int(place // 1) - 1, int(place // 1) + 3)
    return [(axis.clamped(source), _keys_cubic(-0.75, source - place)) for source in sources]


def _antialiased(kernel: Callable[[float], float], radius: int, axis: _Axis, output: int) -> Taps:
    """When the image shrinks, the kernel widens to cover every input."""
    if axis.inputs == axis.outputs:
        return [(output, 1)]
    centre, width = float(axis.step) * (output + 0.5), max(float(axis.step), 1)
    lo, hi = (int(centre + side * radius * width + 0.5) for side in (-1, 1))
    weights = {n: kernel((n + 0.5 - centre) / width) for n in range(max(lo, 0), min(hi, axis.inputs))}
    total = sum(weights.values()) or 1
    return [(source, weight / total) for source, weight in weights.items()]


_COPYING = (_nearest, _nearest_by_sizes, _nearest_exact)
_SMALL_IMAGE = 128  # height plus width, up to which torch takes another kernel on the CPU


def _blends(mode: _Mode, small: Shape, large: Shape, settings: tuple[Any, ...]) -> list[Blend]:
    """The settings are `align_corners`, if the mode has it, and the factors: in a list, or one by one."""
    aligns_corners = False
    if mode not in _COPYING:
        aligns_corners, settings = settings[0], settings[1:]
    factors = settings[0] if isinstance(settings[0], list) else settings * (len(small[2:]) // len(settings))
    axes = [_Axis(*sizes, aligns_corners) for sizes in zip(small[2:], large[2:], factors, strict=True)]
    return [Blend(axis.inputs, [mode(axis, output) for output in range(axis.outputs)]) for axis in axes]


def _resize(mode: _Mode, b: Builder, x: Node, _size: Any, *settings: Any) -> Node:
    if mode not in _COPYING:
        require_float(x.dtype)
    if mode is _nearest and len(b.shape) == 4 and sum(b.shape[2:]) <= _SMALL_IMAGE:
        mode = _nearest_by_sizes
    return blended(b, x, _blends(mode, x.shape, b.shape, settings))


def _gradient(mode: _Mode, b: Builder, gradient: Node, _size: Any, _input_size: Any, *settings: Any) -> Node:
    return blended(
        b, gradient, [blend.transposed() for blend in _blends(mode, b.shape, gradient.shape, settings)]
    )


_MODES: dict[str, _Mode] = {
    **{f"upsample_nearest{rank}d": _nearest for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": _nearest_exact for rank in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), _linear),
    "upsample_bicubic2d": _cubic,
    "_upsample_bilinear2d_aa": partial(_antialiased, _triangle, 1),
    "_upsample_bicubic2d_aa": partial(_antialiased, partial(_keys_cubic, -0.5), 2),
}
for _name, _mode in _MODES.items():
    translates(f"{_name} {_name}.vec", free=_mode is _nearest)(partial(_resize, _mode))
    translates(f"{_name}_backward")(partial(_gradient, _nearest_by_sizes if _mode is _nearest else _mode))
