"""Graphs as text: a line for each node, with the lines of the model that it came from."""

import os
from dataclasses import replace
from typing import Any

from ...tiles.program.vertices import Window
from . import ops
from .graph import FIRST_PLACE, Graph, Node
from .recipe import ModelTensor, main_tensor


class _Name(str):
    def __repr__(self) -> str:
        return str(self)


def graph_text(graph: Graph) -> str:
    names = {node: _Name(f"%{number}") for number, node in enumerate(graph.all_nodes())}
    return "\n".join(_lines(graph, names))


def _lines(graph: Graph, names: dict[Node, _Name]) -> list[str]:
    lines, place = [], FIRST_PLACE
    for node in graph.nodes:
        if node.place != place and not isinstance(node.op, ops.Constant | ops.State | ops.View):
            place = node.place
            period = f", every {place.period} iterations" if place.period > 1 else ""
            lines.append(f"stage {place.stage}, on chip {place.chip}{period}:")
        call = _describe(node, tuple(names[operand] for operand in node.inputs))
        has_members = isinstance(node.op, ops.MultiConv | ops.Control | ops.HostCall)
        kind = "" if has_members else f": {node.dtype}{list(node.shape)}"
        lines.append(f"{names[node]}{kind} = {call}{_comment(node)}")
        for number, body in enumerate(node.op.bodies if isinstance(node.op, ops.Control) else ()):
            lines += ["else"] * number + [f"    {line}" for line in _lines(body, names)]
    lines += [f"update {names[state]} = {names[value]}" for state, value in graph.updates]
    return [*lines, " ".join(["return", ", ".join(names[node] for node in graph.outputs)]).strip()]


def _comment(node: Node) -> str:
    places = [str(replace(origin, source=os.path.basename(origin.source))) for origin in node.origins]
    return "  # " + "; ".join(places) if places else ""


def _describe(node: Node, names: tuple[str, ...]) -> str:
    op = node.op
    match op:
        case ops.Input():
            return f"input {op.name}"
        case ops.State():
            return f"state {op.name}{_where(op)}"
        case ops.Constant():
            name = main_tensor(op.recipe)
            made = name if isinstance(op.recipe, ModelTensor) else f"folded{f' from {name}' if name else ''}"
            return f"constant {made}{', packed' if op.packing else ''}{_where(op)}"
        case ops.Aten():
            args = ", ".join(map(repr, op.bind(names)))
            return f"aten.{op.name}({args}){'' if op.result is None else [op.result]}"
        case ops.View():
            return f"view({names[0]}, {op.index})"
        case ops.Elementwise():
            in_place = "" if op.overwrites is None else f" in place of {names[op.overwrites]}"
            return op.program.describe(names) + in_place
        case ops.Conv():
            return _convolution(op, names)
        case ops.MultiConv():
            name_of = dict(zip(node.inputs, names, strict=True))
            members = op.bound(node.inputs)
            return _call(
                "multiconv",
                tuple(
                    _convolution(conv, tuple(map(name_of.__getitem__, member.inputs)))
                    for member, conv in members
                ),
            )
        case ops.Member():
            return f"{names[0]}[{op.index}]"
        case ops.Matmul():
            return op.epilogue.describe([_call("matmul" if op.packed else "linear", names[:2]), *names[2:]])
        case ops.Pool():
            return _call(
                f"{type(op).__name__.lower()}_{op.combine}", names, **_sliding(op.window, op.padding)
            )
        case ops.Reduce():
            kind = f"reduce_{op.combine}{'_squares' if op.squares else ''}"
            return _call(kind, names, axes=list(op.axes)) + (f" * {op.factor:g}" if op.factor != 1 else "")
        case ops.Concat():
            return _call("concat", names, axis=op.axis)
        case ops.Collective():
            return _call(op.kind.replace("-", "_").replace(" ", "_"), names, among=op.among)
        case ops.Stash():
            return _call("stash", names, slots=op.slots) + _where(op)
        case ops.Copy() | ops.Gather() | ops.Link() | ops.Unstash() | ops.Load() | ops.Store():
            return _call(type(op).__name__.lower(), names)
        case ops.Scatter():
            in_place = "" if op.overwrites is None else f" in place of {names[0]}"
            return _call(f"scatter_{op.combine}" if op.combine else "scatter", names) + in_place
        case ops.Scan():
            return _call(f"scan_{op.combine}", names)
        case ops.Sort():
            return _call("sort" if op.run == 1 else "merge", names)
        case ops.Custom():
            return _call(f"vertex {op.name}", names)
        case ops.Parameter():
            return f"parameter {op.index}"
        case ops.Loop():
            return _call("loop", names, trips=op.trips, carried=op.carried, sequences=op.sequences)
        case ops.Branch():
            return _call("if", names)
        case ops.HostCall() | ops.Print():
            return _call("print" if isinstance(op, ops.Print) else "on_host", names, function=op.function)
        case ops.BatchNorm():
            return _call("batch_norm", names)


def _where(op: ops.Constant | ops.State | ops.Stash) -> str:
    shared = "".join(f", sharded over {own.among}" for own in getattr(op, "shardings", ()))
    return shared + ", off the chip" * op.is_remote


def _convolution(op: ops.Conv, names: tuple[str, ...]) -> str:
    kind = f"conv{'_transpose' if op.transposed else ''}{len(op.window.size)}d"
    call = _call(kind, names[:2], **_sliding(op.window, op.padding), groups=op.groups)
    return op.epilogue.describe([call, *names[2:]])


def _call(kind: str, names: tuple[str, ...], **settings: Any) -> str:
    return f"{kind}({', '.join([*names, *(f'{key}={value}' for key, value in settings.items())])})"


def _sliding(window: Window, padding: ops.Padding) -> dict[str, Any]:
    settings: dict[str, Any] = {"window": list(window.size), "stride": list(window.stride)}
    if set(window.dilation) != {1}:
        settings["dilation"] = list(window.dilation)
    if set(padding) != {(0, 0)}:
        settings["padding"] = list(padding)
    return settings
