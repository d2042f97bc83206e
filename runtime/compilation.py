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
from ..compiler.frontend.frames import callers_stack_level
from ..compiler.frontend.module_state import model_lock, name_of
from ..compiler.frontend.recipes import evaluate
from ..compiler.frontend.stored import as_module
from ..compiler.graph import Graph, Node
from ..compiler.lowering.driver import Probe
from ..compiler.ops import Constant, State
from ..compiler.pipeline import Progress
from ..compiler.printing import graph_text
from ..compiler.recipe import ModelTensor
from ..tiles.errors import Error
from ..tiles.files import write_bytes
from ..tiles.locks import holding_off_forks
from .advice.remedies import remedies
from .advice.trials import advise
from .building import Draft
from .executable import Executable
from .options.config import Config
from .runnable import Runnable, priced
from .saving.codec import Encoder
from .saving.digest import compiler_digest, digest, graph_digest, is_of_other_revision
from .saving.file import Saved, from_bytes, reading, to_bytes
from .setup import Setup
from .stages.automatic import split_as, split_automatically
from .stages.placing import places_of_blocks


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
        with model_lock:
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


@holding_off_forks()  # in Python 3.11, a cached property holds a lock that its whole class shares
def compile_call(
    model: Callable[..., Any],
    arguments: Arguments,
    config: Config,
    progress: Progress = no_progress,
    given: Executable | None = None,
    captured: Captured | None = None,
) -> Compilation:
    """`given` is a program to use in place of planning one. It must be of this very graph.

    `captured` is from an earlier compile of the same call, with as many micro-batches.
    """
    progress("Capturing", 0, 1)
    captured, name = (
        captured or capture(model, arguments.micro_batch(0, config.micro_batches)),
        name_of(model),
    )
    if unknown := [buffer for buffer in config.updatable_buffers if buffer not in captured.buffer_names]:
        raise Error(f"updatableNamedBuffers names {unknown[0]!r}, but the model has no such buffer.")
    if config.broadcasts_buffers and config.replicas > 1 and captured.graph.updates:
        raise Error(
            "PopTorch does not support broadcasting buffers, and nor does tilesim. The model changes a "
            "buffer, of which each replica has its own. Use broadcastBuffers(False)."
        )
    places = places_of_blocks(captured.graph, {} if config.chips else captured.blocks, config.strategy)
    draft = Draft(captured, config, places, progress)

    entry = _cache_entry(name, draft, arguments.samples)
    executable, probes = given or _cached(entry), tuple[Probe, ...]()
    if executable is None:
        draft = split_automatically(draft, progress) if config.chips else draft
        executable, probes = draft.executable(name, arguments.samples), draft.built.probes
        if entry:
            write_bytes(entry, to_bytes(Saved(executable, arguments, captured.result, None, "", None)))
    else:
        draft = split_as(draft, executable.split, progress) if executable.split else draft
        if not _is_of(executable, draft):
            return _in_place_of(
                executable, partial(compile_call, model, arguments, captured=captured), config
            )

    progress("Counting", 0, 1)
    called = arguments.map(lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta"))
    adviser = partial(advise, Setup(model, arguments.map(torch.empty_like), config, captured), replanned)
    ignored = config.ignored_with(executable.program.chips)
    times, profile = priced(executable, arguments, ignored, adviser, partial(remedies, captured, config))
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
        graphs=draft.graphs,
        probes=probes,
    )


def _is_of(executable: Executable, draft: Draft) -> bool:
    ours = graph_digest(draft.graph), draft.config.batching, draft.settings.is_pipelined
    saved = executable.graph_digest.rpartition(":")[2]
    return ours == (saved, executable.batching, executable.program.is_pipelined)


def _in_place_of(
    stored: Executable, compile_for: Callable[[Config], Compilation], config: Config
) -> Compilation:
    """Another release may have given this model another graph. If so, it is planned again for that chip."""
    if is_of_other_revision(stored.graph_digest) and stored.batching == config.batching:
        settings = replace(config.settings, target=stored.program.target)
        chips = stored.program.chips if stored.split else config.chips
        compilation = compile_for(replace(config, settings=settings, chips=chips))
        if _outline(compilation.executable) == _outline(stored):
            warnings.warn(
                "The executable is from another release of tilesim, whose graph of this model differs. The "
                "model is compiled again. Save it again to skip that.",
                stacklevel=callers_stack_level(),
            )
            return compilation
    raise Error("The executable was compiled from another model, or with other options. Compile it again.")


def _outline(executable: Executable) -> tuple[Any, ...]:
    """What no correction of the compiler changes."""
    return executable.outputs, sum(op.macs for op in executable.program.ops)


def replanned(setup: Setup) -> tuple[Captured, dict[str, Any]]:
    """The figures of a compile that writes no file and gives no warning."""
    config = replace(setup.config, report_folder=None, cache_folder=None)
    with model_lock, warnings.catch_warnings(action="ignore"):  # the filters are shared by all threads
        compilation = compile_call(setup.model, setup.arguments, config, captured=setup.graph())
    return compilation.captured, compilation.profile.to_dict()


def _cache_entry(model_name: str, draft: Draft, samples: int) -> Path | None:
    config, captured, graph = draft.config, draft.captured, draft.graph
    if config.cache_folder is None:
        return None
    key = digest(
        compiler_digest(),
        model_name,
        graph_digest(graph),
        [node.origins for node in graph.all_nodes()],
        {**vars(draft.settings), "disallowed_ops": None, "target": Encoder().encode(draft.settings.target)},
        (config.iterations, config.is_synthetic, tuple(config.anchors), draft.outputs.periods, samples),
        (config.replicas, config.chips, config.fixes_proportion, config.overlaps_all, repr(config.strategy)),
        (captured.result_types, captured.changed_inputs, captured.approximated, draft.printers),
        (captured.overlaps, bool(captured.blocks), config.input_groups),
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
