"""Builds the steps of each kind of plan."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

from ...tiles.program.steps import Branch, Collective, HostCall, Op, RemoteCopy, Repeat, Step, VertexSet
from ..planning import plans
from ..planning.plans import ContractionPlan, Kernel, LoopPlan, Move, OpPlan, copier
from ..planning.problem import INPUTS
from .buffers import Buffers, together


def lower_op(buffers: Buffers, plan: OpPlan) -> Op:
    members = {member: lower_op(buffers, member) for member in plan.members}

    def steps_of(ops: Iterable[OpPlan]) -> list[Step]:
        return [step for member in ops for step in members[member].steps]

    macs, runs = sum(member.macs for member in members.values()), 1
    steps: Sequence[Step]
    match plan:
        case plans.MovePlan():
            steps = buffers.exchange(plan.moves)
        case plans.RemotePlan():
            copy = RemoteCopy(tuple(map(buffers.transfer, plan.moves)), plan.overlaps)
            steps = [Repeat(plan.slots, (copy,), rotates=True) if plan.slots > 1 else copy]
        case plans.StashPlan():
            tensor = plan.tensor
            ends = buffers.port(tensor), buffers.port(plan.stash, tensor.layout.slot_count)
            source, result = ends[::-1] if plan.restores else ends
            copying = together([VertexSet(copier(tensor), tensor.layout, (source,), result)])
            steps = [Repeat(plan.slots, tuple(copying), rotates=True)]
        case plans.CollectivePlan():
            part, landing = (buffers.region(own) if own else None for own in (plan.part, plan.landing))
            wholes = tuple(map(buffers.region, plan.wholes))
            steps = [
                *buffers.exchange(plan.moves),
                Collective(plan.kind, plan.among, plan.method, wholes, part, landing),
            ]
        case plans.KernelPlan():
            steps = [step for kernel in plan.kernels for step in _run(buffers, [kernel])]
        case plans.SideBySidePlan():
            steps = [step for kernels in plan.stages for step in _run(buffers, kernels)]
        case plans.LookupPlan():
            once, moving = _once_and_each_trip(plan.moves)
            body = (*buffers.exchange(moving), *buffers.compute([plan.lookup]), *_run(buffers, [plan.add]))
            steps = [*buffers.exchange(once), Repeat(plan.choice.trips, body)]
            steps += [step for kernel in plan.joins for step in _run(buffers, [kernel])]
        case plans.ContractionPlan():
            steps, macs = _side_by_side(buffers, [plan]), plan.macs
        case plans.MultiConvPlan():
            is_serial = plan.back_off is None
            steps = steps_of(plan.members) if is_serial else _side_by_side(buffers, plan.members)
        case plans.LoopPlan():
            slices, stacks = _loop_copies(buffers, plan)
            work, updates = steps_of(plan.members[: plan.body_ops]), steps_of(plan.members[plan.body_ops :])
            each_trip = (*together(slices), *work, *together(stacks), *updates)
            steps, runs = [*buffers.exchange(plan.entry), Repeat(plan.trips, each_trip)], plan.trips
        case plans.BranchPlan():
            then, otherwise = ((*steps_of(ops), *buffers.exchange(moves)) for ops, moves in plan.sides)
            test = Branch(buffers.region(plan.flag.destination), then, otherwise)
            steps = [*buffers.exchange([plan.flag]), test]
            macs = max(sum(members[op].macs for op in ops) for ops, _ in plan.sides)
        case plans.HostPlan():
            sends, receives = (tuple(map(buffers.host_copy, own)) for own in (plan.sends, plan.receives))
            steps = [HostCall(plan.function, sends, receives), *buffers.exchange(plan.moves)]
        case _:
            raise AssertionError(f"no steps for a {type(plan).__name__}")
    site, parts = plan.site, tuple(members.values())
    op = Op(site.name, site.kind, site.origins, tuple(steps), runs * macs, plan.summary(), parts, runs)
    return replace(op, forced_plan=site.forced.text) if site.forced else op


def _run(buffers: Buffers, kernels: Sequence[Kernel | None]) -> list[Step]:
    moves = (move for kernel in kernels if kernel for move in kernel.operands)
    return [*buffers.exchange(moves), *buffers.compute(kernels)]


def _once_and_each_trip(moves: Sequence[Move]) -> tuple[list[Move], list[Move]]:
    return [m for m in moves if m.serial_axis is None], [m for m in moves if m.serial_axis is not None]


def _side_by_side(buffers: Buffers, group: Sequence[ContractionPlan]) -> list[Step]:
    """The steps of contractions on different tiles: one barrier, and one compute step, serves them all."""

    def finish(ready: list[ContractionPlan]) -> list[Step]:
        adds = (step for stage in zip_longest(*(p.adds for p in ready)) for step in _run(buffers, stage))
        return [*adds, *buffers.compute(p.epilogue for p in ready)]

    trips = group[0].chosen.choice.trips
    # A loop over the input channels has its sums only after the last trip.
    late = [plan for plan in group if trips > 1 and plan.chosen.choice.serial_axis == INPUTS]
    kernels = [kernel for plan in group for kernel in (plan.multiply, plan.epilogue) if kernel]
    once, moving = _once_and_each_trip([move for kernel in kernels for move in kernel.operands])
    multiply = buffers.compute(plan.multiply for plan in group)
    body = [*buffers.exchange(moving), *multiply, *finish([plan for plan in group if plan not in late])]
    relayouts = buffers.exchange(move for plan in group for move in plan.relayouts)
    loop = [Repeat(trips, tuple(body))] if trips > 1 else body
    return [*relayouts, *buffers.exchange(once), *loop, *finish(late)]


def _loop_copies(buffers: Buffers, plan: LoopPlan) -> tuple[list[VertexSet], list[VertexSet]]:
    """Each trip copies its slices out of the sequences' slots, and its outputs into those of the stacks."""
    port = buffers.port
    return (
        [VertexSet(copier(t), t.layout, (port(s, t.layout.slot_count),), port(t)) for s, t in plan.slices],
        [VertexSet(copier(t), t.layout, (port(t),), port(s, t.layout.slot_count)) for t, s in plan.stacks],
    )
