"""Hashes that say whether a stored program is of a given model. They are the same in every process."""

import dataclasses
import hashlib
from collections.abc import Mapping, Set
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .ir.captured import CapturedGraph
from .ir.graph import Graph, Node
from .ir.hints import NO_HINTS, Group
from .ir.ops import Aten, Constant, Control, Input, State
from .ir.recipe import main_tensor
from .partition.blocks import places_of_blocks
from .settings import Settings


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(_spelled_out(parts)).encode(errors="backslashreplace")).hexdigest()


def _spelled_out(value: Any) -> Any:
    """The repr of a target leaves parts out, and that of a set has no fixed order."""
    if isinstance(value, list | tuple):
        return [_spelled_out(item) for item in value]
    if dataclasses.is_dataclass(value):
        return [_spelled_out(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping | Set):
        return sorted(map(repr, map(_spelled_out, value.items() if isinstance(value, Mapping) else value)))
    return value


@cache
def compiler_digest() -> str:
    """Changes with each release of tilesim or of torch."""
    package = Path(__file__).parents[1]
    layers = ("tiles", "compiler", "simulator", "reports", "runtime")
    files = sorted(path for layer in layers for path in (package / layer).rglob("*.py"))
    return digest([path.read_bytes() for path in files], version("torch"))


def graph_digest(graph: Graph) -> str:
    """Of a captured graph, which no pass changes. Only the names and shapes of weights count."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}

    def described(node: Node) -> Any:
        op: Any = node.op
        if isinstance(op, Aten):
            known = [op.known.checksum()] if op.known else []  # these values shape the program
            op = (
                op.name,
                op.args,
                op.result,
                _changed(op.hints, NO_HINTS),
                *known,
                *filter(None, [op.random_key]),
            )
        elif isinstance(op, State):
            op = (op.name,)
        elif isinstance(op, Control):
            op = {**vars(op), "bodies": [graph_digest(body) for body in op.bodies]}
        elif isinstance(op, Constant | Input):
            op = main_tensor(op.recipe) if isinstance(op, Constant) else (op.index, op.name)
        return type(node.op).__name__, op, [numbers[x] for x in node.inputs], node.shape, node.dtype.name

    ends = graph.outputs, [node for pair in graph.updates for node in pair], graph.checks
    return digest(
        [described(node) for node in graph.nodes], [[numbers[node] for node in own] for own in ends]
    )


def _changed(value: Any, default: Any) -> dict[str, Any]:
    """So that a new field with a default changes no digest. Nor does a line that has moved."""
    fields = {name: own for name, own in vars(value).items() if own != getattr(default, name)}
    fields.pop("source", None)
    return {name: _changed(own, Group()) if isinstance(own, Group) else own for name, own in fields.items()}


def model_digest(captured: CapturedGraph, settings: Settings) -> str:
    """Of the model, and of the options that change what a call means. It starts with who wrote it."""
    places = places_of_blocks(captured, settings)
    own = digest(
        graph_digest(captured.graph),
        [places[node] for node in captured.forward_ops()] if len(set(places.values())) > 1 else (),
        [(short, long, policy.is_summed) for short, (long, policy) in settings.anchors.items()],
        sorted(settings.updatable_buffers),
        (settings.checks_floats, settings.computes_in_half, settings.clips_half),
        *filter(None, [settings.training, settings.float8, settings.integer_weights]),
    )
    return _release_prefix() + own


def _release_prefix() -> str:
    return f"{compiler_digest()[:16]}:"


def is_of_other_release(model_digest: str) -> bool:
    """Whether the same model may have another graph now."""
    return not model_digest.startswith(_release_prefix())
