"""Samples an image at the places that a grid names. One gather fetches all channels of every tap."""

from functools import partial, reduce
from math import prod
from typing import Any

from ...tiles.numbers import FLOAT, INT, row_major
from ..ir.expression import Call, Term, call
from ..ir.graph import Node
from .builder import Builder
from .lookups import Indices, gather, scatter
from .series import dot_products
from .table import translates

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_TAPS = {_LINEAR: 2, _NEAREST: 1, _CUBIC: 4}
_CUBIC_SLOPE = -0.75


def _bounded(place: Term, size: int, padding: int, aligns_corners: bool) -> Term:
    if padding == _REFLECTION and size > 1:
        margin, span = (0, size - 1) if aligns_corners else (0.5, size)
        turn = call("fmod", call("abs", call("add", place, margin)), 2 * span)
        place = call("sub", span - margin, call("abs", call("sub", turn, span)))
    return place if padding == _ZEROS else call("clamp", place, 0, size - 1)


def _weight(distance: Term, mode: int) -> Call:
    if mode == _LINEAR:
        return call("sub", 1, distance)
    beyond = call("sub", distance, 2)
    near = call("sub", call("mul", call("sub", call("mul", distance, _CUBIC_SLOPE + 2), 1), distance), 1)
    far = call("mul", call("mul", beyond, beyond), _CUBIC_SLOPE)
    return call(
        "mul", call("sub", distance, 1), call("where", call("lt", distance, 1, dtype=FLOAT), near, far)
    )


def _bounded_slope(place: Term, size: int, padding: int, aligns_corners: bool) -> Term:
    if padding == _ZEROS:
        return 1
    bounded = _bounded(place, size, padding, aligns_corners)
    slope: Term = 1
    if padding == _REFLECTION and size > 1:
        margin, span = (0, size - 1) if aligns_corners else (0.5, size)
        turn = call("fmod", call("abs", shifted := call("add", place, margin)), 2 * span)
        slope = call("mul", call("copysign", 1, shifted), call("where", _is_below(turn, span), 1, -1))
    return call("where", _is_below(0, bounded), call("where", _is_below(bounded, size - 1), slope, 0), 0)


def _weight_slope(distance: Term, mode: int) -> Term:
    if mode == _LINEAR:
        return -1
    near = call("mul", call("fma", distance, 3 * (_CUBIC_SLOPE + 2), -2 * (_CUBIC_SLOPE + 3)), distance)
    far = call("mul", call("sub", distance, 2), call("fma", distance, 3 * _CUBIC_SLOPE, -4 * _CUBIC_SLOPE))
    return call("where", _is_below(distance, 1), near, far)


def _is_below(x: Term, y: Term) -> Call:
    return call("lt", x, y, dtype=FLOAT)


class _Taps:
    """The pixels that each point reads. Terms are `[batch, 1, points, *taps]`, with one for each axis."""

    def __init__(
        self, b: Builder, x: Node, grid: Node, mode: int, padding: int, aligns_corners: bool
    ) -> None:
        batch, channels, *field = x.shape
        rank, pixels, points, count = len(field), prod(field), prod(grid.shape[1:-1]), _TAPS[mode]
        grid, shape = b.reshape(grid, (batch, points, rank)), (batch, 1, points, *(count,) * rank)
        offsets, self.weights, self.slopes = list[Term](), list[Term](), list[Term]()
        for axis, (size, stride) in enumerate(zip(field, row_major(field), strict=True)):
            bounds, scale = (size, padding, aligns_corners), (size - aligns_corners) / 2
            given = b.reshape(b.narrow(grid, 2, rank - 1 - axis, 1), (batch, 1, points, *(1,) * rank))
            free: Term = call("mul", call("add", given, 1), scale)
            free = free if aligns_corners else call("sub", free, 0.5)
            place = b.compute(free if mode == _CUBIC else _bounded(free, *bounds), FLOAT)
            tap: Term = call("round", place)
            if mode != _NEAREST:
                numbers = b.positions(shape, 3 + axis)
                tap = call("add", call("sub", call("floor", place), count // 2 - 1), numbers)
                distance = call("abs", call("sub", tap, place))
                self.weights.append(b.compute(_weight(distance, mode), FLOAT))
                slope = call("where", _is_below(numbers, count // 2), scale, -scale)
                slope = slope if mode == _CUBIC else call("mul", slope, _bounded_slope(free, *bounds))
                self.slopes.append(call("mul", slope, _weight_slope(distance, mode)))
            tap = b.compute(_bounded(tap, *bounds) if mode == _CUBIC else tap, FLOAT)
            is_inside = call("eq", call("clamp", tap, 0, size - 1), tap, dtype=FLOAT)
            offsets.append(b.compute(call("where", is_inside, call("mul", tap, stride), pixels), INT))

        # A tap outside the image reads a zero, which comes after the last pixel.
        flat = b.compute(call("min", reduce(partial(call, "add"), offsets), pixels), INT)
        self._b, self._shape = b, shape
        self.table = b.view(x, x.index.reshape((batch, channels, pixels)).pad(2, 0, 1))
        self.indices = Indices(b.reshape(flat, (batch, 1, points * count**rank)))

    def values(self) -> Node:
        return self._by_point(gather(self._b, self.table, 2, self.indices))

    def product(self, factors: list[Term]) -> Node:
        b = self._b
        return self._by_point(
            b.broadcast(b.compute(reduce(partial(call, "mul"), factors), FLOAT), self._shape)
        )

    def _by_point(self, x: Node) -> Node:
        return self._b.reshape(x, (*x.shape[:2], self._shape[2], prod(self._shape[3:])))


@translates("grid_sampler_2d grid_sampler_3d")
def _sample(b: Builder, x: Node, grid: Node, mode: int, padding: int, aligns_corners: bool) -> Node:
    taps = _Taps(b, x, grid, mode, padding, aligns_corners)
    if mode == _NEAREST:
        return b.reshape(taps.values())
    return b.reshape(b.compute(dot_products(b, taps.values(), taps.product(taps.weights), FLOAT)))


@translates("grid_sampler_2d_backward grid_sampler_3d_backward")
def _gradients(
    b: Builder, gradient: Node, x: Node, grid: Node, mode: int, padding: int, aligns_corners: bool, *_: Any
) -> Node:
    """Those of the image and of the grid."""
    if not gradient.size or (b.result and mode == _NEAREST):
        return b.full(0)
    taps = b.shared(lambda: _Taps(b, x, grid, mode, padding, aligns_corners))
    shares = b.reshape(gradient, (*x.shape[:2], prod(gradient.shape[2:]), 1))
    if not b.result:
        shares = b.compute(call("mul", shares, taps.product(taps.weights)), FLOAT) if taps.weights else shares
        shares = b.reshape(shares, (*x.shape[:2], prod(shares.shape[2:])))
        sums = scatter(b, b.full(0, taps.table.shape, FLOAT), 2, taps.indices, shares, "add")
        return b.reshape(b.compute(b.narrow(sums, 2, 0, prod(x.shape[2:]))))
    shares = b.reduce("add", b.compute(call("mul", shares, taps.values()), FLOAT), (1,))
    by_axis = [
        dot_products(b, shares, taps.product([*taps.weights[:axis], slope, *taps.weights[axis + 1 :]]), FLOAT)
        for axis, slope in enumerate(taps.slopes)
    ]
    return b.reshape(b.concat([b.reshape(b.compute(own), (own.size, 1)) for own in reversed(by_axis)], 1))
