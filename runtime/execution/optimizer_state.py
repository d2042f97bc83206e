"""Translates between an optimizer's `state`, in torch's names, and the states on the tiles."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from ...compiler.ir.training import (
    LOSS_SCALE_FACTOR,
    STEPS,
    VELOCITY_SCALE,
    Optimizer,
    group_state,
    weight_state,
)
from ...tiles.errors import SettingValueError
from ..optim import ipu_state

_MOMENTS = ("momentum_buffer", "exp_avg", "exp_avg_sq", "square_avg", "grad_avg")


def _members(
    structure: Optimizer, parameters: Mapping[str, Tensor]
) -> Iterator[tuple[int, int, str, Tensor]]:
    for number, group in enumerate(structure.groups):
        for position, name in enumerate(group.names):
            yield number, position, name, parameters[name]


def write_state(
    optimizer: Any, structure: Optimizer, parameters: Mapping[str, Tensor], states: Mapping[str, Tensor]
) -> None:
    for group, position, name, parameter in _members(structure, parameters):
        own = {key: states[full].clone() for key in _MOMENTS if (full := weight_state(name, key)) in states}
        if (scale := states.get(group_state(group, VELOCITY_SCALE))) is not None and own:
            own = {"momentum_buffer": own["momentum_buffer"].float() / scale} if scale else {}
        if own and (steps := states.get(group_state(group, STEPS))) is not None:
            own["step"] = steps[position].clone()
        if own:
            optimizer.state[parameter].update(own)
    if LOSS_SCALE_FACTOR in states:
        optimizer.state[ipu_state.LOSS_SCALE_FACTOR] = states[LOSS_SCALE_FACTOR].clone()


def read_state(
    optimizer: Any, structure: Optimizer, parameters: Mapping[str, Tensor], values: Mapping[str, float]
) -> dict[str, Tensor]:
    """`values` has the hyperparameters. What the optimizer lacks starts afresh."""
    states: dict[str, Tensor] = {}
    for group, position, name, parameter in _members(structure, parameters):
        own = optimizer.state.get(parameter, {})
        for key in (key for key in _MOMENTS if own.get(key) is not None):
            if own[key].shape != parameter.shape:
                raise SettingValueError(
                    f"The optimizer's {key} for {name} has the shape {list(own[key].shape)}, and not "
                    f"{list(parameter.shape)}. Load the state that was saved with this model."
                )
            scale = values[group_state(group, "velocity_scaling")] if structure.rule == "sgd" else 1
            states[weight_state(name, key)] = own[key].detach().float() * scale
            if structure.rule == "sgd":
                states[group_state(group, VELOCITY_SCALE)] = torch.tensor(scale)
        if "step" in own:
            steps = states.setdefault(
                group_state(group, STEPS), torch.zeros(len(structure.groups[group].names))
            )
            steps[position] = float(own["step"])
    if ipu_state.LOSS_SCALE_FACTOR in optimizer.state:
        states[LOSS_SCALE_FACTOR] = optimizer.state[ipu_state.LOSS_SCALE_FACTOR].clone()
    return states
