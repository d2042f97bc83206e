"""What the compiler knows of a model. It is plain data, with no weights and none of the user's code."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...tiles.numbers import Shape
from .entry_points import EntryPoints
from .graph import Graph, Node
from .hints import Mark
from .printer import Printer
from .training import Backward


@dataclass(frozen=True)
class Overlaps:
    """The tensors whose host copies the model wants to overlap with its work."""

    inputs: frozenset[int]
    outputs: frozenset[int]
    strays: tuple[str, ...]  # the lines that mark some other tensor


@dataclass(frozen=True, kw_only=True)
class CapturedGraph:
    """Of one micro-batch. Its outputs are the result's tensors, changed inputs, and any gradients."""

    graph: Graph
    name: str  # of the model
    batched_inputs: Mapping[str, Shape]  # those that the caller passed, and not the model's defaults
    result_types: tuple[str, ...]  # torch's names, as all types here
    types: frozenset[str]  # of all its tensors
    changed_inputs: tuple[int, ...]
    printers: tuple[Printer | None, ...]  # for each host function; None where it is Python code of the user's
    blocks: Mapping[Node, Mark]  # for the ops that are in one
    overlaps: Overlaps
    called_modules: frozenset[str]  # their paths; not of a container that the model only iterates over
    buffer_names: Mapping[str, Sequence[str]]  # for each name of a buffer, all that it has
    returns_quantized: bool
    is_module: bool = True  # and not a function that calls some
    is_quantized: bool = False  # if so, the program itself holds weights and scales
    backward: Backward | None = None
    entry_points: EntryPoints | None = None

    @property
    def samples(self) -> int:
        """The first axis of the first tensor is taken for the batch."""
        return next((shape[0] for shape in self.batched_inputs.values() if shape), 1)

    @property
    def served(self) -> Mapping[Node, Node]:
        """The ops that go wherever another one does, each with that one."""
        return own.served if (own := self.backward or self.entry_points) else {}

    def forward_ops(self) -> list[Node]:
        served = self.served
        return [node for node in self.graph.ops() if node not in served]

    def every_name_of(self, buffers: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for buffer in buffers for name in self.buffer_names[buffer])


def module_entries(ops: Sequence[Node]) -> Iterator[tuple[Node, list[str]]]:
    """Each op, with the paths of the modules that it is the first of, from the outermost inwards."""
    before: list[str] = []
    for node in ops:
        parts = node.origins[0].module.split(".") if node.origins[0].module else []
        around = [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
        yield node, [path for path in around if path not in before]
        before = around
