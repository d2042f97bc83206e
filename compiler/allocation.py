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
    # Equal layers pose equal problems. Each distinct one is solved once, and its answer has a number.
    answers, starts, sizes = np.zeros(len(transient), np.int64), list[Ints](), list[int]()
    solved: dict[tuple[bytes, int, frozenset[int]], int] = {}
    numbers: dict[tuple[bytes, int], int] = {}
    for index, buffer in enumerate(transient):
        rivals = frozenset(
            answers[:index][(first[:index] <= last[index]) & (last[:index] >= first[index])].tolist()
        )
        if (problem := (buffer.tiles.tobytes(), buffer.tile_bytes, rivals)) not in solved:
            taken = np.array([starts[n][buffer.tiles] for n in rivals], np.int64).reshape(
                -1, len(buffer.tiles)
            )
            lengths = np.array([sizes[n] for n in rivals], np.int64)
            starts.append(np.full(tiles, _NOWHERE))
            sizes.append(buffer.tile_bytes)
            starts[-1][buffer.tiles] = _lowest_gap(taken, lengths, floor[buffer.tiles], buffer.tile_bytes)
            solved[problem] = numbers.setdefault((starts[-1].tobytes(), buffer.tile_bytes), len(starts) - 1)
        answers[index] = solved[problem]
        addresses[buffer] = starts[solved[problem]][buffer.tiles]
    return addresses


def _lowest_gap(starts: Ints, sizes: Ints, floor: Ints, needed: int) -> Ints:
    """`starts` is `[rival, tile]`. Pass the rivals in order of address until there is room before one."""
    order = starts.argsort(axis=0)
    starts = np.take_along_axis(starts, order, 0)
    free_from = np.maximum.accumulate(np.vstack([floor, starts + sizes[order]]), axis=0)
    has_room = np.vstack([starts - free_from[:-1] >= needed, np.ones_like(floor, bool)])
    return np.take_along_axis(free_from, has_room.argmax(axis=0)[None], 0).ravel()
