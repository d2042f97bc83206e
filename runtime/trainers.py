"""What sweeps, verification and the command line need to know of a training executor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from ..compiler.frontend import Arguments
from ..compiler.ir.training import Optimizer
from ..compiler.settings import Settings
from ..tiles.errors import Error
from . import optim
from .compilation import CompiledFromModel
from .execution.device import States
from .execution.loaded import AbsentModel
from .execution.training import DEFAULT_RATE, TrainingExecutor, refuse_other_options
from .options.options import Options

OPTIMIZERS: dict[str, Callable[[ParamsT], optim.Optimizer]] = {
    "sgd": partial(optim.SGD, lr=DEFAULT_RATE),
    "momentum": partial(optim.SGD, lr=DEFAULT_RATE, momentum=0.9),
    "adam": optim.Adam,
    "adamw": optim.AdamW,
    "rmsprop": optim.RMSprop,
    "lamb": optim.LAMB,
}


def named_optimizer(name: str, parameters: ParamsT, state_type: torch.dtype = torch.float) -> optim.Optimizer:
    optimizer = OPTIMIZERS[name](parameters)
    vars(optimizer).update({key: state_type for key in vars(optimizer) if key.endswith("accum_type")})
    return optimizer


@dataclass(frozen=True)
class Trainer:
    executor: TrainingExecutor

    @property
    def optimizer(self) -> Optimizer:
        return self.executor._link.structure

    @property
    def settings(self) -> Settings:
        return self.executor._settings()

    def compiled(self, arguments: Arguments) -> CompiledFromModel:
        """The executor keeps it for its next call."""
        with self.executor._lock:
            return self.executor._compilation_for(arguments)

    def states(self) -> States:
        """The optimizer's, as they are now."""
        with self.executor._lock:
            return self.executor._lasting_states()


def trainer_of(model: Any, options: Options | None) -> Trainer | None:
    """None for anything but a training executor."""
    if not isinstance(model, TrainingExecutor):
        return None
    refuse_other_options(options)
    if isinstance(model.model, AbsentModel):
        raise Error("This executor comes from a file, and has no Python model. Use trainingModel on that.")
    return Trainer(model)
