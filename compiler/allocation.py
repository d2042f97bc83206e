"""Gives every buffer an address on each of its tiles. All tiles are solved at once, as arrays."""

from dataclasses import replace

import numpy as np

from ..tiles.numbers import Ints
from ..tiles.program.liveness import Lifetime, lifetimes
from ..tiles.program.steps import Buffer, Program

_NOWHERE = np.iinfo(np.int64).max // 2


def allocate(program: Program) -> Program:
    spans, addresses = lifetimes(program), dict[Buffer, Ints]()
    for buffers in program.buffers_by_chip(spans):
        addresses |= _on_chip({buffer: spans[buffer] for buffer in buffers}, program.target.tiles)
    return replace(program, addresses=addresses)


def _on_chip(spans: dict[Buffer, Lifetime], tiles: int) -> dict[Buffer, Ints]:
    """Weights are stacked from address 0. Above them the others, largest first, take the lowest gap."""
    floor = np.zeros(tiles, np.int64)
    addresses: dict[Buffer, Ints] = {}
    for buffer in spans:
        if buffer.is_resident:
            addresses[buffer] = floor[buffer.tiles]
            floor[buffer.tiles] += buffer.tile_bytes

    transient = sorted((buffer for buffer in spans if not buffer.is_resident), key=lambda b: -b.tile_bytes)
    first = np.array([spans[buffer].first for buffer in transient])
    last = np.array([spans[buffer].last for buffer in transient])
    sizes = np.array([buffer.tile_bytes for buffer in transient], np.int64)
    starts = np.full((len(transient), tiles), _NOWHERE)
    for index, buffer in enumerate(transient):
        rivals = np.flatnonzero((first[:index] <= last[index]) & (last[:index] >= first[index]))
        taken = starts[rivals][:, buffer.tiles]
        addresses[buffer] = _lowest_gap(taken, sizes[rivals], floor[buffer.tiles], buffer.tile_bytes)
        starts[index, buffer.tiles] = addresses[buffer]
    return addresses


def _lowest_gap(starts: Ints, sizes: Ints, floor: Ints, needed: int) -> Ints:
    """`starts` is `[rival, tile]`. Pass the rivals in order of address until there is room before one."""
    order = starts.argsort(axis=0)
    starts = np.take_along_axis(starts, order, 0)
    free_from = np.maximum.accumulate(np.vstack([floor, starts + sizes[order]]), axis=0)
    has_room = np.vstack([starts - free_from[:-1] >= needed, np.ones_like(floor, bool)])
    return np.take_along_axis(free_from, has_room.argmax(axis=0)[None], 0).ravel()
