"""Compares the outputs and the gradients of one training step with CPU torch."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from ...compiler.driver import Progress
from ...compiler.frontend import Arguments, CapturedModel, model_lock, owner_of
from ...compiler.ir.training import LOSS_SCALE, LOSS_SCALE_FACTOR, Training
from ...compiler.notes import random_origins
from ...compiler.request import CompileRequest
from ...reports.text import counted, listing
from ...tiles.errors import Error
from ...tiles.origin import Origin
from ..compilation import CompiledFromModel
from ..execution.device import States
from ..trainers import Trainer
from .anchored import step_on_tiles, with_gradients
from .autograd import step_on_cpu
from .blame import UNKNOWN_CAUSE, Cause
from .comparison import Tolerance, default_tolerance, difference, largest_error, other_structure
from .result import Verification

_NUDGE = 0.1  # of the default tolerance: one last digit of a half, and about a hundred of a float
_MARGIN = 2  # times what the nudge changes


class RandomDrawError(Error):
    """The step cannot be compared."""


def verify_step(
    trainer: Trainer,
    own: CompiledFromModel,
    arguments: Arguments,
    tolerance: Tolerance | None,
    progress: Progress,
) -> Verification:
    """`own` is the executor's program for the call. Only its first step is compared."""
    own.require_fit()
    model, settings, states = trainer.executor.model, own.settings, trainer.states()
    assert settings.training
    steps = settings.batching.iterations // settings.accumulation
    request = CompileRequest(model, arguments.micro_batch(0, steps), settings).with_iterations(1)
    draws, scale = random_origins(own.graphs["translate"]), _loss_scale(settings.training, states)
    parts = request.settings.batching.micro_batches
    micro_batches = [request.arguments.micro_batch(number, parts) for number in range(parts)]
    divisor = scale * (parts if settings.training.averages else 1)

    def joined(outputs: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [*outputs, *(x.float() / divisor for x in gradients)]

    def on_cpu(nudge: float = 0) -> tuple[list[str], list[torch.Tensor]]:
        outputs, gradients = step_on_cpu(model, micro_batches, weights, scale, nudge)
        return list(outputs), joined(list(outputs.values()), gradients)

    with model_lock, _without_draws(model, draws):
        compiled, weights = with_gradients(
            request if draws else replace(request, captured=own.captured), progress
        )
        if left := random_origins(compiled.graphs["translate"]):
            raise RandomDrawError(
                f"{left[0]} draws random numbers also in eval mode. They differ from the CPU's, so the "
                "results cannot be compared. Pass them as an input."
            )
        progress("Running", 0, 1)
        seed = trainer.executor.options.random_seed or 0
        actual = joined(*step_on_tiles(compiled, request, weights, states, seed))
        names, expected = on_cpu()
        if other := other_structure(compiled.result.paths("output"), names):
            return Verification(False, math.inf, "", own.profile, (other,), UNKNOWN_CAUSE)
        outputs, names = len(names), [*names, *(f"gradient of {name}" for name in weights)]
        pairs, notes = list(zip(actual, expected, strict=True)), _notes(draws, expected, scale)
        tolerances = [tolerance or default_tolerance(compiled.captured)] * len(pairs)
        if not tolerance and (failing := [n for n, x in enumerate(pairs) if not tolerances[n].accepts(*x)]):
            nudged = [on_cpu(sign * _NUDGE * tolerances[0].share)[1] for sign in (1, -1)]
            for n in failing:
                tolerances[n] = _widened(tolerances[n], expected[n], [run[n] for run in nudged])
            notes += _rounding_note([names[n] for n in failing if tolerances[n].accepts(*pairs[n])])

    wrong = {n: text for n, pair in enumerate(pairs) if (text := difference(*pair, tolerances[n]))}
    layers = [weights[n - outputs] for n in wrong if n >= outputs]
    cause = _cause(compiled.captured, layers, min(wrong)) if wrong else None
    if wrong and min(wrong) < outputs:
        notes.insert(0, "The forward pass differs already. Verify the executor's model to find the op.")
    elif wrong:
        notes.insert(0, "The fault may also lie in a layer without weights that follows it in forward.")
    return Verification(
        not wrong,
        max(largest_error(*pair) for pair in pairs),
        cause.origin.module if cause else None,
        own.profile,
        tuple(f"{names[n]}: {text}" for n, text in wrong.items()),
        cause,
        f"One step's outputs and {counted(len(weights), 'gradient')}",
        tuple(notes),
    )


def _loss_scale(training: Training, states: States) -> float:
    names = (LOSS_SCALE, LOSS_SCALE_FACTOR) if training.scales_automatically else (LOSS_SCALE,)
    return math.prod(float(states[name][0]) for name in names if name in states)


@contextlib.contextmanager
def _without_draws(model: Callable[..., Any], draws: Sequence[Origin]) -> Iterator[None]:
    """Puts the modules that draw in eval mode, but not their children."""
    paths = {origin.module for origin in draws}
    modules = [own for path, own in owner_of(model).named_modules() if path in paths]
    training = [module for module in modules if getattr(module, "training", False)]
    try:
        for module in training:
            module.training = False
        yield
    except Error as error:
        if not training or isinstance(error, RandomDrawError):
            raise
        raise RandomDrawError(
            f"{draws[0]} draws random numbers, which differ from the CPU's. Move that into a module of its "
            f"own, such as nn.Dropout, since its present one fails in eval mode: {error}"
        ) from None
    finally:
        for module in training:
            module.training = True


def _widened(tolerance: Tolerance, expected: torch.Tensor, nudged: Sequence[torch.Tensor]) -> Tolerance:
    """Rounding alone can flip a ReLU or a maximum, and is all that there is of a gradient that cancels."""
    if not expected.is_floating_point() or not expected.numel():
        return tolerance
    moved = max(float((x.double() - expected).abs().nan_to_num(0, 0).max()) for x in nudged)
    return replace(tolerance, atol=_MARGIN * moved)


def _rounding_note(excused: Sequence[str]) -> list[str]:
    if not excused:
        return []
    names = listing(excused, 1)
    return [f"Beyond the usual tolerance, but within the CPU's own sensitivity to rounding: {names}."]


def _notes(draws: Sequence[Origin], expected: Sequence[torch.Tensor], scale: float) -> list[str]:
    notes = []
    if paths := list(dict.fromkeys(origin.module or "the model itself" for origin in draws)):
        notes.append(
            f"Dropout was off on both sides, as the tiles draw other numbers: {listing(paths, 1)} ran in "
            "eval mode."
        )
    if not all(x.isfinite().all() for x in expected):
        advice = f" Try a lower loss scale than {scale:g}." if scale > 1 else ""
        notes.append(f"Some of the CPU's values are not finite.{advice}")
    return notes


def _cause(captured: CapturedModel, weights: Sequence[str], output: int) -> Cause:
    """The forward op that reads the first of the weights, or without any the one that makes the output."""
    graph = captured.graph
    if not weights:
        origins = graph.outputs[output].origins
        return Cause(origins[0]) if origins else UNKNOWN_CAUSE
    states = {state for state, _ in graph.updates if getattr(state.op, "name", None) == weights[0]}
    reader = next((node.origins[0] for node in graph.nodes if states & {*node.inputs}), UNKNOWN_CAUSE.origin)
    layer = weights[0].rpartition(".")[0]
    return Cause(Origin(f"the gradient of {weights[0]}", reader.source, layer, role="backward"))
