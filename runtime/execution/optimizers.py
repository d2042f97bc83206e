"""Reads a torch optimizer: what shapes the program, and the numbers that go to the tiles."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, Literal

import torch

from ...compiler.frontend import TILE_TYPES, callers_stack_level
from ...compiler.ir.training import LOSS_SCALE, MAX_GRAD_NORM, Optimizer, ParameterGroup, group_state
from ...tiles.errors import SettingError, SettingValueError
from ...tiles.numbers import DType
from .. import optim

_Rule = Literal["sgd", "adam", "lamb", "rmsprop"]
_RULES: dict[type, _Rule] = {
    optim.LAMB: "lamb",
    torch.optim.SGD: "sgd",
    torch.optim.Adam: "adam",
    torch.optim.AdamW: "adam",
    torch.optim.RMSprop: "rmsprop",
}
_WHAT_CHANGES = {
    "rule": "another kind of optimizer",
    "groups": "other parameter groups, or momentum where there was none",
    "clips": "max_grad_norm where there was none",
    "accumulator_type": "another accum_type",
    "first_type": "another type for its state",
    "second_type": "another type for its state",
}


def rule_of(optimizer: Any) -> _Rule:
    for kind, rule in _RULES.items():
        if isinstance(optimizer, kind):
            return rule
    raise SettingError(
        f"Unsupported optimizer type {type(optimizer).__name__}. The tiles run torch's SGD, Adam, AdamW and "
        "RMSprop, and those of tilesim.optim."
    )


def warn_of_python_code(optimizer: torch.optim.Optimizer) -> None:
    if not type(optimizer).__module__.startswith(("torch.optim.", optim.__name__)):
        warnings.warn(
            f"Poptorch does not run Python optimizer code directly, and nor does tilesim. "
            f"{type(optimizer).__name__} is trained by the rule of its base class, with its hyperparameters.",
            stacklevel=callers_stack_level(),
        )


def structure_of(optimizer: Any, names: list[tuple[str, ...]]) -> Optimizer:
    """`names` has the model's parameters in each group."""
    rule, is_ours = rule_of(optimizer), isinstance(optimizer, optim.Optimizer)
    may_gain_momentum = (
        is_ours and rule in ("sgd", "rmsprop") and not optimizer.variable_attrs.isConstant("momentum")
    )

    def group_of(group: Mapping[str, Any], own: tuple[str, ...]) -> ParameterGroup:
        for option in ("amsgrad", "differentiable"):
            if group.get(option):
                raise SettingValueError(
                    f"The tiles have no optimizer with {option}=True. Leave that option out."
                )
        return ParameterGroup(
            own,
            has_momentum=may_gain_momentum or bool(group.get("momentum")),
            is_nesterov=bool(group.get("nesterov")),
            decouples_decay=isinstance(optimizer, torch.optim.AdamW | optim.LAMB)
            or bool(group.get("decoupled_weight_decay")),
            is_centered=bool(group.get("centered")),
        )

    def type_of(*attributes: str) -> DType:
        given = [getattr(optimizer, name, None) for name in attributes if is_ours]
        if (dtype := next(filter(None, given), torch.float)) not in (torch.float, torch.half):
            raise SettingError(f"An optimizer's state is torch.float or torch.half, not {dtype}.")
        return TILE_TYPES[dtype]

    def flag(name: str, usual: bool = False) -> bool:
        return bool(getattr(optimizer, name, usual)) if is_ours else usual

    return Optimizer(
        rule,
        tuple(map(group_of, optimizer.param_groups, names)),
        clips=is_ours and optimizer.max_grad_norm != math.inf,
        accumulator_type=type_of("accum_type"),
        first_type=type_of("velocity_accum_type", "first_order_momentum_accum_type"),
        second_type=type_of("second_order_momentum_accum_type"),
        combines=flag("use_combined_accum"),
        dampens_first_step=is_ours and rule == "sgd",
        corrects_bias=rule != "lamb" or flag("bias_correction"),
        is_tf_variant=flag("use_tf_variant"),
    )


def require_same_program(compiled: Optimizer, new: Optimizer) -> None:
    """A program that has momentum or clipping can also do without."""
    if len(new.groups) == len(compiled.groups):
        pairs = zip(new.groups, compiled.groups, strict=True)
        groups = (replace(own, has_momentum=own.has_momentum or old.has_momentum) for own, old in pairs)
        new = replace(new, groups=tuple(groups), clips=new.clips or compiled.clips)
    for name in (own.name for own in fields(new) if getattr(new, own.name) != getattr(compiled, own.name)):
        change = _WHAT_CHANGES.get(name, "another variant of its optimizer")
        raise SettingValueError(
            f"The model is already compiled, and cannot take {change}. "
            "Call destroy() first, which keeps the weights and the optimizer's state."
        )


def hyperparameters(optimizer: Any) -> dict[str, float]:
    """By the names of their states. Those that float32 would spoil are worked out here."""
    is_ours = isinstance(optimizer, optim.Optimizer)
    scale = _number("loss_scaling", optimizer.loss_scaling, is_positive=True) if is_ours else 1.0
    values = {
        LOSS_SCALE: scale,
        MAX_GRAD_NORM: _number("max_grad_norm", optimizer.max_grad_norm, True) if is_ours else math.inf,
    }
    for number, group in enumerate(optimizer.param_groups):
        plain = ("lr", "weight_decay", "momentum", "eps", "alpha", "max_weight_norm")
        own = {key: _number(key, group[key]) for key in plain if key in group}
        own |= {f"beta{n}": _number("betas", beta) for n, beta in enumerate(group.get("betas", ()), 1)}
        # Without momentum, SGD does not dampen.
        own["dampening"] = float(group.get("dampening", 0)) if is_ours or own.get("momentum") else 0.0
        own |= {f"1 - {key}": 1 - own[key] for key in ("dampening", "alpha", "beta1", "beta2") if key in own}
        own |= {
            f"log {key}": math.log(own[key]) if own[key] else -math.inf
            for key in ("beta1", "beta2")
            if key in own
        }
        own["direction"] = -1.0 if group.get("maximize") else 1.0
        is_combined = is_ours and getattr(optimizer, "use_combined_accum", False)
        own["velocity_scaling"] = (
            _number("velocity_scaling", group["velocity_scaling"], True) if is_combined else scale
        )
        values |= {group_state(number, key): value for key, value in own.items()}
    return values


def _number(name: str, value: Any, is_positive: bool = False) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, RuntimeError):
        number = math.nan
    if not (number > 0 if is_positive else number >= 0):
        bound = "above 0" if is_positive else "of at least 0"
        raise SettingValueError(f"The optimizer's {name} must be a number {bound}, not {value!r}.")
    return number
