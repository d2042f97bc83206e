"""Setup: all that goes into one compile, and the ways to vary it without touching the user's model."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..compiler.frontend.arguments import Arguments
from ..compiler.frontend.capture import Captured
from ..tiles.errors import Error
from .options.config import Config


@dataclass(frozen=True)
class Setup:
    model: Callable[..., Any]
    arguments: Arguments  # only their shapes and types count
    config: Config
    captured: Captured | None = None  # kept by the changes that leave the graph as it is

    def with_settings(self, **changes: Any) -> Setup:
        return replace(self, config=replace(self.config, settings=replace(self.config.settings, **changes)))

    def with_iterations(self, count: int) -> Setup:
        return replace(self, config=replace(self.config, iterations=count), captured=None)

    def with_batch(self, batch: int) -> Setup:
        """For each tensor whose first axis is as long as that of the first."""
        old = self.arguments.samples

        def resized(x: torch.Tensor) -> torch.Tensor:
            return x.new_empty(batch, *x.shape[1:]) if x.shape[:1] == (old,) else x

        return replace(self, arguments=self.arguments.map(resized), captured=None)

    def with_dtype(self, dtype: torch.dtype) -> Setup:
        """As `model.to(dtype)` would leave it, but on a copy whose weights have no values."""
        if not isinstance(self.model, torch.nn.Module) or isinstance(self.model, torch.jit.ScriptModule):
            raise Error("Only an nn.Module can be converted to another type. Wrap the function in one.")

        def converted(x: torch.Tensor) -> torch.Tensor:
            blank = torch.empty_like(x, dtype=dtype if x.is_floating_point() else x.dtype)
            return (
                torch.nn.Parameter(blank, requires_grad=False) if isinstance(x, torch.nn.Parameter) else blank
            )

        blanks = {id(x): converted(x) for x in (*self.model.parameters(), *self.model.buffers())}
        return Setup(copy.deepcopy(self.model, blanks), self.arguments.map(converted), self.config)
