"""Overlapped host copies: they land on tiles that compute nothing, and an exchange takes them from there."""

from dataclasses import replace
from math import prod

import numpy as np

from ...tiles.numbers import ceil_div, inverse_order, round_up
from ...tiles.origin import merge_origins
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.steps import ALIGNMENT_BYTES, Category
from ..settings import Settings
from .moves import plan_moves
from .plans import HostMove, Move, MovePlan, Placement, Plans, Site, Tensor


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
        replace(stage, from_io_tiles=op("from", "io_input", n), to_io_tiles=op("to", "io_output", n))
        for n, stage in enumerate(plans.stages)
    )
    inputs = tuple(inward[c][0] if c in inward else c for c in plans.inputs)
    outputs = tuple(outward[c][0] if c in outward else c for c in plans.outputs)
    return replace(plans, stages=stages, inputs=inputs, outputs=outputs)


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
    category: Category = "input" if beside.category == "input" else "activation"
    layout = Layout.of((size,), (shard,), tiles[None])
    return Tensor(name, beside.origins, category, layout, beside.dtype, beside.chip)
