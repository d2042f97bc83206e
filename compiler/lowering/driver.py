"""Builds a program from plans."""

from dataclasses import dataclass, replace

from ...tiles.program import HostCopy, Program
from ..graph import Graph, Node
from ..ops import State
from ..planning.plans import Plans
from ..settings import Settings
from .buffers import Buffers
from .steps import lower_op


@dataclass(frozen=True)
class Probe:
    """Reads one of the captured values from the tiles, right after the op that makes it."""

    label: str
    op: str  # its name
    copy: HostCopy


@dataclass(frozen=True)
class Build:
    """A program, and what the runtime needs to load and inspect it."""

    program: Program
    plans: Plans
    weights: tuple[Node, ...]  # for each of the program's weights
    states: dict[str, HostCopy]  # reads each state back
    probes: tuple[Probe, ...]


def lower(graph: Graph, plans: Plans, settings: Settings) -> Build:
    """The program has no addresses yet."""
    buffers, stages = Buffers(), plans.stages
    program = Program(
        settings.target,
        tuple(buffers.host_copy(move) for _, move in plans.weights),
        tuple(map(buffers.host_copy, plans.inputs)),
        tuple(replace(lower_op(buffers, op), stage=own.place.stage) for own in stages for op in own.ops),
        tuple(map(buffers.host_copy, plans.outputs)),
        {},
        settings.rounds_stochastically,
        stage_chips=tuple(stage.place.chip for stage in stages),
        is_pipelined=settings.is_pipelined and len(stages) > 1,
    )

    def read(node: Node) -> HostCopy:
        root, index = node.through_views()
        found = plans.placements[root.place.chip][root].viewed(index)
        return HostCopy(0, node.shape, buffers.region(found.tensor), found.index)

    states = {state.op.name: read(state) for state, _ in graph.updates if isinstance(state.op, State)}
    probes = tuple(
        Probe(node.label, maker.site.name, read(node))
        for node in graph.nodes
        if node.label and (maker := plans.makers.get(node.through_views()[0]))
    )
    return Build(program, plans, tuple(node for node, _ in plans.weights), states, probes)
