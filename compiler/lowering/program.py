"""Builds a program from plans."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...tiles.errors import SettingError
from ...tiles.program.program import Program, ProgramStage
from ...tiles.program.steps import HostCopy, Link
from ..ir.graph import Graph, Node
from ..ir.ops import State
from ..planning.plans import Plans, StagePlan
from ..settings import Settings
from .buffers import Buffers
from .steps import lower_op


@dataclass(frozen=True)
class Probe:
    """Reads one of the captured values from the tiles, right after the op that makes it."""

    label: str
    op: str  # its name
    copy: HostCopy


def lower(
    graph: Graph, plans: Plans, settings: Settings, periods: Sequence[int]
) -> tuple[Program, dict[str, HostCopy], tuple[Probe, ...]]:
    """The program, which has no addresses yet, and the copies that read its states and its values back."""
    buffers, stages = Buffers(), plans.stages
    program = Program(
        settings.target,
        tuple(buffers.host_copy(move) for _, move in plans.weights),
        tuple(_stage(buffers, plans, stage, periods) for stage in stages),
        {},
        settings.rounds_stochastically,
        iterations=settings.batching.iterations,
        replicas=settings.batching.replicas,
        shards=settings.shards,
        joins_stages=True,
        times_host_copies=not settings.is_synthetic,
        is_pipelined=settings.is_pipelined and len(stages) > 1,
    )

    def read(node: Node) -> HostCopy:
        root, index = node.through_views()
        found = plans.placements[root.place.chip][root].viewed(index)
        return HostCopy(
            0,
            node.shape,
            buffers.region(found.tensor),
            found.index,
            shardings=getattr(node.op, "shardings", ()),
        )

    # Accumulators are empty between calls.
    states = {
        x.op.name: read(x)
        for x, _ in graph.updates
        if isinstance(x.op, State) and x.op.category != "accumulator"
    }
    probes = tuple(
        Probe(node.label, maker.site.name, read(node))
        for node in graph.nodes
        if node.label and (maker := plans.makers.get(node.through_views()[0]))
    )
    return program, states, probes


def _stage(buffers: Buffers, plans: Plans, plan: StagePlan, periods: Sequence[int]) -> ProgramStage:
    links, from_io_tiles, work, to_io_tiles = (
        tuple(lower_op(buffers, op) for op in own)
        for own in (plan.links, plan.from_io_tiles, plan.work, plan.to_io_tiles)
    )
    inputs, outputs = (
        tuple(buffers.host_copy(move) for move in own if move.stage == plan.place.stage)
        for own in (plans.inputs, plans.outputs)
    )
    outputs = tuple(replace(copy, period=periods[copy.key]) for copy in outputs)
    if any(copy.period % plan.place.period for copy in outputs):
        raise SettingError(
            f"An updated weight changes once in {plan.place.period} micro-batches. Anchor it with "
            "OutputMode.Final, or with EveryN and a multiple of that."
        )
    typed = tuple(Link(**vars(op)) for op in links)
    return ProgramStage(
        plan.place.stage,
        plan.place.chip,
        typed,
        inputs,
        from_io_tiles,
        work,
        to_io_tiles,
        outputs,
        plan.place.period,
        plan.place.wave,
        plan.place.entry_point,
    )
