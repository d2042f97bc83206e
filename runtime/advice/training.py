"""The changes that are worth trying for a training step."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ...compiler.ir.training import Optimizer
from ...compiler.request import CompileRequest
from ...reports.categories import PER_SAMPLE, RESIDENT
from ...reports.ops import role
from ...reports.text import Data, micro_batch
from ...reports.training import cycles_by_role
from ...tiles.numbers import HALF
from .changes import (
    LOW_UTILISATION,
    Change,
    costliest,
    held,
    largest_buffers,
    part_counts,
    repeated_inputs,
    utilisation,
)

_LARGE_UPDATE = 0.1  # of the cycles on the chip
_FACTOR = 4
_APART = "Batch norm takes its statistics from each micro-batch."


def ways_to_train_faster(request: CompileRequest, data: Data) -> Iterator[Change]:
    if not (training := request.settings.training):
        return
    cycles, now, batch = cycles_by_role(data), training.accumulation, micro_batch(data)
    shares = {name: own / sum(cycles.values()) for name, own in cycles.items()}

    def layers(name: str) -> tuple[str, ...]:
        return costliest([op for op in data["ops"] if role(op) == name])

    if shares.get("update", 0) > _LARGE_UPDATE:
        count, samples = _FACTOR * now, _FACTOR * request.arguments.samples
        yield Change(
            f"Accumulate {count} micro-batches for each step",
            f"{accumulation_code(count)}; {repeated_inputs(request, _FACTOR)}".replace("; #", "  #"),
            lambda own: replace(own.with_batch(samples).with_accumulation(count), captured=own.captured),
            f"The update takes {shares['update']:.0%} of the chip's cycles, and runs once in a step. A step "
            f"then has {count * batch} samples, which may need another learning rate.",
            layers("update"),
        )
    if now > 1 and (use := utilisation(data)) < LOW_UTILISATION:
        divisors = [n for n in range(2, now + 1) if now % n == 0]
        factor = max((n for n in divisors if n <= _FACTOR), default=divisors[0])
        reason = f"Convolutions and matrix products reach {use:.0%} of the peak rate. {_APART}"
        yield _accumulation(now * batch, now // factor, reason, layers("backward"))
    if "recompute" in shares:
        yield Change(
            "Keep the activations",
            recomputation_code(False),
            lambda own: own.with_training(recomputation="none").with_settings(recomputes_stages=False),
            f"Computing them again takes {shares['recompute']:.0%} of the chip's cycles, and they fit.",
            layers("recompute"),
        )


def accumulation_code(count: int) -> str:
    return f"options.Training.gradientAccumulation({count})"


def recomputation_code(is_on: bool) -> str:
    return f"options.Training.enableRecomputation({is_on})  # in place of any autoRecomputation"


def _accumulation(samples: int, count: int, reason: str, layers: tuple[str, ...]) -> Change:
    how = f"in micro-batches of {samples // count}" if count > 1 else "at once"
    return Change(
        f"Run each step's batch of {samples} {how}",
        accumulation_code(count),
        partial(CompileRequest.with_accumulation, count=count),
        reason,
        layers,
    )


def more_accumulation(request: CompileRequest, data: Data) -> Iterator[Change]:
    """Smaller micro-batches for the same step."""
    now, kinds = request.settings.accumulation, (*PER_SAMPLE, "temporary")
    samples, room = now * micro_batch(data), data["memory"]["tile_bytes"] - held(data, *RESIDENT)
    fewest = now * held(data, "input", "activation", "kept_activation") / room if room > 0 else math.inf
    reason = (
        f"Activations, gradients and temporaries take {held(data, *kinds):,} bytes of the fullest tile. "
        f"Accumulators add up the gradients of the parts. {_APART}"
    )
    for count in part_counts(samples, now, fewest):
        yield _accumulation(samples, count, reason, largest_buffers(data, *kinds))


def recomputation(request: CompileRequest, data: Data) -> Iterator[Change]:
    training, kept = request.settings.training, data["training"]["peak_bytes"]["kept_activations"]
    if training and training.recomputation != "checkpoints" and kept:
        yield Change(
            "Recompute activations",
            recomputation_code(True),
            lambda own: own.with_training(recomputation="checkpoints"),
            f"Up to {kept:,} bytes, over all tiles, wait for the backward pass. It can compute most of them "
            "again, which costs cycles.",
            largest_buffers(data, "kept_activation"),
        )


def _type_arguments(optimizer: Optimizer) -> dict[str, str]:
    """For each of its types, the argument of tilesim.optim that sets it."""
    return {
        "accumulator_type": "accum_type",
        "first_type": "velocity_accum_type" if optimizer.rule == "sgd" else "first_order_momentum_accum_type",
        "second_type": "second_order_momentum_accum_type",
    }


def float_states(optimizer: Optimizer, accumulation: int) -> dict[str, str]:
    """Those of its types that would save memory as halves, each with its argument."""
    is_used = {
        "accumulator_type": accumulation > 1,
        "first_type": optimizer.rule in ("adam", "lamb")
        or any(group.has_momentum or group.is_centered for group in optimizer.groups),
        "second_type": optimizer.rule != "sgd",
    }
    return {
        name: argument
        for name, argument in _type_arguments(optimizer).items()
        if is_used[name] and getattr(optimizer, name) != HALF and not optimizer.combines
    }


def half_state(request: CompileRequest, data: Data) -> Iterator[Change]:
    """Second moments only if the rest is not enough."""
    assert request.settings.training
    optimizer, kinds = request.settings.training.optimizer, ("optimizer_state", "accumulator")
    possible = tuple(float_states(optimizer, request.settings.accumulation))
    for names in filter(None, dict.fromkeys([tuple(n for n in possible if n != "second_type"), possible])):
        # Only tilesim.optim has these types, and its SGD differs from torch's.
        changes: dict[str, Any] = {
            "dampens_first_step": optimizer.rule == "sgd",
            **dict.fromkeys(names, HALF),
        }
        new = replace(optimizer, **changes)
        risk = (
            "Squares of small gradients vanish in float16, so raise eps, and check"
            if "second_type" in names
            else "Check"
        )
        yield Change(
            "Keep the optimizer's state in float16",
            _constructor(new),
            partial(CompileRequest.with_optimizer, optimizer=new),
            f"That state takes {held(data, *kinds):,} bytes of the fullest tile. {risk} that the model "
            "still learns.",
            largest_buffers(data, *kinds),
        )


def _constructor(optimizer: Optimizer) -> str:
    """The line that makes it from the user's, be that torch's or ours. The groups hold most numbers."""
    rule, groups = optimizer.rule, optimizer.groups
    adam = "AdamW" if all(group.decouples_decay for group in groups) else "Adam"
    kind = {"sgd": "SGD", "adam": adam, "lamb": "LAMB", "rmsprop": "RMSprop"}[rule]
    names = _type_arguments(optimizer)
    arguments = {
        "optimizer.param_groups": True,
        'lr=optimizer.defaults["lr"]': rule == "sgd",
        'momentum=optimizer.defaults["momentum"]': all(group.has_momentum for group in groups),
        'loss_scaling=getattr(optimizer, "loss_scaling", 1)': True,
        "max_grad_norm=optimizer.max_grad_norm": optimizer.clips,
        "bias_correction=False": not optimizer.corrects_bias,
        "use_tf_variant=True": optimizer.is_tf_variant,
        **{f"{name}=torch.half": getattr(optimizer, own) == HALF for own, name in names.items()},
    }
    return (
        f"optimizer = tilesim.optim.{kind}({', '.join(text for text, needed in arguments.items() if needed)})"
    )
