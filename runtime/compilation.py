"""Compiles a model for one call's arguments, and prices the result."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from ..compiler.frontend.arguments import Arguments
from ..compiler.frontend.capture import Captured, capture
from ..compiler.frontend.dtypes import type_name
from ..compiler.frontend.frames import NO_LINE, callers_stack_level, current_line
from ..compiler.frontend.module_state import name_of, owner_of
from ..compiler.frontend.stored import as_module
from ..compiler.graph import Graph, Node
from ..compiler.lowering.driver import Probe
from ..compiler.ops import Constant, Elementwise, State
from ..compiler.pipeline import Progress, build, optimise
from ..compiler.printing import graph_text
from ..compiler.recipe import ModelTensor
from ..tiles.errors import Error, UnsupportedOpError
from ..tiles.files import write_bytes
from ..tiles.origin import Origin
from ..tiles.program import Program, with_members
from .advice import advise
from .executable import Executable, Output
from .options.config import Config
from .outputs import Returned, returned
from .printer import Printer
from .runnable import Runnable, priced
from .saving.codec import Encoder
from .saving.digest import compiler_digest, digest, graph_digest
from .saving.file import Saved, from_bytes, reading, to_bytes
from .setup import Setup
from .weights import evaluate


@dataclass(frozen=True, eq=False, kw_only=True)
class Compilation(Runnable):
    """A runnable that still has its model."""

    config: Config
    captured: Captured
    graphs: dict[str, Graph]  # after each pass
    probes: tuple[Probe, ...]  # none, if the program came from a file

    def graph_text(self, after: str | None) -> str:
        if after is not None and after not in self.graphs:
            raise Error(f"There is no pass {after!r}. They are, in order: {', '.join(self.graphs)}.")
        return graph_text(self.graphs[after or [*self.graphs][-1]])

    def host_function(self, number: int) -> Callable[..., Sequence[torch.Tensor]]:
        return self.captured.host_functions[number]

    @cached_property
    def _final_nodes(self) -> list[Node]:
        return list([*self.graphs.values()][-1].all_nodes())

    def weight(self, key: int, states: Mapping[str, torch.Tensor]) -> torch.Tensor:
        op = self._final_nodes[self.executable.weight_nodes[key]].op
        assert isinstance(op, Constant | State)
        tensors = {**self.captured.model_tensors, **{name: x.detach for name, x in states.items()}}
        return evaluate(op.recipe if isinstance(op, Constant) else ModelTensor(op.name), tensors)


def no_progress(stage: str, done: int, total: int) -> None:
    """Compiles are silent, except on the command line."""


def checked_model(model: Any) -> Callable[..., Any]:
    if isinstance(model, type):
        raise TypeError(f"{model.__name__} is a class. Pass an instance of it, as in {model.__name__}().")
    if isinstance(model, torch.export.ExportedProgram):
        return as_module(model)
    if not callable(model):
        raise TypeError(f"Expected a torch.nn.Module or a function as the model, not {type(model).__name__}.")
    return model  # type: ignore[no-any-return]


def compile_call(
    model: Callable[..., Any],
    arguments: Arguments,
    config: Config,
    progress: Progress = no_progress,
    given: Executable | None = None,
    captured: Captured | None = None,
) -> Compilation:
    """`given` is a program to use in place of planning one. It must be of this very graph.

    `captured` is from an earlier compile of the same call, with the same device iterations.
    """
    progress("Capturing", 0, 1)
    captured, outputs, graphs = _optimised(model, arguments, config, captured)
    graph = [*graphs.values()][-1]
    if given is not None and (given.graph_digest, given.program.iterations) != (
        graph_digest(graph),
        config.iterations,
    ):
        raise Error(
            "The executable was compiled from another model, or with other options. Compile it again."
        )

    name = name_of(model)
    entry = _cache_entry(name, graph, captured, outputs, arguments, config)
    executable, probes = given or _cached(entry), tuple[Probe, ...]()
    if executable is None:
        executable, probes = _built(name, graph, captured, outputs, arguments, config, progress)
        if entry:
            write_bytes(entry, to_bytes(Saved(executable, arguments, captured.result, None, "", None)))

    progress("Counting", 0, 1)
    called = arguments.map(lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta"))
    adviser = partial(advise, Setup(model, arguments.map(torch.empty_like), config, captured), replanned)
    times, profile = priced(executable, arguments, config.ignored, adviser)
    if config.report_folder:
        profile.save(config.report_folder)
    for note in executable.notes:
        warnings.warn(note, stacklevel=callers_stack_level())
    return Compilation(
        executable,
        called,
        captured.result,
        times,
        profile,
        config=config,
        captured=captured,
        graphs=graphs,
        probes=probes,
    )


def replanned(setup: Setup) -> tuple[Captured, dict[str, Any]]:
    """The figures of a compile that writes no file and gives no warning."""
    config = replace(setup.config, report_folder=None, cache_folder=None)
    with warnings.catch_warnings(action="ignore"):
        compilation = compile_call(setup.model, setup.arguments, config, captured=setup.captured)
    return compilation.captured, compilation.profile.to_dict()


def _optimised(
    model: Callable[..., Any], arguments: Arguments, config: Config, captured: Captured | None
) -> tuple[Captured, Returned, dict[str, Graph]]:
    buffers = dict(owner_of(model).named_buffers(remove_duplicate=False))
    if unknown := [name for name in config.updatable_buffers if name not in buffers]:
        raise Error(f"updatableNamedBuffers names {unknown[0]!r}, but the model has no such buffer.")
    captured = captured or capture(model, arguments.micro_batch(0, config.iterations))
    outputs = returned(captured, config)
    try:
        return captured, outputs, optimise(outputs.graph, config.settings)
    except UnsupportedOpError as error:
        called = "" if current_line() == NO_LINE else f" The model was called at {current_line()}."
        raise UnsupportedOpError(error.message + called, error.ops) from None


def _built(
    model_name: str,
    graph: Graph,
    captured: Captured,
    outputs: Returned,
    arguments: Arguments,
    config: Config,
    progress: Progress,
) -> tuple[Executable, tuple[Probe, ...]]:
    built = build(graph, config.settings, progress)
    program = replace(
        built.program,
        outputs=tuple(replace(copy, period=outputs.periods[copy.key]) for copy in built.program.outputs),
        iterations=config.iterations,
        times_host_copies=not config.is_synthetic,
    )
    numbers = {node: number for number, node in enumerate(graph.all_nodes())}
    executable = Executable(
        program,
        outputs=tuple(
            Output(node.shape, period) for node, period in zip(graph.outputs, outputs.periods, strict=True)
        ),
        result_types=tuple(type_name(dtype) for dtype in captured.result_types),
        changed_inputs=captured.changed_inputs,
        anchors=tuple(config.anchors),
        weight_nodes=tuple(numbers[node] for node in built.weights),
        state_names=tuple(node.op.name if isinstance(node.op, State) else None for node in built.weights),
        states=built.states,
        totals=tuple(outputs.totals),
        printers=_printers(captured),
        model_name=model_name,
        samples=max(arguments.samples, config.iterations),
        notes=(*_type_notes(captured), *_mode_notes(graph), *_plan_notes(program)),
        graph_digest=graph_digest(graph),
    )
    return executable, built.probes


def _cache_entry(
    model_name: str, graph: Graph, captured: Captured, outputs: Returned, arguments: Arguments, config: Config
) -> Path | None:
    if config.cache_folder is None:
        return None
    settings, target = config.settings, config.settings.target
    key = digest(
        compiler_digest(),
        model_name,
        graph_digest(graph),
        [node.origins for node in graph.all_nodes()],
        {**vars(settings), "disallowed_ops": None, "target": Encoder().encode(target)},
        (config.iterations, config.is_synthetic, tuple(config.anchors), outputs.periods, arguments.samples),
        (captured.result_types, captured.changed_inputs, captured.approximated, _printers(captured)),
    )
    return config.cache_folder / f"{key}.tilesim"


def _cached(entry: Path | None) -> Executable | None:
    if entry is None or not os.path.exists(entry):
        return None
    try:
        with reading(entry):
            return from_bytes(entry.read_bytes()).executable
    except Error as error:
        warnings.warn(f"{error} It is compiled again.", stacklevel=callers_stack_level())
        return None


def _printers(captured: Captured) -> tuple[Printer | None, ...]:
    return tuple(function if isinstance(function, Printer) else None for function in captured.host_functions)


def random_origins(graph: Graph) -> list[Origin]:
    return [
        origin
        for node in graph.all_nodes()
        if isinstance(node.op, Elementwise) and any(i.op == "random" for i in node.op.program.instructions)
        for origin in node.origins
    ]


def _mode_notes(graph: Graph) -> list[str]:
    drops = [origin for origin in random_origins(graph) if "dropout" in origin.op][:1]
    return [f"{op} is in training mode, and drops values. model.eval() turns it off." for op in drops]


def _type_notes(captured: Captured) -> list[str]:
    names = " and ".join(type_name(dtype) for dtype in captured.approximated)
    return [f"The tiles have no {names} arithmetic, and compute it in float32."] if names else []


def _plan_notes(program: Program) -> list[str]:
    notes = [
        f"{op.name} runs serially: {op.plan['fallback']}."
        for op in with_members(program.ops)
        if "fallback" in op.plan
    ]
    limited = [op for op in with_members(program.ops) if "temp_limit_bytes" in op.plan]
    if any(op.plan["partials"] == "int32" for op in limited):
        notes.append(
            "Real IPUs have no integer matrix unit. These cycles assume one with "
            f"{program.target.amp_units_int8} units (the target's amp_units_int8)."
        )
    if over := [op for op in limited if op.plan["predicted"]["temp_bytes"] > op.plan["temp_limit_bytes"]]:
        names = over[0].name + (f" and {len(over) - 1} more ops" if len(over) > 1 else "")
        notes.append(f"No plan for {names} meets the memory proportion. The plan with least memory is used.")
    return notes
