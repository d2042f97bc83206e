"""Blueprint: what a compile reads of a captured model, without its weights or any of the user's code."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...compiler.frontend.arguments import Arguments
from ...compiler.frontend.capture import Captured
from ...compiler.frontend.structure import flatten
from ...tiles.numbers import Shape


@dataclass(frozen=True)
class Blueprint:
    captured: Captured
    inputs: Mapping[str, tuple[Shape, torch.dtype]]  # of one micro-batch, without the model's defaults


def blueprint_of(captured: Captured, arguments: Arguments) -> Blueprint:
    unread: dict[str, Any] = {"model_tensors": {}, "host_functions": ()}
    return Blueprint(
        replace(captured, result=flatten(None, "")[0], **unread),
        {name: (tuple(x.shape), x.dtype) for name, x in arguments.batched.items()},
    )
