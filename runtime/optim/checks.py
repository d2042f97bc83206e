"""The values that an optimizer accepts."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch

from ...tiles.errors import SettingError, SettingValueError

# In torch's words, where it has some.
_NOT_NEGATIVE = {
    "lr": "learning rate",
    "momentum": "momentum value",
    "weight_decay": "weight_decay value",
    "eps": "epsilon value",
    "alpha": "alpha value",
    "max_weight_norm": "max_weight_norm value",
}
_BOUNDS = ("max_grad_norm", "max_weight_norm")  # which may be infinite
_FLOAT = torch.finfo(torch.float32)
_REFUSED = {
    "amsgrad": "the tiles keep no maximum of the second moment",
    "differentiable": "no gradient passes through an update",
}


def check_group(group: Mapping[str, Any]) -> None:
    for key, reason in _REFUSED.items():
        if group.get(key):
            raise SettingValueError(f"{key}=True is not supported: {reason}. Leave it out.")
    for key, words in _NOT_NEGATIVE.items():
        if key in group and not _number(key, group[key]) >= 0:
            raise SettingValueError(f"Invalid {words}: {group[key]}. It must not be negative.")
    if "dampening" in group:
        _number("dampening", group["dampening"])
    if "velocity_scaling" in group:
        _check_scale("velocity_scaling", group["velocity_scaling"])
    if "betas" in group:
        _check_betas(group["betas"])
    if group.get("nesterov") and (group["momentum"] <= 0 or group["dampening"] != 0):
        raise SettingValueError("Nesterov momentum requires a momentum and zero dampening.")


def check_attributes(attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        if name.endswith("accum_type") and value not in (torch.float16, torch.float32):
            raise SettingError(f"{name} must be torch.float32 or torch.float16, not {value!r}.")
    _check_scale("loss_scaling", attributes["loss_scaling"])
    limit = attributes.get("max_grad_norm", math.inf)
    if not _number("max_grad_norm", limit) > 0:
        raise SettingValueError(f"Invalid max_grad_norm: {limit}. Give a positive one, or None not to clip.")


def _check_betas(betas: Any) -> None:
    if not isinstance(betas, tuple | list) or len(betas) != 2:
        raise SettingValueError(f"betas must be a pair of numbers, not {betas!r}.")
    for index, beta in enumerate(betas):
        if not 0 <= _number("betas", beta) < 1:
            raise SettingValueError(
                f"Invalid beta parameter at index {index}: {beta}. It must lie in [0, 1)."
            )


def _check_scale(name: str, value: Any) -> None:
    if _number(name, value) < _FLOAT.tiny:
        raise SettingValueError(
            f"Invalid {name}: {value}. It must be positive, and at least {_FLOAT.tiny:.1e}."
        )


def _number(name: str, value: Any) -> float:
    if not (isinstance(value, Real) or (isinstance(value, torch.Tensor) and value.numel() == 1)):
        raise SettingValueError(f"{name} must be a number, not {value!r}.")
    number: Any = value.item() if isinstance(value, torch.Tensor) else value
    if name in _BOUNDS and number > _FLOAT.max:
        return math.inf
    if not abs(number) <= _FLOAT.max:
        raise SettingValueError(
            f"Invalid {_NOT_NEGATIVE.get(name, name)}: {value}. The tiles hold it as a float32, so "
            f"it must be finite, and at most {_FLOAT.max:.1e}."
        )
    return float(number)
