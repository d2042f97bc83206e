"""Resizing of images, one axis at a time. Coordinates are rounded to float32 where torch rounds them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...tiles.numbers import Ints, Shape
from ..ir.graph import Node
from .blends import Blend, Floats, blended, spanned
from .builder import Builder, require_float
from .pools import adaptive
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

    @property
    def places(self) -> Floats:
        """Of the outputs, among the inputs."""
        margin = 0 if self.aligns_corners else 0.5
        exact = float(self.step) * (np.arange(self.outputs) + margin) - margin
        return exact.astype(np.float32).astype(np.float64)

    def clamped(self, sources: NDArray[Any]) -> Ints:
        return np.clip(sources.astype(np.int64), 0, self.inputs - 1)

    def copying(self, sources: NDArray[Any]) -> Blend:
        return Blend(self.inputs, self.clamped(sources)[:, None], np.ones((self.outputs, 1)))


_Mode: TypeAlias = Callable[[_Axis], Blend]


def _triangle(distances: Floats) -> Floats:
    return np.maximum(0, 1 - abs(distances))


def _keys_cubic(slope: float, distances: Floats) -> Floats:
    d = abs(distances)
    near, far = (d - 1) * ((slope + 2) * d * d - d - 1), slope * (d - 1) * (d - 2) ** 2
    return np.select([d < 1, d < 2], [near, far])


def _nearest(axis: _Axis, margin: float = 0) -> Blend:
    return axis.copying(axis.step * (np.arange(axis.outputs) + margin).astype(np.float32))


def _nearest_by_sizes(axis: _Axis) -> Blend:
    """Some of torch's kernels ignore the factor where the size stays or doubles."""
    return _nearest(replace(axis, factor=None) if axis.outputs / axis.inputs in (1, 2) else axis)


def _nearest_exact(axis: _Axis) -> Blend:
    return _nearest(axis, 0.5)


def _linear(axis: _Axis) -> Blend:
    if axis.inputs == axis.outputs:
        return axis.copying(np.arange(axis.outputs))
    places = np.maximum(axis.places, 0)
    first = axis.clamped(places)
    share = np.minimum(places - first, 1)
    return Blend(axis.inputs, axis.clamped(first[:, None] + [0, 1]), np.stack([1 - share, share], 1))


def _cubic(axis: _Axis) -> Blend:
    places = axis.places[:, None]
    sources = np.floor(places) + np.arange(-1, 3)
    return Blend(axis.inputs, axis.clamped(sources), _keys_cubic(-0.75, sources - places))


def _antialiased(kernel: Callable[[Floats], Floats], radius: int, axis: _Axis) -> Blend:
    """When the image shrinks, the kernel widens to cover every input."""
    if axis.inputs == axis.outputs:
        return axis.copying(np.arange(axis.outputs))
    centres, width = float(axis.step) * (np.arange(axis.outputs) + 0.5), max(float(axis.step), 1)
    lo, hi = ((centres + side * radius * width + 0.5).astype(np.int64) for side in (-1, 1))
    sources = spanned(np.maximum(lo, 0), np.minimum(hi, axis.inputs), axis.inputs)
    weights = kernel((sources + 0.5 - centres[:, None]) / width) * (sources < axis.inputs)
    totals = weights.sum(1, keepdims=True)
    return Blend(axis.inputs, sources, weights / np.where(totals, totals, 1))


_COPYING = (_nearest, _nearest_by_sizes, _nearest_exact)
_SMALL_IMAGE = 128  # height plus width, up to which torch takes another kernel on the CPU


def _blends(mode: _Mode, small: Shape, large: Shape, settings: tuple[Any, ...]) -> list[Blend]:
    """The settings are `align_corners`, if the mode has it, and the factors: in a list, or one by one."""
    aligns_corners = False
    if mode not in _COPYING:
        aligns_corners, settings = settings[0], settings[1:]
    factors = settings[0] if isinstance(settings[0], list) else settings * (len(small[2:]) // len(settings))
    axes = [_Axis(*sizes, aligns_corners) for sizes in zip(small[2:], large[2:], factors, strict=True)]
    return [mode(axis) for axis in axes]


def _resize(mode: _Mode, b: Builder, x: Node, _size: Any, *settings: Any) -> Node:
    if mode not in _COPYING:
        require_float(x.dtype)
    if mode is _nearest and len(b.shape) == 4 and sum(b.shape[2:]) <= _SMALL_IMAGE:
        mode = _nearest_by_sizes
    return blended(b, x, _blends(mode, x.shape, b.shape, settings))


def _gradient(mode: _Mode, b: Builder, gradient: Node, _size: Any, _input_size: Any, *settings: Any) -> Node:
    blends = _blends(mode, b.shape, gradient.shape, settings)
    if mode in _COPYING and all(map(_repeats_evenly, blends)):
        return adaptive(b, "add", len(blends), gradient, b.dtype)
    return blended(b, gradient, [blend.transposed() for blend in blends])


def _repeats_evenly(blend: Blend) -> bool:
    sources = blend.sources.ravel()
    return np.array_equal(sources, np.arange(blend.inputs).repeat(len(sources) // blend.inputs))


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
