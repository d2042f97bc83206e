"""Compiles a model for one call's arguments, and prices the result."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..compiler.frontend.capture import Captured, capture
from ..compiler.frontend.frames import callers_stack_level
from ..compiler.frontend.stored import as_module
from ..compiler.graph import Graph
from ..compiler.lowering.driver import Build
from ..compiler.pipeline import Progress, build, optimise
from ..compiler.settings import Settings
from ..reports.collect import collect
from ..reports.profile import Profile
from ..reports.summary import out_of_memory_text
from ..simulator.audit import audit
from ..simulator.trace import trace
from ..tiles.errors import Error, OutOfMemoryError
from ..tiles.program import Program
from .arguments import Arguments


@dataclass(frozen=True, eq=False)
class Compilation:
    captured: Captured
    graphs: dict[str, Graph]  # after each pass
    build: Build
    profile: Profile

    def require_fit(self) -> None:
        if not self.profile.fits:
            raise OutOfMemoryError(out_of_memory_text(self.profile.to_dict()), self.profile)


def no_progress(stage: str, done: int, total: int) -> None:
    """Compiles are silent, except on the command line."""


def checked_model(model: Any) -> Callable[..., Any]:
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        raise Error("TorchScript is not supported. Pass the eager module that it was made from.")
    if isinstance(model, type):
        raise TypeError(f"{model.__name__} is a class. Pass an instance of it, as in {model.__name__}().")
    if isinstance(model, torch.export.ExportedProgram):
        return as_module(model)
    if not callable(model):
        raise TypeError(f"Expected a torch.nn.Module or a function as the model, not {type(model).__name__}.")
    return model  # type: ignore[no-any-return]


def compile_call(
    model: Callable[..., Any], arguments: Arguments, settings: Settings, progress: Progress
) -> Compilation:
    progress("Capturing", 0, 1)
    captured = capture(model, arguments.skeleton, arguments.tensors)
    graphs = optimise(captured.graph)
    built = build([*graphs.values()][-1], settings, progress)
    progress("Counting", 0, 1)
    notes = [*_type_notes(captured), *_memory_notes(built.program)]
    profile = collect(trace(built.program), arguments.samples, notes)
    if profile.fits and os.environ.get("TILESIM_CHECK") == "1":
        audit(built.program)
    for note in notes:
        warnings.warn(note, stacklevel=callers_stack_level())
    return Compilation(captured, graphs, built, profile)


def _type_notes(captured: Captured) -> list[str]:
    names = " and ".join(str(dtype).removeprefix("torch.") for dtype in captured.approximated)
    return [f"The tiles have no {names} arithmetic, and compute it in float32."] if names else []


def _memory_notes(program: Program) -> list[str]:
    over = [
        op
        for op in program.ops
        if "predicted" in op.plan and op.plan["predicted"]["temp_bytes"] > op.plan["temp_limit_bytes"]
    ]
    if not over:
        return []
    others = f" and {len(over) - 1} more ops" if len(over) > 1 else ""
    return [
        f"No plan for {over[0].name}{others} meets the memory proportion. The plan with least memory is used."
    ]
