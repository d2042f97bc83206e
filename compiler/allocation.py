"""Gives every buffer an address on each of its tiles. All tiles are solved at once, as arrays."""

from dataclasses import replace
from typing import cast

import numpy as np

from ..tiles.numbers import Ints
from ..tiles.program.liveness import Lifetime, lifetimes
from ..tiles.program.program import Program
from ..tiles.program.steps import Buffer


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
            floor[buffer.tile_index] += buffer.tile_bytes

    transient = sorted((buffer for buffer in spans if not buffer.is_resident), key=lambda b: -b.tile_bytes)
    first = np.array([spans[buffer].first for buffer in transient])
    last = np.array([spans[buffer].last for buffer in transient])
    # Narrow integers sort several times faster.
    dtype = np.int32 if sum(buffer.tile_bytes for buffer in transient) < 2**29 else np.int64
    # Equal layers pose equal problems. Each distinct one is solved once, and its answer has a number.
    answers = np.zeros(len(transient), np.int64)
    starts = np.empty((len(transient), tiles), dtype)  # above the floor
    sizes = np.zeros(len(transient), dtype)
    solved: dict[tuple[bytes, int, bytes], int] = {}
    numbers: dict[tuple[bytes, int], int] = {}
    for index, buffer in enumerate(transient):
        rivals = np.unique(answers[:index][(first[:index] <= last[index]) & (last[:index] >= first[index])])
        if (problem := (buffer.tiles.tobytes(), buffer.tile_bytes, rivals.tobytes())) not in solved:
            own = len(numbers)
            starts[own], sizes[own] = np.iinfo(dtype).max // 2, buffer.tile_bytes
            lowest, highest = buffer.tiles[[0, -1]]
            taken = starts[rivals, lowest : highest + 1]
            # Neighbouring tiles mostly hold the same, so only the first of each run is solved.
            is_first = np.append(True, (taken[:, 1:] != taken[:, :-1]).any(axis=0))
            gaps = _lowest_gap(taken.T[is_first], sizes[rivals], buffer.tile_bytes)
            starts[own, buffer.tile_index] = gaps[is_first.cumsum()[buffer.tiles - lowest] - 1]
            solved[problem] = numbers.setdefault((starts[own].tobytes(), buffer.tile_bytes), own)
        answers[index] = solved[problem]
        addresses[buffer] = floor[buffer.tile_index] + starts[solved[problem], buffer.tile_index]
    return addresses


def _lowest_gap(starts: Ints, sizes: Ints, needed: int) -> Ints:
    """`starts` is `[tile, rival]`. Where as many rivals have ended as have begun, the memory is free."""
    free_from = np.zeros((len(starts), len(sizes) + 1), starts.dtype)
    free_from[:, 1:] = np.sort(starts + sizes)
    has_room = np.ones(free_from.shape, bool)
    has_room[:, :-1] = np.sort(starts) - free_from[:, :-1] >= needed
    return cast(Ints, free_from[np.arange(len(starts)), has_room.argmax(axis=1)])
