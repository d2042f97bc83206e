"""Compiles a model for one call's arguments, and prices the result."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ..compiler.digest import is_of_other_release, model_digest
from ..compiler.driver import Compiled, Progress, compile_graph, from_stored
from ..compiler.executable import Executable
from ..compiler.frontend import (
    NO_LINE,
    CapturedModel,
    RowKernel,
    as_module,
    callers_stack_level,
    current_line,
    evaluate,
    is_from_forward,
    model_lock,
)
from ..compiler.ir.graph import Graph
from ..compiler.ir.ops import Constant, State
from ..compiler.ir.printing import graph_text
from ..compiler.ir.recipe import is_zeros
from ..compiler.lowering.program import Probe
from ..compiler.partition import partition
from ..compiler.request import CompileRequest
from ..compiler.settings import Settings
from ..reports.plans import PlanList
from ..reports.text import Data
from ..tiles.errors import Error, UnsupportedOpError
from ..tiles.support.files import write_bytes
from ..tiles.support.garbage import without_collections
from ..tiles.support.locks import holding_off_forks
from .advice.remedies import remedies
from .advice.trials import advise
from .compiled import CompiledCall, count, new_tracer, priced
from .saving.cache import cache_entry, cached
from .saving.file import Saved, to_bytes
from .saving.recipes import names_in


@dataclass(frozen=True, eq=False, kw_only=True)
class CompiledFromModel(CompiledCall):
    settings: Settings
    captured: CapturedModel
    graphs: dict[str, Graph]  # after each pass
    probes: tuple[Probe, ...]  # none, if the program came from a file
    plans_of: Callable[[str], tuple[list[Data], Data]]

    def plans(self, op: str) -> PlanList:
        with without_collections(), holding_off_forks():
            listed, chosen = self.plans_of(op)
        return PlanList(listed, op, chosen, self.settings.target.tile_bytes)

    def graph_text(self, after: str | None) -> str:
        if after is not None and after not in self.graphs:
            raise Error(f"There is no pass {after!r}. They are, in order: {', '.join(self.graphs)}.")
        return graph_text(self.graphs[after or [*self.graphs][-1]])

    def host_function(self, number: int) -> Callable[..., Sequence[torch.Tensor]]:
        return self.captured.host_functions[number]

    def kernel(self, name: str) -> RowKernel:
        return self.captured.kernels[name]

    def is_zeros(self, key: int) -> bool:
        return self.executable.recipes is not None and is_zeros(self.executable.recipes[key])

    def weight(self, key: int, states: Mapping[str, torch.Tensor]) -> torch.Tensor:
        assert self.executable.recipes is not None
        if (name := self.executable.state_names[key]) and name in states:
            return states[name]
        tensors = {**self.captured.model_tensors, **{name: x.detach for name, x in states.items()}}
        with model_lock:
            return evaluate(self.executable.recipes[key], tensors)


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


@without_collections()
@holding_off_forks()  # in Python 3.11, a cached property holds a lock that its whole class shares
def compile_call(
    request: CompileRequest, progress: Progress = no_progress, given: Executable | None = None
) -> CompiledFromModel:
    """`given` is a program from a file, to use in place of planning one."""
    settings, arguments, tracer = request.settings, request.arguments, new_tracer()
    try:
        progress("Capturing", 0, 1)
        captured = request.capture()
        compiled = _stored(captured, settings, given)
        if not (compiled or given):
            compiled = compile_graph(captured, settings, partial(count, tracer=tracer), progress)
    except UnsupportedOpError as error:
        if current_line() == NO_LINE or is_from_forward(error):
            raise
        raise UnsupportedOpError(
            f"{error.message} The model was called at {current_line()}.", error.ops
        ) from None
    if compiled is None:
        assert given
        return _in_place_of(given, request)
    executable = compiled.executable
    if compiled.is_planned and (entry := cache_entry(captured, settings)):
        write_bytes(entry, to_bytes(Saved(executable, arguments, captured.result, None, "", None)))

    progress("Counting", 0, 1)
    blank = replace(request, arguments=arguments.map(torch.empty_like), captured=captured)
    # The changes that advice tries are those of a plain call.
    adviser = None if settings.generation else partial(advise, blank, replanned)
    ignored, hints = settings.ignored_with(executable.program.chips), partial(remedies, captured, settings)
    times, profile = priced(executable, arguments, ignored, adviser, hints, settings.generation, tracer)
    if settings.report_folder:
        profile.save(settings.report_folder)
    for note in executable.notes:
        warnings.warn(note, stacklevel=callers_stack_level())
    return CompiledFromModel(
        executable,
        arguments.map(lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")),
        captured.result,
        times,
        profile,
        settings=settings,
        captured=captured,
        graphs=compiled.graphs,
        probes=compiled.probes or (),
        plans_of=compiled.plans_of,
    )


def _stored(captured: CapturedModel, settings: Settings, given: Executable | None) -> Compiled | None:
    """The given program or else the cache's, if it can be used as it is."""
    stored = given or cached(cache_entry(captured, settings))
    if stored is None or (given and not _is_of(given, captured, settings)):
        return None
    compiled = from_stored(captured, settings, stored)
    return compiled if _has_known_recipes(compiled) else None


def _is_of(stored: Executable, captured: CapturedModel, settings: Settings) -> bool:
    ours, theirs = (
        text.rpartition(":")[2] for text in (model_digest(captured, settings), stored.model_digest)
    )
    if (ours, settings.batching) != (theirs, stored.batching):
        return False
    return (
        bool(stored.split)
        or partition(captured, settings, None)[1].is_pipelined == stored.program.is_pipelined
    )


def _has_known_recipes(compiled: Compiled) -> bool:
    """A file may name only the ops and tensors that the model's own graph does."""
    ops = [node.op for graph in compiled.graphs.values() for node in graph.all_nodes()]
    known = names_in({op.recipe for op in ops if isinstance(op, Constant | State)})
    return (recipes := compiled.executable.recipes) is not None and names_in(recipes) <= known


def _in_place_of(stored: Executable, request: CompileRequest) -> CompiledFromModel:
    """Another release may have given this model another graph. If so, it is planned again for that chip."""
    if is_of_other_release(stored.model_digest) and stored.batching == request.settings.batching:
        chips = stored.program.chips if stored.split else request.settings.chips
        compiled = compile_call(request.with_settings(target=stored.program.target, chips=chips))
        if _outline(compiled.executable) == _outline(stored):
            warnings.warn(
                "The executable is from another release of tilesim, whose graph of this model differs. The "
                "model is compiled again. Save it again to skip that.",
                stacklevel=callers_stack_level(),
            )
            return compiled
    raise Error("The executable was compiled from another model, or with other options. Compile it again.")


def _outline(executable: Executable) -> tuple[Any, ...]:
    """What no correction of the compiler changes."""
    return executable.outputs, sum(op.macs for op in executable.program.ops)


def replanned(request: CompileRequest) -> tuple[CapturedModel, dict[str, Any]]:
    """The figures of a compile that writes no file and gives no warning."""
    with model_lock, warnings.catch_warnings(action="ignore"):  # the filters are shared by all threads
        compiled = compile_call(request.with_settings(report_folder=None, cache_folder=None))
    return compiled.captured, compiled.profile.to_dict()
