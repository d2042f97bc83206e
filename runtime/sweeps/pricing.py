"""Plans and prices one point from its graph alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ...compiler.frontend.arguments import bind
from ...compiler.frontend.capture import Captured
from ...tiles.errors import Error
from ...tiles.numbers import Shape
from ..compilation import replanned
from ..options.config import Config
from ..setup import Setup


@dataclass(frozen=True)
class Blueprint:
    """What a compile needs to know of a model and one micro-batch. It holds no tensor and no user's code."""

    captured: Captured
    inputs: Mapping[str, tuple[Shape, torch.dtype]]
    buffer_names: tuple[str, ...]


def figures(blueprint: Blueprint, config: Config, micro_batches: int) -> dict[str, Any]:
    inputs = {}
    for name, (shape, dtype) in blueprint.inputs.items():
        if not shape and micro_batches > 1:
            raise Error(f"The input {name} has no first axis to cut into {micro_batches} micro-batches.")
        whole = (shape[0] * micro_batches, *shape[1:]) if shape else ()
        inputs[name] = torch.empty(whole, dtype=dtype, device="meta")
    model = _hollow_model(blueprint.buffer_names)
    _, data = replanned(Setup(model, bind(model, (), inputs), config, blueprint.captured))
    peaks = data["memory"]["peak_by_tile"]
    return {
        "fits": data["fits"],
        "samples_per_second": data["samples_per_second"],
        "seconds": data["seconds"],
        "cycles": data["cycles"]["total"],
        "fullest_tile_bytes": max(peaks),
        "chips_used": len(peaks) // data["target"]["tiles"],
        "sram_bytes": len(peaks) * data["target"]["tile_bytes"],
    }


class _Hollow(torch.nn.Module):
    def forward(self, /, **inputs: torch.Tensor) -> None:
        """Never runs, since the graph is given."""


def _hollow_model(buffer_names: tuple[str, ...]) -> torch.nn.Module:
    """The compile checks `updatableNamedBuffers` against the model's buffers."""
    model = _Hollow()
    for name in buffer_names:
        *path, leaf = name.split(".")
        module: torch.nn.Module = model
        for part in path:
            if not hasattr(module, part):
                module.add_module(part, torch.nn.Module())
            module = module.get_submodule(part)
        module.register_buffer(leaf, torch.empty(0))
    return model
