"""An executor's chips, as one call of `generate` uses them."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch

from ...compiler.settings import Generation, Settings
from ...reports.profile import Profile
from ...simulator.execution import RngState
from ..compiled import CompiledCall, priced
from ..generation import Shapes, settings_for
from .device import Device


class GeneratingChips:
    def __init__(
        self,
        settings: Settings,
        load: Callable[[Shapes, Settings], Device],
        rng: RngState,
        forward: Callable[..., Any],
    ) -> None:
        """`forward` runs any other call of the model, on chips of its own, which leaves the cache alone."""
        self.settings, self._load, self._rng, self.forward = settings, load, rng, forward
        self.priced: tuple[CompiledCall, Callable[[], Profile]] | None = None  # the last search

    def start(self, shapes: Shapes, expected: Generation) -> None:
        self._device = self._load(shapes, settings_for(self.settings, expected))
        self._device.clear_totals()

    def run(self, entry_point: str, inputs: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        return self._device.enter(entry_point, inputs, self._rng)

    def finish(self, done: Generation) -> None:
        compiled = self._device.compiled
        ignored = self.settings.ignored_with(compiled.executable.program.chips)
        self.priced = (
            compiled,
            cache(lambda: priced(compiled.executable, compiled.arguments, ignored, generation=done)[1]),
        )
