"""Hashes of all that shapes a program: what a cache entry, or a saved file, must match."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from ...compiler.graph import FIRST_PLACE, Graph, Node
from ...compiler.ops import Constant, Control, MultiConv
from ...compiler.recipe import main_tensor

# Raise it when some model's final graph changes. The digests of the first revision have no prefix.
_REVISION = "2:"


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()


def graph_digest(graph: Graph) -> str:
    """Weights are evaluated afresh, so only their shapes, names and packing count."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}

    def described(node: Node) -> Any:
        op: Any = node.op
        if isinstance(op, Constant):
            op = (main_tensor(op.recipe), op.recipe_shape, op.packing)
        elif isinstance(op, MultiConv):
            op = (op.group, [described(member) for member in op.members])
        elif isinstance(op, Control):
            op = {**vars(op), "bodies": [graph_digest(body) for body in op.bodies]}
        op = op if node.place == FIRST_PLACE else (op, node.place)
        return op, [numbers[operand] for operand in node.inputs], node.shape, node.dtype.name

    ends = [numbers[node] for node in (*graph.outputs, *(node for pair in graph.updates for node in pair))]
    return digest([described(node) for node in graph.nodes], len(graph.outputs), ends)


def saved_digest(graph: Graph) -> str:
    return _REVISION + graph_digest(graph)


def is_of_other_revision(saved: str) -> bool:
    """Whether the same model may have another graph now."""
    return not saved.startswith(_REVISION)


@cache
def compiler_digest() -> str:
    package = Path(__file__).parents[2]
    files = sorted(
        path for layer in ("tiles", "compiler", "runtime") for path in (package / layer).rglob("*.py")
    )
    return digest([path.read_bytes() for path in files])
