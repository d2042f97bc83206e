"""Compiles a model for one call's arguments, and prices the result."""

import json
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..compiler.frontend.arguments import Arguments
from ..compiler.frontend.capture import Captured, capture
from ..compiler.frontend.frames import NO_LINE, callers_stack_level, current_line
from ..compiler.frontend.module_state import owner_of
from ..compiler.frontend.stored import as_module
from ..compiler.graph import Graph
from ..compiler.lowering.driver import Build
from ..compiler.pipeline import Progress, build, optimise
from ..reports.collect import collect
from ..reports.profile import Profile
from ..reports.summary import out_of_memory_text
from ..simulator.audit import audit
from ..simulator.system import CallTimes
from ..simulator.trace import trace
from ..tiles.errors import Error, OutOfMemoryError, UnsupportedOpError
from ..tiles.program import Program
from ..tiles.text_files import write_text
from .options.config import Config
from .outputs import Returned, returned


@dataclass(frozen=True, eq=False)
class Compilation:
    config: Config
    captured: Captured
    returned: Returned
    graphs: dict[str, Graph]  # after each pass
    build: Build
    times: CallTimes
    profile: Profile

    def require_fit(self) -> None:
        if not self.profile.fits:
            raise OutOfMemoryError(out_of_memory_text(self.profile.to_dict()), self.profile)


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
    model: Callable[..., Any], arguments: Arguments, config: Config, progress: Progress = no_progress
) -> Compilation:
    buffers = dict(owner_of(model).named_buffers(remove_duplicate=False))
    if unknown := [name for name in config.updatable_buffers if name not in buffers]:
        raise Error(f"updatableNamedBuffers names {unknown[0]!r}, but the model has no such buffer.")
    progress("Capturing", 0, 1)
    captured = capture(model, arguments.micro_batch(0, config.iterations))
    outputs = returned(captured, config)
    try:
        graphs = optimise(outputs.graph, config.settings)
    except UnsupportedOpError as error:
        called = "" if current_line() == NO_LINE else f" The model was called at {current_line()}."
        raise UnsupportedOpError(error.message + called) from None
    built = build([*graphs.values()][-1], config.settings, progress)
    program = replace(
        built.program,
        outputs=tuple(replace(copy, period=outputs.periods[copy.key]) for copy in built.program.outputs),
        iterations=config.iterations,
        times_host_copies=not config.is_synthetic,
    )

    progress("Counting", 0, 1)
    notes, traced = [*_type_notes(captured), *_plan_notes(program)], trace(program)
    profile = collect(traced, max(arguments.samples, config.iterations), notes, config.ignored)
    if profile.fits and os.environ.get("TILESIM_CHECK") == "1":
        audit(program)
    if config.report_folder:
        write_text(config.report_folder / "profile.json", json.dumps(profile.to_dict()))
    for note in notes:
        warnings.warn(note, stacklevel=callers_stack_level())
    return Compilation(
        config, captured, outputs, graphs, replace(built, program=program), traced.times, profile
    )


def _type_notes(captured: Captured) -> list[str]:
    names = " and ".join(str(dtype).removeprefix("torch.") for dtype in captured.approximated)
    return [f"The tiles have no {names} arithmetic, and compute it in float32."] if names else []


def _plan_notes(program: Program) -> list[str]:
    notes = [
        f"{op.name} runs serially: {op.plan['fallback']}." for op in program.ops if "fallback" in op.plan
    ]
    limited = [op for whole in program.ops for op in (whole, *whole.members) if "temp_limit_bytes" in op.plan]
    if any(op.plan["partials"] == "int32" for op in limited):
        notes.append(
            "Real IPUs have no integer matrix unit. These cycles assume one with "
            f"{program.target.amp_units_int8} units (the target's amp_units_int8)."
        )
    if over := [op for op in limited if op.plan["predicted"]["temp_bytes"] > op.plan["temp_limit_bytes"]]:
        names = over[0].name + (f" and {len(over) - 1} more ops" if len(over) > 1 else "")
        notes.append(f"No plan for {names} meets the memory proportion. The plan with least memory is used.")
    return notes
