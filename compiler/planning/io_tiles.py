"""Overlapped host copies and loads land on tiles that compute nothing. An exchange takes them from there."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, islice
from math import prod

import numpy as np

from ...tiles.numbers import ceil_div, inverse_order, round_up
from ...tiles.origin import merge_origins
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.steps import ALIGNMENT_BYTES, Category
from ..settings import Settings
from .moves import plan_moves
from .plans import HostMove, Move, MovePlan, OpPlan, Placement, Plans, RemotePlan, Site, Tensor


def through_io_tiles(plans: Plans, settings: Settings) -> Plans:
    if not settings.io_tiles:
        return plans
    inward = {c: _inward(c, settings) for c in plans.inputs if c.key in settings.overlapped_inputs}
    outward = {c: _outward(c, settings) for c in plans.outputs if c.key in settings.overlapped_outputs}

    def op(direction: str, kind: str, stage: int) -> tuple[MovePlan, ...]:
        rerouted = inward if direction == "from" else outward
        moves = [move for copy, move in rerouted.values() if copy.stage == stage]
        name = f"{direction} I/O tiles" + (f"#{stage + 1}" if stage else "")
        site = Site(name, kind, merge_origins(*(move.source.tensor.origins for move in moves)))
        return (plan_moves(settings.target, site, moves),) if moves else ()

    stages = tuple(
        replace(
            stage,
            from_io_tiles=op("from", "io_input", n),
            to_io_tiles=op("to", "io_output", n),
            work=_prefetched(stage.work, settings),
        )
        for n, stage in enumerate(plans.stages)
    )
    inputs = tuple(inward[c][0] if c in inward else c for c in plans.inputs)
    outputs = tuple(outward[c][0] if c in outward else c for c in plans.outputs)
    return replace(plans, stages=stages, inputs=inputs, outputs=outputs)


def _prefetched(work: Sequence[OpPlan], settings: Settings) -> tuple[OpPlan, ...]:
    """Each load starts as soon as the I/O tiles have room for it, and what it reads is stored."""
    room, done = settings.target.tile_bytes // 2, list[list[OpPlan]]([[]])
    waiting: list[tuple[int, int]] = []  # for each such load, the op that takes it from there, and its bytes
    stored: dict[Tensor, int] = {}
    for op in work:
        moves = op.moves if isinstance(op, RemotePlan) and op.slots == 1 else ()
        sources = [move.source.tensor for move in moves]
        stored |= {move.destination: len(done) for move in moves if move.destination.is_remote}
        pairs = [_by_io_tiles(move, settings) for move in moves if move.source.tensor.is_remote]
        size = sum(early.destination.layout.chunk * early.destination.dtype.itemsize for early, _ in pairs)
        if 0 < size <= room and all(settings.location(own.category).may_overlap for own in sources):
            ahead = accumulate((own for _, own in reversed(waiting)), initial=size)
            pending = zip(reversed(waiting), islice(ahead, 1, None), strict=True)
            first = next((position for (position, _), total in pending if total > room), 0)
            first = max(first, *(stored.get(own, 0) for own in sources))
            done[first].append(RemotePlan(op.site, (), 0, tuple(early for early, _ in pairs), overlaps=True))
            waiting.append((len(done), size))
            site = Site(f"{op.site.name} from I/O tiles", "prefetched", op.site.origins)
            op = plan_moves(settings.target, site, (late for _, late in pairs), *op.results)
        done.append([op])
    return tuple(op for own in done for op in own)


def _by_io_tiles(load: Move, settings: Settings) -> tuple[Move, Move]:
    shape = load.destination.layout.shape
    tensor = _on_io_tiles(load.destination, prod(shape), load.destination.name, settings)
    flat = Placement(load.source.tensor, load.source.index.reshape([prod(shape)]))
    return Move(flat, tensor), Move(Placement(tensor, IndexMap.identity(shape)), load.destination)


def _inward(copy: HostMove, settings: Settings) -> tuple[HostMove, Move]:
    """The host sends it in the order in which the other tiles want it, so the exchange moves long runs."""
    shape = copy.tensor.layout.shape
    tensor = _on_io_tiles(copy.tensor, prod(shape), copy.tensor.name, settings)
    new = replace(copy, tensor=tensor, index=copy.index.reshape([prod(shape)]), overlaps=True)
    return new, Move(Placement(tensor, IndexMap.identity(shape)), copy.tensor)


def _outward(copy: HostMove, settings: Settings) -> tuple[HostMove, Move]:
    order, size = copy.index.source_order(), prod(copy.shape)
    tensor = _on_io_tiles(copy.tensor, size, f"output {copy.key}", settings)
    stored = copy.index.permute(order)
    index = IndexMap.identity(stored.shape).permute(inverse_order(order))
    new = replace(copy, tensor=tensor, index=index, overlaps=True)
    return new, Move(Placement(copy.tensor, stored.reshape([size])), tensor)


def _on_io_tiles(beside: Tensor, size: int, name: str, settings: Settings) -> Tensor:
    shard = min(size, round_up(ceil_div(size, settings.io_tiles), ALIGNMENT_BYTES // beside.dtype.itemsize))
    tiles = settings.target.tiles - settings.io_tiles + np.arange(ceil_div(size, shard))
    category: Category = beside.category if beside.category in ("input", "loaded") else "activation"
    layout = Layout.of((size,), (shard,), tiles[None])
    return Tensor(name, beside.origins, category, layout, beside.dtype, beside.chip)
