"""From a captured model to an executable: stages, passes, plans, and what the user should know of them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from ..compiler.frontend.capture import Captured
from ..compiler.frontend.dtypes import type_name
from ..compiler.frontend.frames import NO_LINE, current_line
from ..compiler.graph import Graph, Node, Place
from ..compiler.lowering.driver import Build
from ..compiler.ops import State
from ..compiler.pipeline import Progress, build, optimise
from ..compiler.settings import Settings
from ..tiles.errors import SettingError, UnsupportedOpError
from ..tiles.limits import require_possible_system
from ..tiles.program import Program
from .executable import Executable, Output, Split
from .notes import notes_on
from .options.config import Config
from .outputs import returned
from .printer import Printer
from .saving.digest import saved_digest
from .stages.placing import placed, stage_count


class Draft:
    """A model with its ops placed and its passes run. It is planned when that is first needed."""

    def __init__(
        self,
        captured: Captured,
        config: Config,
        places: Mapping[Node, Place],
        progress: Progress,
        split: Split | None = None,
    ) -> None:
        self.captured, self.config, self.split, self._progress = captured, config, split, progress
        self.outputs = returned(replace(captured, graph=placed(captured.graph, places)), config)
        self.settings = self._settings(places)
        try:
            self.graphs = optimise(self.outputs.graph, self.settings)
        except UnsupportedOpError as error:
            called = "" if current_line() == NO_LINE else f" The model was called at {current_line()}."
            raise UnsupportedOpError(error.message + called, error.ops) from None

    def _settings(self, places: Mapping[Node, Place]) -> Settings:
        config, stages, overlaps = self.config, stage_count(places), self.captured.overlaps
        chips = config.replicas * (1 + max((place.chip for place in places.values()), default=0))
        require_possible_system(chips, config.settings.target.tiles, config.settings.target.tile_bytes)
        is_pipelined = self.split.is_pipelined if self.split else config.strategy._overlaps_stages
        if is_pipelined and config.iterations < stages:
            raise SettingError(
                "poptorch.Options().deviceIterations must be greater than or equal to the number of pipeline "
                f"stages ({stages}), but it is {config.iterations}. Raise it, or run one stage at a time "
                "with setExecutionStrategy(ShardedExecution())."
            )
        settings = replace(config.settings, is_pipelined=is_pipelined and stages > 1)
        if self.split and self.split.memory_proportion is not None:
            settings = replace(settings, memory_proportion=self.split.memory_proportion, later_proportions=())
        if not settings.io_tiles:
            return settings
        everything = range(len(self.outputs.graph.nodes) + len(self.outputs.periods))
        inputs, outputs = (
            [frozenset(everything)] * 2 if config.overlaps_all else (overlaps.inputs, overlaps.outputs)
        )
        return replace(settings, overlapped_inputs=inputs, overlapped_outputs=outputs)

    @property
    def graph(self) -> Graph:
        return [*self.graphs.values()][-1]

    @cached_property
    def built(self) -> Build:
        return build(self.graph, self.settings, self._progress)

    @cached_property
    def program(self) -> Program:
        program, config, periods = self.built.program, self.config, self.outputs.periods
        stages = (
            replace(stage, outputs=tuple(replace(copy, period=periods[copy.key]) for copy in stage.outputs))
            for stage in program.stages
        )
        return replace(
            program,
            stages=tuple(stages),
            iterations=config.iterations,
            replicas=config.replicas,
            times_host_copies=not config.is_synthetic,
        )

    @property
    def printers(self) -> tuple[Printer | None, ...]:
        return tuple(own if isinstance(own, Printer) else None for own in self.captured.host_functions)

    def executable(self, model_name: str, samples: int) -> Executable:
        graph, captured, weights = self.graph, self.captured, self.built.weights
        numbers = {node: number for number, node in enumerate(graph.all_nodes())}
        ends = zip(graph.outputs, self.outputs.periods, strict=True)
        return Executable(
            self.program,
            outputs=tuple(Output(node.shape, period) for node, period in ends),
            result_types=tuple(type_name(dtype) for dtype in self.outputs.result_types),
            changed_inputs=captured.changed_inputs,
            anchors=tuple(self.config.anchors),
            weight_nodes=tuple(numbers[node] for node in weights),
            state_names=tuple(node.op.name if isinstance(node.op, State) else None for node in weights),
            states=self.built.states,
            totals=tuple(self.outputs.totals),
            printers=self.printers,
            model_name=model_name,
            samples=max(
                samples * self.config.replicas // self.config.batching.groups, self.program.micro_batches
            ),
            notes=tuple(notes_on(captured, self.config, graph, self.built.plans, self.program)),
            graph_digest=saved_digest(graph),
            split=self.split,
            input_groups=self.config.input_groups,
        )
