"""Samples an image at the places that a grid names. One gather fetches all channels of every tap."""

from functools import partial, reduce
from math import prod

from ...tiles.numbers import FLOAT, INT, row_major, with_item
from ..ir.expression import Call, Term, call
from ..ir.graph import Node
from .builder import Builder
from .lookups import Indices, gather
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


@translates("grid_sampler_2d grid_sampler_3d")
def _sample(b: Builder, x: Node, grid: Node, mode: int, padding: int, aligns_corners: bool) -> Node:
    batch, channels, *field = x.shape
    rank, pixels, points, count = len(field), prod(field), prod(b.shape[2:]), _TAPS[mode]
    grid, taps_shape = b.reshape(grid, (batch, points, rank)), (batch, 1, points, *(count,) * rank)
    offsets, weights = list[Term](), list[Term]()
    for axis, (size, stride) in enumerate(zip(field, row_major(field), strict=True)):
        given = b.reshape(b.narrow(grid, 2, rank - 1 - axis, 1), (batch, 1, points, *(1,) * rank))
        place: Term = call("mul", call("add", given, 1), (size - aligns_corners) / 2)
        place = place if aligns_corners else call("sub", place, 0.5)
        place = b.compute(place if mode == _CUBIC else _bounded(place, size, padding, aligns_corners), FLOAT)
        tap: Term = call("round", place)
        if mode != _NEAREST:
            tap = call(
                "add", call("sub", call("floor", place), count // 2 - 1), b.positions(taps_shape, 3 + axis)
            )
            weights.append(b.compute(_weight(call("abs", call("sub", tap, place)), mode), FLOAT))
        tap = b.compute(_bounded(tap, size, padding, aligns_corners) if mode == _CUBIC else tap, FLOAT)
        is_inside = call("eq", call("clamp", tap, 0, size - 1), tap, dtype=FLOAT)
        offsets.append(b.compute(call("where", is_inside, call("mul", tap, stride), pixels), INT))

    # A tap outside the image reads a zero, which comes after the last pixel.
    flat = b.compute(call("min", reduce(partial(call, "add"), offsets), pixels), INT)
    table = b.view(x, x.index.reshape((batch, channels, pixels)).pad(2, 0, 1))
    values = gather(b, table, 2, Indices(b.reshape(flat, (batch, 1, points * count**rank))))
    if mode == _NEAREST:
        return b.reshape(values)
    by_point = (batch, 1, points, count**rank)
    shares = b.reshape(b.compute(reduce(partial(call, "mul"), weights), FLOAT), by_point)
    return b.reshape(
        b.compute(dot_products(b, b.reshape(values, with_item(by_point, 1, channels)), shares, FLOAT))
    )
