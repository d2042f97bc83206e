"""Stochastic gradient descent."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch.optim.optimizer import ParamsT

from ...tiles.errors import SettingValueError
from .base import Group, Optimizer, State
from .ipu_state import Slot


class SGD(Optimizer, torch.optim.SGD):
    """torch's SGD, except that the first step is dampened too.

    With `use_combined_accum`, one tensor of the weight's type both gathers the gradients and holds the
    velocity. The mathematics is the same.
    """

    _GROUP_DEFAULTS: ClassVar[Mapping[str, Any]] = {
        "lr": 1e-3,
        "momentum": 0.0,
        "dampening": 0.0,
        "weight_decay": 0.0,
        "nesterov": False,
        "maximize": False,
        "foreach": False,
        "differentiable": False,
        "fused": False,
        "velocity_scaling": 1.0,
    }
    _ATTRIBUTE_DEFAULTS: ClassVar[Mapping[str, Any]] = {
        "loss_scaling": 1.0,
        "use_combined_accum": False,
        "accum_type": torch.float32,
        "velocity_accum_type": torch.float32,
        "max_grad_norm": math.inf,
    }
    _MAY_VARY = (
        "lr",
        "momentum",
        "dampening",
        "weight_decay",
        "nesterov",
        "velocity_scaling",
        "loss_scaling",
    )

    use_combined_accum: bool
    velocity_accum_type: torch.dtype

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        momentum: float | None = None,
        dampening: float | None = None,
        weight_decay: float | None = None,
        nesterov: bool | None = None,
        maximize: bool | None = None,
        foreach: bool | None = None,
        differentiable: bool | None = None,
        loss_scaling: float | None = None,
        velocity_scaling: float | None = None,
        use_combined_accum: bool | None = None,
        accum_type: torch.dtype | None = None,
        velocity_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
        *,
        fused: bool | None = None,
    ) -> None:
        if lr is None:
            raise SettingValueError("SGD has no usual learning rate. Give it one, as in lr=0.01.")
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
            loss_scaling=loss_scaling,
            velocity_scaling=velocity_scaling,
            use_combined_accum=use_combined_accum,
            accum_type=accum_type,
            velocity_accum_type=velocity_accum_type,
            max_grad_norm=max_grad_norm,
        )
        if not self.use_combined_accum and any(g["velocity_scaling"] != 1 for g in self.param_groups):
            warnings.warn(
                "velocity_scaling is ignored without use_combined_accum=True: a separate velocity is "
                "scaled by loss_scaling.",
                stacklevel=2,
            )

    def _slots(self, group: Group) -> list[Slot]:
        if group["momentum"] == 0 and self.variable_attrs.isConstant("momentum"):
            return []
        if self.use_combined_accum:
            return [Slot("momentum_buffer", "Accl", None, group["velocity_scaling"])]
        return [Slot("momentum_buffer", "Accl1", self.velocity_accum_type, self.loss_scaling)]

    def _updated(
        self, weight: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> torch.Tensor:
        lr, momentum, share = float(group["lr"]), float(group["momentum"]), 1 - float(group["dampening"])
        decayed = gradient + float(group["weight_decay"]) * weight
        if not state:
            return weight - lr * decayed
        velocity = state["momentum_buffer"] = momentum * state["momentum_buffer"] + share * decayed
        return weight - lr * (decayed + momentum * velocity if group["nesterov"] else velocity)

    def _ipu_values(self, group: Group) -> dict[str, float]:
        if self._slots(group):
            return super()._ipu_values(group)
        return {
            "scaledLearningRate0": group["lr"] / self.loss_scaling,
            "weightDecayScaleFactor0": 1 - group["lr"] * group["weight_decay"],
        }
