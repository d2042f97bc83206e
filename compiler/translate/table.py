"""The table of translations, and the pass that applies it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ...tiles.errors import WAYS_AROUND, UnsupportedOpError
from ...tiles.numbers import COMPLEX, FOREIGN, Ints
from ...tiles.origin import called_from
from ..ir.graph import Graph, IsExclusive, Node, rewrite_everywhere
from ..ir.known import KnownIndices
from ..ir.ops import Aten
from ..settings import Settings
from .builder import Builder, UnsupportedError

# Takes a builder and the op's arguments in schema order, and gives the node that stands for it.
Translation: TypeAlias = Callable[..., Node]
_Function = TypeVar("_Function", bound=Translation)

TRANSLATIONS: dict[str, Translation] = {}
FREE_OPS: set[str] = set()  # views and fills: folding them into a constant would only cost memory
INDEX_ARGUMENTS: dict[str, int] = {}  # the argument whose values an op would like to know, by position

_PLACES_SHOWN = 3
_FOREIGN = "the tiles hold only dense floats, signed integers, uint8 and bools"


def translates(
    names: str, free: bool = False, indices: int | None = None
) -> Callable[[_Function], _Function]:
    """Enter a function for some overloads, as in "add.Tensor relu". A bare name is the default one."""

    def enter(function: _Function) -> _Function:
        for name in names.split():
            overload = name if "." in name else f"{name}.default"
            TRANSLATIONS[overload] = function
            if free:
                FREE_OPS.add(overload)
            if indices is not None:
                INDEX_ARGUMENTS[overload] = indices
        return function

    return enter


def translate(graph: Graph, settings: Settings) -> Graph:
    refused: dict[Node, str] = {}
    memos: dict[object, list[Any]] = defaultdict(list)
    common: dict[object, Any] = {}
    on_chip = cache(settings.for_planning)

    def rule(node: Node, _: IsExclusive) -> Node | None:
        if not isinstance(node.op, Aten):
            return None
        try:
            if settings.disallowed_ops & {
                node.origins[0].op,
                node.origins[0].op.rstrip("_"),
                _packet(node.op),
            }:
                raise UnsupportedError("disallowed by the options")
            return _translated(
                node, node.op, on_chip(node.place.chip), memos[node.op.call, node.inputs], common
            )
        except UnsupportedError as error:
            refused[node] = str(error)
            return None

    translated = rewrite_everywhere(graph, rule)
    if needed := {node: refused[node] for node in translated.all_nodes() if node in refused}:
        raise _refusal(needed)
    if any(node.dtype in (FOREIGN, COMPLEX) for node in translated.all_nodes()):
        raise UnsupportedOpError(f"The model returns a tensor of another type, but {_FOREIGN}.")
    return translated


def _translated(node: Node, op: Aten, settings: Settings, memo: list[Any], common: dict[object, Any]) -> Node:
    args = op.bind(node.inputs)
    known = _known(op.known, args) if op.known else {}
    builder = Builder(
        node.shape,
        node.dtype,
        node.origins,
        op.result or 0,
        op.hints,
        settings,
        known,
        memo,
        op.random_key,
        common,
    )
    if any(x.dtype in (FOREIGN, COMPLEX) for x in (node, *node.inputs)):
        raise UnsupportedError(_FOREIGN)
    if node.size == 0:
        return builder.full(0)
    if any(isinstance(arg, complex) for arg in op.args):
        raise UnsupportedError("with a complex number")
    if op.name not in TRANSLATIONS:
        raise UnsupportedError("")
    is_first = not memo
    result = TRANSLATIONS[op.name](builder, *args)
    if is_first and memo and memo[0] is result:
        # `rewrite` would label a copy, and the op's other results would compute the original again.
        result = memo[0] = replace(result, label=node.label)
    assert (result.shape, result.dtype) == (node.shape, node.dtype), f"{op.name} was mistranslated"
    if any(x.size == 0 for x in node.inputs) and _reads_empty(result, set(node.inputs)):
        raise UnsupportedError("on an empty tensor")
    return result


def _known(known: KnownIndices, args: tuple[Any, ...]) -> dict[Node, Ints]:
    given = args[known.argument]
    pairs = zip(given if isinstance(given, list) else [given], known.values, strict=True)
    return {x: np.broadcast_to(values, x.shape) for x, values in pairs if values is not None and x.size}


def _reads_empty(node: Node, seen: set[Node]) -> bool:
    """No step can read an empty tensor, so a translation must have done without them."""
    if node.size == 0 or node in seen:
        return node.size == 0
    seen.add(node)
    return any(_reads_empty(operand, seen) for operand in node.inputs)


def _packet(op: Aten) -> str:
    name = op.name.partition(".")[0]
    return name if "::" in name else f"aten::{name}"


def _refusal(refused: dict[Node, str]) -> UnsupportedOpError:
    places: dict[tuple[str, str], dict[str, None]] = {}
    for node, reason in refused.items():
        assert isinstance(node.op, Aten)
        origin, needed = node.origins[0], _packet(node.op)
        reason = reason or ("" if needed == origin.op else f"needs {needed}")
        places.setdefault((origin.op, reason), {})[called_from(origin.place, node.op.callers)] = None
    ops = sorted({op for op, _ in places})
    lines = [f"Unsupported ops found in compiled model: [{', '.join(ops)}]"]
    for (op, reason), found in sorted(places.items(), key=lambda item: item[0]):
        shown = list(found)
        more = f", and {len(shown) - _PLACES_SHOWN} more" if len(shown) > _PLACES_SHOWN else ""
        lines.append(f"  {op}{f' ({reason})' if reason else ''} at {', '.join(shown[:_PLACES_SHOWN])}{more}")
    lines.append(WAYS_AROUND)
    return UnsupportedOpError("\n".join(lines), ops)
