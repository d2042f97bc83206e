"""Which modules of a model a graph's ops are in, and which of those begin a block."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch

from ..ir.captured import module_entries
from ..ir.graph import Graph, Node
from ..ir.hints import Mark
from .recorder.current import current_recording


@dataclass(frozen=True)
class Opening:
    """Starts a block. As a module's hook it survives copying and pickling, and changes no class or key."""

    name: str | None
    chip: int | None
    source: str

    def __call__(self, *_: Any) -> None:
        if recording := current_recording():
            recording.block = self.mark(recording.anonymous_blocks)
            recording.anonymous_blocks += not self.name

    def mark(self, anonymous_before: int) -> Mark:
        return Mark(self.name or str(anonymous_before), self.chip, self.source)


def opening_of(module: torch.nn.Module) -> Opening | None:
    return next((hook for hook in module._forward_pre_hooks.values() if isinstance(hook, Opening)), None)


def is_container(module: torch.nn.Module) -> bool:
    """Whether it only holds others, and cannot be called."""
    return inspect.getattr_static(module, "forward") is torch.nn.Module.forward


def blocks_by_path(graph: Graph, model: torch.nn.Module) -> dict[Node, Mark]:
    """For a script or a trace, in which no hook runs."""
    modules = model.named_modules(remove_duplicate=False)
    openings = {path: opening for path, module in modules if (opening := opening_of(module))}
    marks, mark, anonymous = dict[Node, Mark](), None, 0
    for number, (node, paths) in enumerate(module_entries(graph.ops())):
        for opening in filter(None, map(openings.get, paths if number else ["", *paths])):
            mark, anonymous = opening.mark(anonymous), anonymous + (not opening.name)
        marks |= {node: mark} if mark else {}
    return marks
