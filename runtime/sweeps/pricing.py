"""Plans and prices one point from its graph alone."""

from typing import Any

import torch

from ...compiler.frontend.arguments import bind
from ...tiles.errors import Error
from ..compilation import replanned
from ..options.config import Config
from ..setup import Setup
from .blueprint import Blueprint


def figures(blueprint: Blueprint, config: Config) -> dict[str, Any]:
    inputs, micro_batches = {}, config.micro_batches
    for name, (shape, dtype) in blueprint.inputs.items():
        if not shape and micro_batches > 1:
            raise Error(f"The input {name} has no first axis to cut into {micro_batches} micro-batches.")
        whole = (shape[0] * micro_batches, *shape[1:]) if shape else ()
        inputs[name] = torch.empty(whole, dtype=dtype, device="meta")
    arguments = bind(lambda **inputs: None, (), inputs)
    _, data = replanned(Setup(torch.nn.Module(), arguments, config, blueprint.captured))
    peaks = data["memory"]["peak_by_tile"]
    return {
        "fits": data["fits"],
        "samples_per_second": data["samples_per_second"],
        "seconds": data["seconds"],
        "cycles": data["cycles"]["total"],
        "fullest_tile_bytes": max(peaks),
        "chips_used": len(data["cycles"]["chips"]),
        "sram_bytes": len(peaks) * data["target"]["tile_bytes"],
    }
