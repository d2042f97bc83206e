"""Plans collectives: the layouts in which each tile can talk to its like, and the cheapest ring."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import get_args

import numpy as np

from ...tiles.costs.collective import collective_cost
from ...tiles.numbers import inverse_order
from ...tiles.origin import merge_origins
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.rings import RingMethod
from ..ir.graph import Node
from ..ir.ops import Collective
from ..ir.value import Value
from .moves import price_moves
from .placement import Placer, alias
from .plans import CollectivePlan, Move, OpPlan, Placement, Site, Tensor


def plan_collective(placer: Placer, node: Node, op: Collective) -> CollectivePlan:
    value, members = Value.of(node.inputs[0]), placer.topology.members(op.among)
    part: Tensor | None = None
    if op.kind == "all-reduce":
        result, moves = _in_a_buffer_of_its_own(placer, value, may_stay=op.overwrites is not None)
        whole = result.tensor
    elif op.kind == "all-gather":
        found, moves = _in_a_buffer_of_its_own(placer, value, may_stay=True)
        part, whole = (
            found.tensor,
            placer.tensor("activation", found.tensor.layout.stacked(members), node.dtype),
        )
        result = Placement(whole, found.index.stacked(members, prod(part.layout.shape)))
    else:
        order = [axis - 1 for axis in placer.source_order(value) if axis]
        value = value.permute((0, *(axis + 1 for axis in order)))
        part = placer.tensor("activation", placer.even_layout(value.shape[1:], node.dtype), node.dtype)
        whole = placer.tensor("temporary", part.layout.stacked(members), node.dtype, "whole")
        result = Placement(part, IndexMap.identity(part.layout.shape).permute(inverse_order(order)))
        moves = (Move(placer.read(value), whole),)
    site = placer.site
    return _priced(
        placer,
        CollectivePlan(
            site, (result,), 0, op.kind, op.among, "one-way ring", members, moves, (whole,), part, None
        ),
    )


def _in_a_buffer_of_its_own(
    placer: Placer, value: Value, may_stay: bool
) -> tuple[Placement, tuple[Move, ...]]:
    """Which holds each element once, and nothing else."""
    found = placer.read(value)
    tensor, owner = found.tensor, found.tensor.owner
    is_plain = tensor.layout.key == owner.layout.key and owner.trips <= owner.layout.slot_count
    if inverse := found.index.inverse(tensor.layout.shape):
        if may_stay and is_plain:
            return Placement(alias(tensor, tensor.layout, value.dtype), found.index), ()
        copy = placer.tensor("activation", tensor.layout, value.dtype)
        return Placement(copy, found.index), (Move(found.viewed(inverse), copy),)
    result = placer.even_result(value.shape, value.dtype)
    return result, (Move(placer.read(value.reshape((prod(value.shape),))), result.tensor),)


def _priced(placer: Placer, plan: CollectivePlan) -> CollectivePlan:
    """With the cheapest method, and the room that it needs."""
    elements, dtype = np.zeros(placer.target.tiles, np.int64), plan.wholes[0].dtype
    for whole in plan.wholes:
        elements[np.unique(whole.layout.tiles)] += whole.layout.chunk * whole.layout.slot_count
    costs = {
        method: collective_cost(placer.topology, plan.among, placer.chip, plan.kind, method, dtype, elements)
        for method in get_args(RingMethod)
    }
    method = min(costs, key=lambda method: costs[method].cycles)
    size, tiles = costs[method].landing, np.flatnonzero(elements)
    layout = Layout.of((size * len(tiles),), (size,), tiles[None])
    landing = placer.at(plan.site).tensor("temporary", layout, dtype, "landing") if size else None
    cycles = price_moves(placer.target, plan.moves) + costs[method].cycles
    return replace(plan, cycles=cycles, method=method, landing=landing)


def joined_all_reduces(placer: Placer, work: Sequence[OpPlan]) -> Iterator[tuple[OpPlan, Sequence[OpPlan]]]:
    """Independent neighbours go round the ring together. Gives each op, with those that it stands for."""
    run, held = list[CollectivePlan](), set[Tensor]()

    def joined() -> Iterator[tuple[OpPlan, Sequence[OpPlan]]]:
        if len(run) > 1:
            origins = merge_origins(*(own.site.origins for own in run))
            site = Site(f"{run[0].site.name} and {len(run) - 1} more", "collective", origins)
            moves, wholes = (move for own in run for move in own.moves), (own.wholes[0] for own in run)
            yield (
                _priced(placer, replace(run[0], site=site, moves=tuple(moves), wholes=tuple(wholes))),
                run[:],
            )
        elif run:
            yield run[0], run[:]
        run.clear()
        held.clear()

    for op in work:
        if not isinstance(op, CollectivePlan) or op.kind != "all-reduce":
            yield from joined()
            yield op, [op]
            continue
        read = {op.wholes[0].owner, *(move.source.tensor.owner for move in op.moves)}
        if run and (read & held or (op.among, op.wholes[0].dtype) != (run[0].among, run[0].wholes[0].dtype)):
            yield from joined()
        run.append(op)
        held.add(op.wholes[0].owner)
    yield from joined()
