"""The compiler from a captured graph on: partition, passes, plans, steps, addresses, checks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from ..tiles.checks.invariants import check_program
from ..tiles.errors import Error
from ..tiles.program.steps import with_members
from .allocation import allocate
from .digest import model_digest
from .executable import Executable, Output, Split
from .ir.captured import CapturedGraph
from .ir.graph import Graph
from .ir.ops import Constant, State
from .lowering.program import Probe, lower
from .notes import notes_on
from .partition import partition
from .partition.automatic import Counter, split_automatically
from .passes import passes
from .passes.outputs import Outputs
from .planning import listed_plans, plan, require_plans
from .planning.plans import Plans
from .settings import Settings
from .streaming import with_most_resident

# Told the stage, and how much of it is done out of how much.
Progress: TypeAlias = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Compiled:
    executable: Executable
    settings: Settings  # with all that the driver has worked out
    graphs: dict[str, Graph]  # as captured, and after each pass
    probes: tuple[Probe, ...] | None = None  # None for a stored program

    @property
    def is_planned(self) -> bool:
        return self.probes is not None

    def plans_of(self, op: str) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """An op's candidates, and the chosen one."""
        program = self.executable.program
        require_plans(program, op, "Plans are wanted for")
        stored, made = (
            [own.plan for own in with_members(program.ops) if own.name == op],
            [own.summary() for own in self._plans.all_ops() if own.site.name == op],
        )
        if stored != made:
            raise Error(
                f"The program is from a file, and these options give {op} another plan. Use those that it "
                "was compiled with, or compile it again."
            )
        return listed_plans(self._plans, op, self.settings.for_planning(0).target)

    @cached_property
    def _plans(self) -> Plans:
        """Made again, as they are large and seldom wanted."""
        return plan([*self.graphs.values()][-1], self.settings, lambda *_: None)


def from_stored(captured: CapturedGraph, settings: Settings, stored: Executable) -> Compiled:
    """A program that was planned for this graph earlier, with the graphs that led to it."""
    return Compiled(
        stored, *_optimise(captured, replace(settings, resident_bytes=stored.resident_bytes), stored.split)
    )


def compile_graph(
    captured: CapturedGraph, settings: Settings, count: Counter, progress: Progress
) -> Compiled:
    """Always gives a program, whether it fits the tiles or not. `count` prices one."""

    def build(split: Split | None) -> Compiled:
        def streaming(resident_bytes: int | None) -> tuple[Compiled, int]:
            built = _build(captured, replace(settings, resident_bytes=resident_bytes), progress, split)
            return built, int(count(built.executable.program).peak_bytes.max())

        if settings.streams_weights:
            return with_most_resident(
                streaming, _weight_bytes_per_chip(captured, settings, split), settings.target
            )
        return _build(captured, settings, progress, split)

    if settings.chips:
        built = split_automatically(
            captured, settings, build, lambda own: own.executable.program, count, progress
        )
    else:
        built = build(None)
    for name, forced in settings.forced_plans.items():
        require_plans(built.executable.program, name, f"{forced.source} forces a plan on")
    check_program(built.executable.program)
    return built


def _weight_bytes_per_chip(captured: CapturedGraph, given: Settings, split: Split | None) -> int:
    graph, settings = partition(captured, given, split)
    chips = settings.shards * (1 + max((node.place.chip for node in graph.nodes), default=0))
    return (
        sum(given.stored_bytes(node) for node in graph.nodes if isinstance(node.op, Constant | State))
        // chips
    )


def _optimise(
    captured: CapturedGraph, settings: Settings, split: Split | None
) -> tuple[Settings, dict[str, Graph]]:
    graph, settings = partition(captured, settings, split)
    graphs = {"capture": graph}
    for name, run_pass in (Outputs(captured, settings).passes() | passes(settings)).items():
        graphs[name] = graph = run_pass(graph)
    return settings, graphs


def _build(captured: CapturedGraph, given: Settings, progress: Progress, split: Split | None) -> Compiled:
    settings, graphs = _optimise(captured, given, split)
    graph, outputs = [*graphs.values()][-1], Outputs(captured, settings)
    plans = plan(graph, settings, lambda done, total: progress("Planning", done, total))
    program, states, probes = lower(graph, plans, settings, outputs.periods)
    progress("Allocating", 0, 1)
    program = allocate(program)

    weights = [node.op for node, _ in plans.weights if isinstance(node.op, Constant | State)]
    executable = Executable(
        program,
        outputs=tuple(map(Output, (node.shape for node in graph.outputs), outputs.periods)),
        result_types=outputs.result_types,
        changed_inputs=captured.changed_inputs,
        anchors=tuple(settings.anchors),
        state_names=tuple(op.name if isinstance(op, State) else None for op in weights),
        states=states,
        totals=outputs.totals(graph),
        printers=captured.printers,
        model_name=captured.name,
        samples=max(captured.samples, 1) * program.micro_batches,
        notes=tuple(notes_on(captured, replace(given, shards=settings.shards), graph, plans, program)),
        model_digest=model_digest(captured, given),
        split=split,
        input_groups=settings.batching.input_groups,
        recipes=tuple(op.recipe for op in weights),
        training=settings.training,
        resident_bytes=settings.resident_bytes,
    )
    return Compiled(executable, settings, graphs, probes)
