"""Setup: all that goes into one compile, and the ways to vary it without touching the user's model."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ..compiler.frontend.arguments import Arguments
from ..compiler.frontend.capture import Captured, capture
from .options.config import Config


@dataclass(frozen=True)
class Setup:
    model: Callable[..., Any]
    arguments: Arguments  # only their shapes and types count
    config: Config
    captured: Captured | None = None  # kept by the changes that leave the graph as it is
    dtype: torch.dtype | None = None  # that the model's floats are to have

    def with_settings(self, **changes: Any) -> Setup:
        return replace(self, config=replace(self.config, settings=replace(self.config.settings, **changes)))

    def with_iterations(self, count: int) -> Setup:
        return replace(self, config=replace(self.config, iterations=count), captured=None)

    def with_batch(self, batch: int) -> Setup:
        """For each tensor whose first axis is as long as that of the first."""
        old = self.arguments.samples

        def resized(x: torch.Tensor) -> torch.Tensor:
            return x.new_empty(batch, *x.shape[1:]) if x.shape[:1] == (old,) else x

        return replace(self, arguments=self.arguments.map_batched(resized), captured=None)

    def with_dtype(self, dtype: torch.dtype) -> Setup:
        """As `model.to(dtype)` would leave it, and its float inputs."""
        return replace(self, arguments=self.arguments.map(partial(_blank, dtype)), dtype=dtype, captured=None)

    def graph(self) -> Captured:
        if self.captured:
            return self.captured
        micro_batch = self.arguments.micro_batch(0, self.config.micro_batches)
        if self.dtype and isinstance(self.model, torch.jit.ScriptModule):  # it may hold constants too
            return capture(copy.deepcopy(self.model).to(self.dtype), micro_batch)
        return capture(self.model, micro_batch, self.dtype)


def _blank(dtype: torch.dtype, x: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(x, dtype=dtype) if x.is_floating_point() else x
