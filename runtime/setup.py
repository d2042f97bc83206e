"""Setup: all that goes into one compile, and the ways to vary it without touching the user's model."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import torch

from ..compiler.frontend.arguments import Arguments
from ..compiler.frontend.capture import Captured, capture
from ..compiler.frontend.export import one_at_a_time
from ..compiler.frontend.module_state import owner_of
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
        if self.dtype is None:
            return capture(self.model, micro_batch)
        if isinstance(self.model, torch.jit.ScriptModule):
            return capture(copy.deepcopy(self.model).to(self.dtype), micro_batch)
        capturing = _Capturing(self.model, micro_batch)
        with one_at_a_time:
            held = (*capturing.named_parameters(), *capturing.named_buffers())
            blanks = {name: _blank(self.dtype, x) for name, x in held}
            return cast(Captured, torch.func.functional_call(capturing, blanks, ()))


class _Capturing(torch.nn.Module):
    """Lets `functional_call` stand other tensors in for those of a model while it is captured."""

    def __init__(self, model: Callable[..., Any], arguments: Arguments) -> None:
        super().__init__()
        self.owner, self._capture = owner_of(model), partial(capture, model, arguments)

    def forward(self) -> Captured:
        return self._capture()


def _blank(dtype: torch.dtype, x: torch.Tensor) -> torch.Tensor:
    if not x.is_floating_point():
        return x
    empty = torch.empty_like(x, dtype=dtype)
    return torch.nn.Parameter(empty, requires_grad=False) if isinstance(x, torch.nn.Parameter) else empty
