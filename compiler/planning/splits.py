"""Lists how to cut a box of work into a grid of blocks, at most one for each tile."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ...tiles.costs.exchange import Traffic, barrier_cycles, exchange_cycles
from ...tiles.numbers import Count, DType, Ints, ceil_div, round_up
from ...tiles.target import Target

_CHANNEL_GROUP_BYTES = 32  # kept together, so that the next op also moves runs and not elements
_CYCLES_PER_CODE_BYTE = 2  # code stays on the tile, so without a price a long program fills it


def channel_grain(channels: int, dtype: DType) -> int:
    return min(channels, _CHANNEL_GROUP_BYTES // dtype.itemsize)


def block_choices(
    target: Target, sizes: Sequence[int], grains: Sequence[int], filler: int | None, tiles: int | None = None
) -> Ints:
    """Block sizes as `[axis, choice]`, each a multiple of its axis's grain.

    More parts along the `filler` axis never make a tile's share costlier, so that axis is
    either left whole or takes all of the tiles that the others leave. Without a filler, the choices
    include those that leave tiles for other work. Where all tiles share a limit on the exchange,
    more of them can be slower, so the filler also takes a half of those tiles, a quarter, and so on.
    """
    tiles = tiles or target.tiles
    parts, used = np.ones((len(sizes), 1), np.int64), np.ones(1, np.int64)
    for axis, (size, grain) in enumerate(zip(sizes, grains, strict=True)):
        if axis == filler:
            continue
        options = _useful_parts(ceil_div(size, grain), tiles)
        affordable = np.searchsorted(options, tiles // used, side="right")
        parts = parts.repeat(affordable, axis=1)
        parts[axis] = options[
            np.arange(parts.shape[1]) - (affordable.cumsum() - affordable).repeat(affordable)
        ]
        used = used.repeat(affordable) * parts[axis]
    if filler is not None and sizes[filler] > grains[filler]:
        found = [parts]
        for halvings in range(tiles.bit_length() if target.exchange_chip_bytes_per_cycle else 1):
            filled = parts.copy()
            filled[filler] = (tiles >> halvings) // used
            found.append(
                filled[:, (filled[filler] > 1) & ((filled[filler] < sizes[filler]) | (not halvings))]
            )
        parts = np.concatenate(found, axis=1)
    blocks: Ints = round_up(ceil_div(np.array(sizes)[:, None], parts), np.array(grains)[:, None])
    return blocks


def parts_of(sizes: Sequence[int], blocks: Ints) -> Ints:
    """Into how many parts each choice of blocks cuts each axis, as `[axis, choice]`."""
    return np.asarray(ceil_div(np.array(sizes)[:, None], blocks))


@lru_cache(maxsize=1024)
def _useful_parts(units: int, tiles: int) -> Ints:
    """The numbers of parts that give a smaller block than any lower number does."""
    return np.unique(ceil_div(units, ceil_div(units, np.arange(1, min(units, tiles) + 1))))


def incoming(size: Count, run_bytes: Count, is_shared: Count = False) -> Traffic:
    """What a tile receives, if the senders keep up. Some tile always has a part already."""
    runs = ceil_div(size, run_bytes)
    return Traffic(
        received_bytes=size, received_runs=runs, shared_bytes=size * is_shared, copied_runs=size > 0
    )


def phase_cycles(target: Target, transfers: list[Traffic], receivers: Count | None = None) -> Count:
    """A barrier and an exchange, unless there is nothing to receive. By default all tiles take part."""
    received = sum(traffic.received_bytes for traffic in transfers)
    chip_bytes = received * (target.tiles if receivers is None else receivers)
    return (received > 0) * (barrier_cycles(target) + exchange_cycles(target, transfers, chip_bytes))


@lru_cache(maxsize=1024)
def exchange_price(target: Target, size: int) -> int:
    """The cycles of a phase in which each tile receives so many bytes in one run."""
    return int(phase_cycles(target, [incoming(size, size)]))


def code_price(target: Target) -> float:
    """The cycles that are worth spending to spare a tile the code of one message."""
    return target.exchange_message_code_bytes * _CYCLES_PER_CODE_BYTE
