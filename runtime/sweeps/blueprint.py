"""Blueprint: what a compile reads of a captured model, without its weights or any of the user's code."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import torch

from ...compiler.frontend.arguments import Arguments
from ...compiler.frontend.capture import Captured
from ...compiler.frontend.structure import flatten
from ...tiles.numbers import Shape
from ..stages.blocks import opening_of

_STACK = "nn_module_stack"
_NO_VALUES = torch.empty(0)


@dataclass(frozen=True)
class Blueprint:
    outline: torch.nn.Module
    captured: Captured
    inputs: Mapping[str, tuple[Shape, torch.dtype]]  # of one micro-batch


def blueprint_of(owner: torch.nn.Module, captured: Captured, arguments: Arguments) -> Blueprint:
    # Of the exported program, the automatic split asks only which modules were called.
    paths = {path for node in captured.exported.graph.nodes for path, _ in node.meta.get(_STACK, {}).values()}
    calls = SimpleNamespace(meta={_STACK: {path: (path, None) for path in paths}})
    exported: Any = SimpleNamespace(graph=SimpleNamespace(nodes=[calls]))
    return Blueprint(
        _outline(owner, {}),
        replace(
            captured, result=flatten(None, "")[0], model_tensors={}, exported=exported, host_functions=()
        ),
        {name: (tuple(x.shape), x.dtype) for name, x in arguments.tensors.items()},
    )


class _Callable(torch.nn.Module):
    def forward(self) -> None:
        """Never runs. It tells a layer from a container."""


def _outline(module: torch.nn.Module, made: dict[int, torch.nn.Module]) -> torch.nn.Module:
    """The same tree of modules, with their blocks and the names of their buffers."""
    if id(module) not in made:
        is_container = inspect.getattr_static(type(module), "forward") is torch.nn.Module.forward
        outline = made[id(module)] = torch.nn.Module() if is_container else _Callable()
        if opening := opening_of(module):
            outline.register_forward_pre_hook(opening)
        for name, _ in module.named_buffers(recurse=False, remove_duplicate=False):
            outline._buffers[name] = _NO_VALUES
        for name, inner in module._modules.items():
            outline._modules[name] = None if inner is None else _outline(inner, made)
    return made[id(module)]
