"""Layouts: which tile holds which elements of a tensor."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from ..numbers import Ints, Shape, ceil_div, with_item

_MOST_COUNTED_SLOTS = 256


@lru_cache(maxsize=512)
def _interned(key: tuple[object, ...]) -> tuple[object, ...]:
    """The equal layouts of repeated layers share one key, which then takes no time to compare."""
    return key


@dataclass(frozen=True, eq=False)
class Layout:
    """A grid of equal, dense blocks over a tensor. Past the tensor's edge a block is padding.

    `tiles[shard, *position]` says where each block is. Its shards are either copies of the whole
    block, or, when `chunk` is less than a block, consecutive pieces of it.

    A *stored* layout holds each element once. An *operand* layout may also have copies, blocks
    that overlap (`step` less than `block`), or only as much of the tensor as one trip of a loop needs.
    """

    shape: Shape
    block: Shape
    step: Shape  # from the start of one block to the start of the next
    chunk: int  # elements in one piece
    tiles: Ints
    slots: Ints  # like `tiles`: tells apart the pieces that share a tile

    @staticmethod
    def of(shape: Shape, block: Shape, tiles: Ints, step: Shape | None = None) -> Layout:
        """Whole blocks, one to a tile."""
        return Layout(shape, block, step or block, prod(block), tiles, np.zeros_like(tiles))

    @property
    def grid(self) -> Shape:
        return tuple(self.tiles.shape[1:])

    @property
    def shards(self) -> int:
        return len(self.tiles)

    @property
    def is_cut(self) -> bool:
        """Whether the shards are pieces of a block, and not copies of it."""
        return self.chunk < prod(self.block)

    @property
    def is_stored(self) -> bool:
        covering = tuple(map(ceil_div, self.shape, self.block))
        return self.step == self.block and self.grid == covering and (self.is_cut or self.shards == 1)

    @property
    def geometry(self) -> tuple[Shape, Shape, Shape, int, Shape]:
        """All but the tiles: what decides the pieces into which a transfer falls."""
        return self.shape, self.block, self.step, self.chunk, tuple(self.tiles.shape)

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for layouts that put every element in the same place."""
        return _interned((self.geometry, self.tiles.tobytes(), self.slots.tobytes()))

    def one_copy(self, number: int) -> Layout:
        own = slice(number, number + 1)
        return self if self.is_cut else replace(self, tiles=self.tiles[own], slots=self.slots[own])

    def cut(self, chunk: int, preference: Ints | None = None) -> Layout:
        """Hold each block once, in pieces of `chunk` elements on the tiles that had copies of it.

        Where fewer tiles are needed, those with the lowest `preference[tile]` are taken.
        """
        chunk = min(chunk, prod(self.block))
        pieces = ceil_div(prod(self.block), chunk)
        if preference is None or pieces >= self.shards:
            return replace(
                self, chunk=chunk, tiles=self.tiles[:pieces].copy(), slots=self.slots[:pieces].copy()
            )
        shards = np.sort(np.argsort(preference[self.tiles], axis=0, kind="stable")[:pieces], axis=0)
        tiles, slots = (np.take_along_axis(array, shards, 0) for array in (self.tiles, self.slots))
        return replace(self, chunk=chunk, tiles=tiles, slots=slots)

    def collapsed(self, axes: Shape) -> Layout:
        """The operand layout that gives the same tiles a tensor that is broadcast along `axes`."""

        def squash(sizes: Shape) -> Shape:
            return tuple(1 if axis in axes else size for axis, size in enumerate(sizes))

        def into_shards(array: Ints) -> Ints:
            moved = np.moveaxis(array, [axis + 1 for axis in axes], range(len(axes)))
            return moved.reshape(-1, *squash(self.grid))

        block = squash(self.block)
        tiles, slots = into_shards(self.tiles), into_shards(self.slots)
        return Layout(squash(self.shape), block, squash(self.step), prod(block), tiles, slots)

    def trip_shift(self, axis: int) -> Shape:
        """How far the grid moves for each trip of a loop along `axis`."""
        return with_item((0,) * len(self.shape), axis, self.grid[axis] * self.step[axis])

    def unrolled(self, axis: int) -> Layout:
        """The blocks of all trips of a loop along `axis` at once, each trip in a slot of its own."""
        trip, part = np.divmod(np.arange(ceil_div(self.shape[axis], self.step[axis])), self.grid[axis])
        tiles = self.tiles.take(part, axis + 1)
        trip = trip.reshape(with_item((1,) * tiles.ndim, axis + 1, -1))
        return replace(self, tiles=tiles, slots=np.broadcast_to(trip, tiles.shape).copy())

    @cached_property
    def tile_range(self) -> tuple[int, int]:
        """The lowest and the highest."""
        return int(self.tiles.min()), int(self.tiles.max())

    @cached_property
    def has_pieces_apart(self) -> bool:
        """Whether no two share a slot of a tile."""
        places = (self.tiles * self.slot_count + self.slots).ravel()
        if self.slot_count > _MOST_COUNTED_SLOTS:  # counting takes memory for every place up to the last
            return len(np.unique(places)) == len(places)
        return bool(np.bincount(places).max() == 1)

    @cached_property
    def slot_count(self) -> int:
        return int(self.slots.max()) + 1

    def stacked(self, count: int) -> Layout:
        """For `count` such tensors on a new first axis: on the same tiles, each in slots of its own."""
        tiles = self.tiles[:, None].repeat(count, axis=1)
        firsts = (np.arange(count) * self.slot_count).reshape(with_item((1,) * tiles.ndim, 1, count))
        sizes = (count, *self.shape), (1, *self.block), (1, *self.step)
        return Layout(*sizes, self.chunk, tiles, self.slots[:, None] + firsts)
