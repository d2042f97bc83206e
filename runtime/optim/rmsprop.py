"""RMSprop."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch.optim.optimizer import ParamsT

from ...tiles.errors import SettingValueError
from .base import Group, Optimizer, State
from .ipu_state import STEP, Slot


class RMSprop(Optimizer, torch.optim.RMSprop):
    """torch's RMSprop, or with `use_tf_variant` TensorFlow's.

    That one starts the mean square at one, has `eps` under the root, and takes `lr` into the momentum.
    """

    _GROUP_DEFAULTS: ClassVar[Mapping[str, Any]] = {
        "lr": 1e-2,
        "alpha": 0.99,
        "eps": 1e-8,
        "weight_decay": 0.0,
        "momentum": 0.0,
        **dict.fromkeys(("centered", "capturable", "foreach", "maximize", "differentiable"), False),
    }
    _ATTRIBUTE_DEFAULTS: ClassVar[Mapping[str, Any]] = {
        "loss_scaling": 1.0,
        "accum_type": torch.float32,
        "first_order_momentum_accum_type": torch.float32,
        "second_order_momentum_accum_type": torch.float32,
        "use_tf_variant": False,
    }
    _MAY_VARY = ("lr", "momentum", "weight_decay", "alpha", "eps", "loss_scaling")

    first_order_momentum_accum_type: torch.dtype
    second_order_momentum_accum_type: torch.dtype
    use_tf_variant: bool

    def __init__(
        self,
        params: ParamsT,
        lr: float | None = None,
        alpha: float | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        momentum: float | None = None,
        centered: bool | None = None,
        capturable: bool | None = None,
        foreach: bool | None = None,
        maximize: bool | None = None,
        differentiable: bool | None = None,
        loss_scaling: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        use_tf_variant: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            loss_scaling=loss_scaling,
            accum_type=accum_type,
            first_order_momentum_accum_type=first_order_momentum_accum_type,
            second_order_momentum_accum_type=second_order_momentum_accum_type,
            use_tf_variant=use_tf_variant,
        )

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if any(bool(other["centered"]) != bool(group["centered"]) for other in self.param_groups):
            raise SettingValueError("RMSprop's groups disagree on `centered`. Give all of them the same.")

    def _slots(self, group: Group) -> list[Slot]:
        first = self.first_order_momentum_accum_type
        slots = [STEP, Slot("square_avg", "Accl1", self.second_order_momentum_accum_type)]
        if group["centered"]:
            slots.append(Slot("grad_avg", "Accl2", first))
        if group["momentum"] != 0 or not self.variable_attrs.isConstant("momentum"):
            slots.append(Slot("momentum_buffer", "Accl3", first))
        return slots

    def _initial(self, slot: Slot, parameter: torch.Tensor, group: Group) -> torch.Tensor:
        zeros = super()._initial(slot, parameter, group)
        return zeros + 1 if self.use_tf_variant and slot.key == "square_avg" else zeros

    def _updated(
        self, weight: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> torch.Tensor:
        lr, alpha, eps = float(group["lr"]), float(group["alpha"]), float(group["eps"])
        gradient = gradient + float(group["weight_decay"]) * weight
        variance = state["square_avg"] = alpha * state["square_avg"] + (1 - alpha) * gradient * gradient
        if group["centered"]:
            mean = state["grad_avg"] = alpha * state["grad_avg"] + (1 - alpha) * gradient
            variance = variance - mean * mean
        if self.use_tf_variant:
            change = lr * gradient / (variance + eps).sqrt()
        else:
            change = gradient / (variance.sqrt() + eps)
        if "momentum_buffer" in state:
            change = state["momentum_buffer"] = float(group["momentum"]) * state["momentum_buffer"] + change
        return weight - (change if self.use_tf_variant else lr * change)
