"""Hooks by which an executor learns that an optimizer's state is wanted, or has been loaded."""

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...compiler.frontend import callers_stack_level
from ...compiler.frontend.torch_private import step_hooks
from .. import optim


@dataclass(frozen=True)
class _BeforeStep:
    """On the CPU. Scripts for the chip may call `step` without gradients, which does nothing."""

    fetch: Callable[[], None]

    def __call__(
        self, optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        has_closure = len(args) > 1 or kwargs
        if has_closure or any(x.grad is not None for own in optimizer.param_groups for x in own["params"]):
            self.fetch()


def warn_of_step_hooks(optimizer: torch.optim.Optimizer) -> None:
    if not all(isinstance(hook, _BeforeStep) for hook in step_hooks(optimizer)):
        warnings.warn(
            "The optimizer's step hooks do not run, as its steps are taken on the tiles. Do their work in "
            "forward, or between calls.",
            stacklevel=callers_stack_level(),
        )


def watch(
    optimizer: torch.optim.Optimizer, before_saving: Callable[[], None], after_loading: Callable[[], None]
) -> contextlib.ExitStack[Any]:
    """Torch rounds the state that it loads to its parameters' types, which is undone here."""
    loading: dict[str, Any] = {}

    def finish(_: object) -> None:
        parameters = (x for group in optimizer.param_groups for x in group["params"])
        numbers = (n for group in loading.pop("param_groups", ()) for n in group["params"])
        state = loading.pop("state", {})
        for parameter, number in zip(parameters, numbers, strict=False):
            exact = {key: x for key, x in state.get(number, {}).items() if isinstance(x, Tensor)}
            if exact and parameter.dtype == torch.half:
                optimizer.state[parameter].update({key: x.clone() for key, x in exact.items()})
        after_loading()

    def start(_: object, saved: dict[str, Any]) -> None:
        loading.update(param_groups=saved["param_groups"], state=saved["state"])

    def state_to_copy() -> dict[str, Any]:
        torch.optim.Optimizer.state_dict(optimizer)
        return type(optimizer).__getstate__(optimizer)

    hooks = contextlib.ExitStack[Any]()
    hooks.enter_context(optimizer.register_state_dict_pre_hook(lambda _: before_saving()))
    hooks.enter_context(optimizer.register_step_pre_hook(_BeforeStep(before_saving)))
    hooks.enter_context(optimizer.register_load_state_dict_pre_hook(start))
    hooks.enter_context(optimizer.register_load_state_dict_post_hook(finish))
    if not isinstance(optimizer, optim.Optimizer):  # ours fetch their state themselves
        vars(optimizer)["__getstate__"] = state_to_copy
    return hooks
