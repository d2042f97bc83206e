"""Which modules of a model a graph's ops are in, and which of those begin a block."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..graph import Graph, Node
from ..hints import Mark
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


def entries(ops: Sequence[Node]) -> Iterator[tuple[Node, list[str]]]:
    """Each op, with the paths of the modules that it is the first of, from the outermost inwards."""
    before: list[str] = []
    for node in ops:
        parts = node.origins[0].module.split(".") if node.origins[0].module else []
        around = [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
        yield node, [path for path in around if path not in before]
        before = around


def blocks_by_path(graph: Graph, model: torch.nn.Module) -> dict[Node, Mark]:
    """For a script or a trace, in which no hook runs."""
    modules = model.named_modules(remove_duplicate=False)
    openings = {path: opening for path, module in modules if (opening := opening_of(module))}
    marks, mark, anonymous = dict[Node, Mark](), None, 0
    for number, (node, paths) in enumerate(entries(graph.ops())):
        for opening in filter(None, map(openings.get, paths if number else ["", *paths])):
            mark, anonymous = opening.mark(anonymous), anonymous + (not opening.name)
        marks |= {node: mark} if mark else {}
    return marks
