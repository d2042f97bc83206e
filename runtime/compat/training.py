"""PopTorch's training executor: ours, with its life cycle and its checks."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ...tiles.errors import Error, SettingError
from ..execution.training import TrainingExecutor
from ..options import options as base
from .environment import logger
from .executor import PoplarExecutor, typed_errors

_OF_SCHEDULERS = ("step", "initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum", "swa_lr")


class _AlreadyWrappedError(Error, RuntimeError):
    pass


class _Destroy:
    """The method that a wrapped model gains. In a copy or a pickle of the model it does nothing."""

    def __init__(self, executor: "PoplarTrainingExecutor") -> None:
        self.executor = executor

    def __call__(self) -> None:
        self.executor.destroy()

    def __reduce__(self) -> tuple[Any, ...]:
        return type, (None,)


class PoplarTrainingExecutor(PoplarExecutor, TrainingExecutor):
    def _start(self, optimizer: torch.optim.Optimizer | None) -> None:
        self._known_attributes: set[tuple[int | None, str]] | None = None
        super()._start(optimizer)

    @typed_errors()
    def setOptimizer(self, optimizer: torch.optim.Optimizer) -> None:
        super().setOptimizer(optimizer)
        self._warn_of_new_attributes(optimizer)

    def _warn_of_new_attributes(self, optimizer: torch.optim.Optimizer) -> None:
        """They may be misspelt. Those that schedulers add are not."""
        found: set[tuple[int | None, str]] = {(None, key) for key in vars(optimizer) if key[0] != "_"}
        found |= {(n, key) for n, group in enumerate(optimizer.param_groups) for key in group}
        known = (
            found
            if self._known_attributes is None or self._options._relax_optimizer_checks
            else self._known_attributes
        )
        for group, key in sorted(found - known, key=str):
            if key not in _OF_SCHEDULERS:
                owner = "optimizer" if group is None else f"group {group}"
                logger.warning(
                    f"Ignoring unexpected {owner} attribute {key!r}. It has no effect on the tiles."
                )
        self._known_attributes = known | found

    @typed_errors()
    def getTensorNames(self) -> list[str]:
        if self._current is None:
            raise SettingError(
                "Model has not been compiled or has been destroyed. Call it, or its compile(), first."
            )
        return super().getTensorNames()

    def copyWeightsToHost(self) -> None:
        logger.debug("Implicit copyWeightsToHost()" if self._stale.is_refreshing else "copyWeightsToHost()")
        super().copyWeightsToHost()

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Any:
        with self._lock:
            self._stale.refresh()  # it may lack some of the weights
            result = super().load_state_dict(state_dict, strict)
            self._announce_weights()
            return result

    def detachFromDevice(self) -> None:
        with self._lock:
            self._fetch_all()
            super().detachFromDevice()

    def loadExecutable(self, filename: str | os.PathLike[str]) -> None:
        with self._lock:
            self._fetch_all()
            super().loadExecutable(filename)

    def destroy(self) -> None:
        with self._lock:
            TrainingExecutor.destroy(self)
            if getattr(getattr(self._model, "destroy", None), "executor", None) is self:
                del vars(self._model)["destroy"]


@typed_errors()
def trainingModel(
    model: Callable[..., Any],
    options: base.Options | None = None,
    optimizer: torch.optim.Optimizer | None = None,
) -> PoplarTrainingExecutor:
    module = model.model if isinstance(model, PoplarExecutor) else model
    if isinstance(getattr(module, "destroy", None), _Destroy):
        raise _AlreadyWrappedError(
            "Model has already been wrapped in 'poptorch.trainingModel'. Call model.destroy() on the model "
            "to unwrap before wrapping again."
        )
    executor = PoplarTrainingExecutor(model, options, optimizer)
    if isinstance(module, torch.nn.Module) and not hasattr(type(module), "destroy"):
        vars(module)["destroy"] = _Destroy(executor)
    return executor
