"""The work of `run`, `estimate` and `compile` on one call, and what they print of it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...compiler.driver import Progress
from ...compiler.frontend import Arguments, owner_of
from ...compiler.request import CompileRequest
from ...reports.profile import Profile
from ...reports.text import printable
from ...simulator.execution import RngState
from ...tiles.errors import Error
from ...tiles.support.files import write_bytes
from ..compilation import CompiledFromModel, compile_call
from ..execution.device import Device, States, snapshot
from ..generation import NEW_TOKENS, PROMPT_TOKENS, can_generate, expected_request
from ..options.options import Options
from ..options.settings import settings_of
from ..saving.file import to_bytes
from ..trainers import Trainer
from ..verification.comparison import Tolerance
from ..verification.result import Verification
from ..verification.training import RandomDrawError, verify_step
from ..verification.verify import verify_call
from .models.loading import load_language_model


@dataclass(frozen=True)
class Outcome:
    profile: Profile
    verification: Verification | None = None
    scalars: Mapping[str, float] | None = None  # of a training call, with the loss if it is returned
    unchecked: str = ""  # why there is no verification

    @property
    def matches(self) -> bool:
        return self.verification is None or self.verification.ok

    def __str__(self) -> str:
        check = self.unchecked if self.verification is None else str(self.verification)
        return "\n\n".join(filter(None, [str(self.profile), self._loss_text(), check]))

    def _loss_text(self) -> str:
        if self.scalars is None:
            return ""
        if not self.scalars:
            return "The model does not return its loss, so that is not computed."
        when = " in the last micro-batch" if self.profile.to_dict()["iterations"] > 1 else ""
        if len(self.scalars) == 1:
            return f"Loss{when}: {next(iter(self.scalars.values())):.6g}"
        return f"Loss and other scalars{when}: " + ", ".join(
            f"{printable(name)} {value:.6g}" for name, value in self.scalars.items()
        )

    def to_dict(self) -> dict[str, Any]:
        data, result = self.profile.to_dict(), self.verification
        if self.scalars is not None:
            data["scalars"] = {name: _finite(value) for name, value in self.scalars.items()}
            data["loss"] = next(iter(data["scalars"].values())) if len(self.scalars) == 1 else None
        if result is not None or self.unchecked:
            data["verification"] = {
                "ok": None if result is None else result.ok,
                "max_abs_error": None if result is None else _finite(result.max_abs_error),
                "first_mismatch": None if result is None else result.first_mismatch,
                "message": self.unchecked or str(result),
            }
        return data


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def infer(
    model: Callable[..., Any],
    options: Options,
    arguments: Arguments,
    runs: bool,
    tolerance: Tolerance | None,
    output: Path | None,
    progress: Progress,
) -> Outcome:
    if can_generate(model) and not runs and not output:
        print("This is one forward pass. For tokens a second, add --prompt-tokens and --new-tokens.")
    if runs:
        result = verify_call(model, arguments, options, tolerance, progress)
        return Outcome(result.profile, result)
    return Outcome(
        _compiled(CompileRequest(model, arguments, settings_of(options)), {}, output, progress).profile
    )


def estimated_generation(
    name: str,
    options: Options,
    dtype: torch.dtype | None,
    batch: int | None,
    prompt_tokens: int | None,
    new_tokens: int | None,
    chunk: int | None,
    progress: Progress,
) -> Outcome:
    model, settings = load_language_model(name, dtype, with_weights=False), settings_of(options)
    counts = batch or 1, prompt_tokens or PROMPT_TOKENS, new_tokens or NEW_TOKENS, chunk
    return Outcome(compile_call(expected_request(model, settings, *counts), progress).profile)


def train_step(
    trainer: Trainer,
    arguments: Arguments,
    runs: bool,
    tolerance: Tolerance | None,
    output: Path | None,
    progress: Progress,
) -> Outcome:
    request = CompileRequest(trainer.executor.model, arguments, trainer.settings)
    compiled = _compiled(request, trainer.states(), output, progress)
    if not runs:
        return Outcome(compiled.profile)
    progress("Running", 0, 1)
    scalars = _scalars(compiled, arguments, trainer.states())
    try:
        return Outcome(
            compiled.profile, verify_step(trainer, compiled, arguments, tolerance, progress), scalars
        )
    except RandomDrawError as error:
        return Outcome(compiled.profile, None, scalars, f"Not checked against CPU torch: {error}")


def _compiled(
    request: CompileRequest, states: States, output: Path | None, progress: Progress
) -> CompiledFromModel:
    if output and any(x.is_meta for x in owner_of(request.model).parameters()):
        raise Error("The model has no weights to save. `tilesim estimate` needs none.")
    compiled = compile_call(request, progress)
    if output:
        write_bytes(output, to_bytes(snapshot(compiled, {name: own[0] for name, own in states.items()})))
    return compiled


def _scalars(compiled: CompiledFromModel, arguments: Arguments, states: States) -> dict[str, float]:
    device = Device(compiled)
    device.load_weights(states)
    tensors = device.call(arguments.cloned(), RngState(0)).tensors
    named = zip(compiled.result.paths("output"), tensors, strict=True)
    return {name: float(x) for name, x in named if x.numel() == 1 and x.is_floating_point()}
