"""A compiled call: an executable with its weights and its profile, from a model or from a file."""

import abc
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

from ..compiler.executable import Executable
from ..compiler.frontend import Arguments, RowKernel, TreeSpec, type_name
from ..compiler.ir.training import Training
from ..compiler.partition.cuts import Counts
from ..compiler.settings import Generation
from ..reports.collect import collect
from ..reports.profile import Adviser, Profile, Remedies
from ..reports.summary import out_of_memory_text
from ..simulator.audit import audit
from ..simulator.counting.system import CallTimes
from ..simulator.counting.trace import Trace, trace
from ..tiles.errors import OutOfMemoryError
from ..tiles.program.program import Program


@dataclass(frozen=True, eq=False)
class CompiledCall(abc.ABC):
    executable: Executable
    arguments: Arguments  # of the call that it serves, without values
    result: TreeSpec
    times: CallTimes
    profile: Profile

    @abc.abstractmethod
    def weight(self, key: int, states: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """The present value of one of the program's weights. `states` take the place of the model's own."""

    @abc.abstractmethod
    def graph_text(self, after: str | None) -> str: ...

    @abc.abstractmethod
    def kernel(self, name: str) -> RowKernel:
        """Of one of the user's own vertices."""

    def is_zeros(self, key: int) -> bool:
        """Whether that is known of a weight without its value."""
        return False

    def host_function(self, number: int) -> Callable[..., Sequence[torch.Tensor]]:
        printer = self.executable.printers[number]
        assert printer is not None
        return printer

    def require_fit(self) -> None:
        if not self.profile.fits:
            raise OutOfMemoryError(out_of_memory_text(self.profile.to_dict()), self.profile)


def new_tracer() -> Callable[[Program], Trace]:
    """For one compile, whose search for a split has mostly traced the chosen program last."""
    return lru_cache(maxsize=1)(trace)


def count(program: Program, tracer: Callable[[Program], Trace] = trace) -> Counts:
    traced = tracer(program)
    cycles = {
        op: sum(step.cycles + step.host for step in traced.steps[op]) // stage.period
        for stage in program.stages
        for op in (*stage.links, *stage.ops)
    }
    return Counts(cycles, traced.peak_bytes(), traced.overhead_bytes)


def priced(
    executable: Executable,
    arguments: Arguments | None,
    ignored_options: Sequence[str] = (),
    adviser: Adviser | None = None,
    remedies: Remedies | None = None,
    generation: Generation | None = None,
    tracer: Callable[[Program], Trace] = trace,
) -> tuple[CallTimes, Profile]:
    traced = tracer(executable.program)
    traced = traced.with_runs(generation.runs) if generation else traced
    inputs = [
        {"name": name, "shape": list(x.shape), "dtype": type_name(x.dtype)}
        for name, x in (arguments.tensors.items() if arguments else ())
    ]
    model = {"name": executable.model_name, "inputs": inputs}
    split = executable.split.lines if executable.split else ()
    notes = (*executable.notes, *(generation.notes if generation else ()))
    training = _training_setup(executable.training) if executable.training else None
    samples, asked = (generation.batch, vars(generation)) if generation else (executable.samples, None)
    profile = collect(
        traced,
        model=model,
        samples=samples,
        notes=notes,
        ignored_options=ignored_options,
        split=split,
        adviser=adviser,
        remedies=remedies,
        training=training,
        generation=asked,
    )
    if profile.fits and os.environ.get("TILESIM_CHECK") == "1":
        audit(executable.program)
    return traced.times, profile


def _training_setup(training: Training) -> dict[str, Any]:
    rule, groups = training.optimizer.rule, training.optimizer.groups
    has_momentum = rule == "sgd" and any(group.has_momentum for group in groups)
    is_adamw = rule == "adam" and all(group.decouples_decay for group in groups)
    return {
        "optimizer": "momentum" if has_momentum else "adamw" if is_adamw else rule,
        "accumulation": training.accumulation,
        "recomputation": training.recomputation,
    }
