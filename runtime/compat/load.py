"""Opens a saved executable as one of PopTorch's executors."""

import os
from collections.abc import Callable
from typing import Any

from ...tiles.errors import SettingError
from ..execution.loaded import AbsentModel, restore_file
from ..options import options as base
from ..options.settings import require_honoured
from .environment import Options
from .executor import PoplarExecutor, typed_errors
from .training import PoplarTrainingExecutor


@typed_errors()
def load(
    filename: str | os.PathLike[str], edit_opts_fn: Callable[[base.Options], Any] | None = None
) -> PoplarExecutor:
    """The options that shaped the program are part of it. The callback sets those of running it."""
    restored = restore_file(filename)
    program, training = restored.executable.program, restored.executable.training
    accumulation = training.accumulation if training else 1
    iterations = program.iterations // accumulation
    options = Options().setTarget(program.target).deviceIterations(iterations)
    options.replicationFactor(program.replicas).Training.gradientAccumulation(accumulation)
    if edit_opts_fn:
        edit_opts_fn(options)
    edited = options.device_iterations, options.replication_factor, options.Training.gradient_accumulation
    if edited != (iterations, program.replicas, accumulation):
        raise SettingError(
            f"{filename} was compiled for {iterations} device iterations, a replication factor of "
            f"{program.replicas} and an accumulation of {accumulation}. "
            "Compile the model again to change that."
        )
    require_honoured(options, restored.executable)
    executor = (PoplarTrainingExecutor if training else PoplarExecutor)(AbsentModel(restored), options)
    executor._restore(restored)
    return executor
