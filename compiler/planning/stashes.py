"""Plans what waits for a later op: in a stash, or in the off-chip memory."""

from collections.abc import Sequence
from dataclasses import replace

from ...tiles.costs.vertex import vertex_cycles
from ...tiles.program.index_map import IndexMap
from ..ir.graph import Node
from ..ir.ops import Stash, Store, Unstash
from ..ir.value import Value
from .placement import Placer, remote_layout
from .plans import Move, OpPlan, Placement, RemotePlan, StashPlan, Tensor, copier


def plan_stash(placer: Placer, node: Node, op: Stash) -> OpPlan:
    """Its result is no value, but tells the `Unstash` where to look."""
    found = placer.read(Value.of(node.inputs[0]))
    tensor, layout = found.tensor, found.tensor.layout
    if op.is_remote:
        stash = placer.tensor("stash", remote_layout(layout.shape), node.dtype, trips=op.slots)
        move = Move(Placement(tensor, IndexMap.identity(layout.shape)), replace(stash, is_remote=True))
        return RemotePlan(placer.site, (Placement(move.destination, found.index),), 0, (move,), op.slots)
    stash = placer.tensor("stash", layout, node.dtype, trips=op.slots * layout.slot_count)
    results = (Placement(stash, found.index),)
    return StashPlan(placer.site, results, _copy_cycles(placer, tensor), tensor, stash, op.slots, False)


def plan_unstash(placer: Placer, node: Node, _: Unstash) -> OpPlan:
    """The value returns to the layout that it had."""
    (kept,) = node.inputs
    assert isinstance(kept.op, Stash)
    stash, found = placer.placements[kept].tensor, placer.read(Value.of(kept.inputs[0]))
    tensor = placer.tensor("activation", found.tensor.layout, node.dtype)
    results = (Placement(tensor, found.index),)
    if stash.is_remote:
        move = Move(Placement(stash, IndexMap.identity(stash.layout.shape)), tensor)
        return RemotePlan(placer.site, results, 0, (move,), kept.op.slots)
    return StashPlan(placer.site, results, _copy_cycles(placer, tensor), tensor, stash, kept.op.slots, True)


def _copy_cycles(placer: Placer, tensor: Tensor) -> int:
    return tensor.layout.slot_count * int(vertex_cycles(placer.target, copier(tensor)))


def plan_loads(placer: Placer, loads: Sequence[Node]) -> RemotePlan:
    """After their first reader is planned, so that each lands where that wants it."""
    return RemotePlan(placer.site, (), 0, tuple(placer.assign(x, Value.of(x.inputs[0])) for x in loads))


def plan_store(placer: Placer, node: Node, _: Store) -> RemotePlan:
    state, value = node.inputs
    move = placer.assign(state, Value.of(value))
    return RemotePlan(placer.site, (placer.placements[state],), 0, (move,))
