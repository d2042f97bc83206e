"""Adam, and the two optimizers that are built on its moments."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch.optim.optimizer import ParamsT

from ...tiles.errors import SettingValueError
from .base import Group, Optimizer, State
from .ipu_state import STEP, Slot

_GROUP = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 1e-2, "maximize": False}
_SWITCHES = dict.fromkeys(("amsgrad", "foreach", "capturable", "differentiable", "fused"), False)
_ATTRIBUTES = {
    "loss_scaling": 1.0,
    "accum_type": torch.float32,
    "first_order_momentum_accum_type": torch.float32,
    "second_order_momentum_accum_type": torch.float32,
}
_MAY_VARY = ("lr", "betas", "eps", "weight_decay", "loss_scaling")


class Adam(Optimizer, torch.optim.Adam):
    """torch's Adam: weight decay is added to the gradient."""

    _GROUP_DEFAULTS: ClassVar[Mapping[str, Any]] = {
        **_GROUP,
        **_SWITCHES,
        "weight_decay": 0.0,
        "decoupled_weight_decay": False,
    }
    _ATTRIBUTE_DEFAULTS: ClassVar[Mapping[str, Any]] = {**_ATTRIBUTES, "max_grad_norm": math.inf}
    _MAY_VARY = _MAY_VARY

    bias_correction = True
    first_order_momentum_accum_type: torch.dtype
    second_order_momentum_accum_type: torch.dtype

    def __init__(
        self,
        params: ParamsT,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        amsgrad: bool | None = None,
        foreach: bool | None = None,
        maximize: bool | None = None,
        capturable: bool | None = None,
        differentiable: bool | None = None,
        fused: bool | None = None,
        loss_scaling: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            loss_scaling=loss_scaling,
            accum_type=accum_type,
            first_order_momentum_accum_type=first_order_momentum_accum_type,
            second_order_momentum_accum_type=second_order_momentum_accum_type,
            max_grad_norm=max_grad_norm,
        )

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if group["decoupled_weight_decay"]:
            raise SettingValueError("Adam adds weight decay to the gradient. Use AdamW to decouple it.")

    def _slots(self, group: Group) -> list[Slot]:
        return _slots(self)

    def _updated(
        self, weight: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> torch.Tensor:
        gradient = gradient + float(group["weight_decay"]) * weight
        return weight - float(group["lr"]) * _direction(gradient, state, group)


class AdamW(Optimizer, torch.optim.AdamW):
    """torch's AdamW: weight decay bypasses the moments."""

    _GROUP_DEFAULTS: ClassVar[Mapping[str, Any]] = {**_GROUP, **_SWITCHES, "decoupled_weight_decay": True}
    _ATTRIBUTE_DEFAULTS: ClassVar[Mapping[str, Any]] = {
        **_ATTRIBUTES,
        "bias_correction": True,
        "max_grad_norm": math.inf,
    }
    _MAY_VARY = _MAY_VARY

    bias_correction: bool
    first_order_momentum_accum_type: torch.dtype
    second_order_momentum_accum_type: torch.dtype

    def __init__(
        self,
        params: ParamsT,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        amsgrad: bool | None = None,
        maximize: bool | None = None,
        foreach: bool | None = None,
        capturable: bool | None = None,
        differentiable: bool | None = None,
        fused: bool | None = None,
        loss_scaling: float | None = None,
        bias_correction: bool | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            loss_scaling=loss_scaling,
            bias_correction=bias_correction,
            accum_type=accum_type,
            first_order_momentum_accum_type=first_order_momentum_accum_type,
            second_order_momentum_accum_type=second_order_momentum_accum_type,
            max_grad_norm=max_grad_norm,
        )
        if not self.bias_correction:
            self.bias_correction = True
            warnings.warn(
                "AdamW(bias_correction=False) changes nothing: the moments are corrected, as in PopTorch.",
                stacklevel=2,
            )

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if not group["decoupled_weight_decay"]:
            raise SettingValueError("AdamW decouples weight decay. Use Adam to add it to the gradient.")

    def _slots(self, group: Group) -> list[Slot]:
        return _slots(self)

    def _updated(
        self, weight: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> torch.Tensor:
        direction = _direction(gradient, state, group) + float(group["weight_decay"]) * weight
        return weight - float(group["lr"]) * direction


class LAMB(Optimizer, torch.optim.Optimizer):
    """AdamW's step, stretched to the norm of each weight tensor or to `max_weight_norm` if that is less."""

    _GROUP_DEFAULTS: ClassVar[Mapping[str, Any]] = {**_GROUP, "max_weight_norm": 65500.0}
    _ATTRIBUTE_DEFAULTS: ClassVar[Mapping[str, Any]] = {**_ATTRIBUTES, "bias_correction": True}
    _MAY_VARY = (*_MAY_VARY, "max_weight_norm")

    bias_correction: bool
    first_order_momentum_accum_type: torch.dtype
    second_order_momentum_accum_type: torch.dtype

    def __init__(
        self,
        params: ParamsT,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        bias_correction: bool | None = None,
        loss_scaling: float | None = None,
        max_weight_norm: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        *,
        maximize: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            bias_correction=bias_correction,
            loss_scaling=loss_scaling,
            max_weight_norm=max_weight_norm,
            accum_type=accum_type,
            first_order_momentum_accum_type=first_order_momentum_accum_type,
            second_order_momentum_accum_type=second_order_momentum_accum_type,
            maximize=maximize,
        )

    def _slots(self, group: Group) -> list[Slot]:
        return _slots(self)

    def _updated(
        self, weight: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> torch.Tensor:
        direction = _direction(gradient, state, group, corrected=self.bias_correction)
        direction = direction + float(group["weight_decay"]) * weight
        weight_norm = min(float(weight.norm()), float(group["max_weight_norm"]))
        direction_norm = float(direction.norm())
        trust = weight_norm / direction_norm if weight_norm and direction_norm else 1.0
        return weight - float(group["lr"]) * trust * direction


def _slots(optimizer: Adam | AdamW | LAMB) -> list[Slot]:
    return [
        STEP,
        Slot("exp_avg", "Accl1", optimizer.first_order_momentum_accum_type),
        Slot("exp_avg_sq", "Accl2", optimizer.second_order_momentum_accum_type),
    ]


def _direction(gradient: torch.Tensor, state: State, group: Group, corrected: bool = True) -> torch.Tensor:
    """Advances the moments, and gives the first over the root of the second."""
    beta1, beta2 = map(float, group["betas"])
    first = state["exp_avg"] = beta1 * state["exp_avg"] + (1 - beta1) * gradient
    second = state["exp_avg_sq"] = beta2 * state["exp_avg_sq"] + (1 - beta2) * gradient * gradient
    if corrected:
        step = float(state["step"])
        first, second = first / (1 - beta1**step), second / (1 - beta2**step)
    return first / (second.sqrt() + float(group["eps"]))
