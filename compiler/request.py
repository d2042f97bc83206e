"""All that goes into one compile, and the ways to vary that without touching the user's model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .frontend import Arguments, CapturedModel, capture
from .ir.training import Optimizer
from .settings import Settings


@dataclass(frozen=True)
class CompileRequest:
    model: Callable[..., Any]
    arguments: Arguments  # of a whole call; only their shapes and types count
    settings: Settings
    captured: CapturedModel | None = None  # kept by the changes that leave the graph as it is
    float_type: Any = None  # the torch type that the model's floats are to have

    def with_settings(self, **changes: Any) -> CompileRequest:
        return replace(self, settings=replace(self.settings, **changes))

    def with_iterations(self, count: int) -> CompileRequest:
        batching = replace(self.settings.batching, iterations=count * self.settings.accumulation)
        return replace(self.with_settings(batching=batching), captured=None)

    def with_training(self, **changes: Any) -> CompileRequest:
        assert self.settings.training
        return self.with_settings(training=replace(self.settings.training, **changes))

    def with_optimizer(self, optimizer: Optimizer) -> CompileRequest:
        assert self.settings.training
        is_running = self.settings.training.keeps_running_mean or optimizer.needs_running_mean
        return self.with_training(optimizer=optimizer, keeps_running_mean=is_running)

    def with_accumulation(self, count: int) -> CompileRequest:
        """For the same samples in each step."""
        steps = self.settings.batching.iterations // self.settings.accumulation
        return self.with_training(accumulation=count).with_iterations(steps)

    def with_batch(self, batch: int) -> CompileRequest:
        """For each tensor whose first axis is as long as that of the first."""
        old = (self.arguments.samples,)
        resized = self.arguments.map_batched(
            lambda x: x.new_empty(batch, *x.shape[1:]) if x.shape[:1] == old else x
        )
        return replace(self, arguments=resized, captured=None)

    def with_float_type(self, dtype: Any) -> CompileRequest:
        """As `model.to(dtype)` would leave it, and its float inputs."""
        arguments = self.arguments.map(lambda x: x.to(dtype) if x.is_floating_point() else x)
        return replace(self, arguments=arguments, float_type=dtype, captured=None)

    def capture(self) -> CapturedModel:
        parts = self.settings.batching.micro_batches
        trains = self.settings.training is not None
        return self.captured or capture(
            self.model, self.arguments.micro_batch(0, parts), self.float_type, trains
        )
