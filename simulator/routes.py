"""Prepares the geometry of transfers for the engine, once for each distinct one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from ..tiles.errors import Error
from ..tiles.numbers import DType, Shape, digits, dot, row_major, with_item
from ..tiles.program.index_map import IndexMap
from ..tiles.program.layout import Layout
from ..tiles.program.steps import Transfer
from ..tiles.program.view import StridedView
from . import _engine


class AxisPlan(NamedTuple):
    size: int
    dense: int
    stride: int
    valid: tuple[int, int]
    moves: Shape  # how its coordinate changes with one step along each axis of the destination


@dataclass(frozen=True)
class LevelPlan:
    offset: int
    axes: list[AxisPlan]


@dataclass(frozen=True)
class GridPlan:
    parts: Shape
    block: Shape
    step: Shape
    chunk: int
    strides: Shape  # inside a block, for one step along each axis of the destination

    @property
    def blocks(self) -> int:
        return prod(self.parts)


@dataclass(frozen=True)
class RoutePlan:
    levels: list[LevelPlan]
    source: GridPlan
    destination: GridPlan
    shift: Shape


class Routes:
    """The routes of one program. Repeated layers share theirs."""

    def __init__(self) -> None:
        self._routes: dict[object, _engine.Route] = {}

    def between(
        self, source: Layout, destination: Layout, index: IndexMap, shift: Shape | None = None
    ) -> _engine.Route:
        key = (source.geometry, destination.geometry, index, shift)
        if key not in self._routes:
            self._routes[key] = _engine.Route(_plan(source, destination, index, shift))
        return self._routes[key]

    def of(self, transfer: Transfer) -> _engine.Route:
        layouts = transfer.source.layout, transfer.destination.layout
        return self.between(*layouts, transfer.index, transfer.shift)


def host_layout(shape: Shape) -> Layout:
    """A dense host array, as a single block."""
    return Layout.of(shape, shape, np.zeros((1,) * (len(shape) + 1), np.int64))


def fills(index: IndexMap, dtype: DType, pads: bool = True) -> _engine.Fills:
    return _fills((*(view.fill for view in index.views), 0 if pads else None), dtype)


@lru_cache(maxsize=256)
def _fills(values: tuple[float | None, ...], dtype: DType) -> _engine.Fills:
    patterns = _engine.encoded([value or 0 for value in values], dtype).reshape(len(values), -1)
    return _engine.Fills(patterns, np.array([value is not None for value in values], np.uint8))


def _plan(source: Layout, destination: Layout, index: IndexMap, shift: Shape | None) -> RoutePlan:
    top = index.views[0]
    columns = (top.shape, top.strides, top.valid, destination.grid, destination.block, destination.step)
    rows = zip(*columns, shift or (0,) * len(top.shape), strict=True)
    point = (1, 0, (0, 1), 1, 1, 1, 0)
    axes = [row for row in rows if row != point] or [point]
    shape, strides, valid, grid, block, step, moved = zip(*axes, strict=True)

    views = [StridedView(shape, strides, top.offset, valid, top.fill)]
    views += [view.coalesced(through_fill=True) for view in index.views[1:]]
    source_shape, source_grid, source_block = _joined_axes(source)
    views.append(StridedView.of(source_shape, row_major(source_block)))
    if (rank := max(len(view.shape) for view in views)) > _engine.RANK_LIMIT:
        raise Error(f"A tensor has {rank} axes, and at most {_engine.RANK_LIMIT} are supported. Merge some.")

    # Follow one step along each axis of the destination down through the views.
    moves = [with_item((0,) * len(block), axis, int(size > 1)) for axis, size in enumerate(block)]
    levels, steps = list[LevelPlan](), list[int]()
    for view in views:
        if levels:
            moves = [digits(flat, view.shape) for flat in steps]
        levels.append(_level(view, moves))
        steps = [dot(move, view.strides) for move in moves]
    return RoutePlan(
        levels,
        GridPlan(source_grid, source_block, source_block, source.chunk, tuple(steps)),
        GridPlan(grid, block, step, destination.chunk, row_major(block)),
        moved,
    )


def _level(view: StridedView, moves: Sequence[Shape]) -> LevelPlan:
    columns = (view.shape, row_major(view.shape), view.strides, view.valid, zip(*moves, strict=True))
    return LevelPlan(view.offset, [AxisPlan(*row) for row in zip(*columns, strict=True)])


def _joined_axes(layout: Layout) -> tuple[Shape, Shape, Shape]:
    """Shape, grid and block, with every axis that is not split joined to the one before."""
    axes = [(1, 1, 1)]
    for size, parts, block in zip(layout.shape, layout.grid, layout.block, strict=True):
        if block == size or axes == [(1, 1, 1)]:
            outer_size, outer_parts, outer_block = axes.pop()
            size, parts, block = outer_size * size, outer_parts * parts, outer_block * block
        axes.append((size, parts, block))
    shape, grid, blocks = zip(*axes, strict=True)
    return shape, grid, blocks
