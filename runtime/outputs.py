"""Edits a captured graph for the options that decide what a call returns and keeps."""

import difflib
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..compiler.expression import call, elementwise
from ..compiler.frontend.capture import Captured
from ..compiler.frontend.dtypes import TILE_TYPES
from ..compiler.frontend.frames import NO_LINE
from ..compiler.frontend.quantized import Codes
from ..compiler.graph import Graph, IsExclusive, Node, rewrite_everywhere
from ..compiler.ops import Aten, Constant, Input, Operand, State
from ..compiler.recipe import ModelTensor
from ..compiler.translate import FREE_OPS
from ..tiles.errors import Error, SettingError
from ..tiles.numbers import FLOAT, HALF, INT, LONG, DType
from ..tiles.origin import Origin
from .enums import OutputMode
from .executable import Executable
from .names import tensor_names
from .options.config import Config
from .options.options import OutputRule


@dataclass(frozen=True)
class Returned:
    """The graph's outputs are the result's tensors, the changed inputs, and then the anchors."""

    graph: Graph
    result_types: tuple[torch.dtype, ...]
    periods: tuple[int, ...]  # after every how many iterations each is copied to the host
    totals: dict[str, Node]  # the states in which outputs add up, which each call starts at zero


def returned(captured: Captured, config: Config) -> Returned:
    graph, result_types = captured.graph, captured.result_types
    if config.computes_in_half and not captured.is_quantized:
        graph = _in_half(graph, config.clips_half)
    anchors = [_anchor(graph, long_name) for long_name, _ in config.anchors.values()]
    rules = [config.outputs] * len(result_types)
    rules += [OutputRule(OutputMode.All, 1)] * len(captured.changed_inputs)
    rules += [rule for _, rule in config.anchors.values()]
    if config.outputs.mode == OutputMode.Sum and config.iterations > 1:
        if captured.result.holds(Codes):
            raise SettingError("OutputMode.Sum cannot add quantized tensors. Return x.dequantize().")
        result_types = tuple(
            torch.int64 if _is_narrow_integer(TILE_TYPES.get(t, FLOAT)) else t for t in result_types
        )

    outputs, updates = [*graph.outputs, *anchors], list(graph.updates)
    totals: dict[str, Node] = {}
    added: list[Node] = []
    for index, (output, rule) in enumerate(zip(outputs, rules, strict=True)):
        if rule.mode == OutputMode.Sum and config.iterations > 1 and output.size:
            name = _total_name(index)
            totals[name], total, outputs[index] = _summed(name, output)
            updates.append((totals[name], total))
            added += [totals[name], total]
    nodes = tuple(dict.fromkeys([*graph.nodes, *added, *outputs]))
    updatable = captured.every_name_of(config.updatable_buffers)
    graph = _with_updatable(Graph(nodes, tuple(outputs), tuple(updates), graph.checks), updatable)
    return Returned(graph, result_types, tuple(_period(rule, config.iterations) for rule in rules), totals)


def _is_narrow_integer(dtype: DType) -> bool:
    return dtype.kind in "biu" and dtype.itemsize < INT.itemsize


def _summed(name: str, output: Node) -> tuple[Node, Node, Node]:
    """The running total, its next value, and the result. Types widen as they do in `torch.sum`."""
    dtype = FLOAT if output.dtype == HALF else LONG if _is_narrow_integer(output.dtype) else output.dtype
    state = Node(State(name), (), output.shape, dtype)
    total = replace(elementwise(call("add", state, output), dtype, output.origins), place=output.place)
    if output.dtype != HALF:
        return state, total, total
    return state, total, replace(elementwise(total, HALF, output.origins), place=output.place)


def _in_half(graph: Graph, clips: bool) -> Graph:
    largest = float(np.finfo(HALF).max)
    clip = Aten("clamp.default", (Operand(0), -largest, largest), None, False)

    def rule(node: Node, _: IsExclusive) -> Node | None:
        if node.dtype != FLOAT:
            return None
        node = replace(node, dtype=HALF)
        is_view = isinstance(node.op, Aten) and node.op.name in FREE_OPS and node.inputs
        if not clips or is_view or not isinstance(node.op, Aten | Input | Constant):
            return node
        origins = node.origins or (Origin("aten::clamp", NO_LINE, ""),)
        return Node(clip, (node,), node.shape, HALF, origins)

    return rewrite_everywhere(graph, rule)


def _anchor(graph: Graph, name: str) -> Node:
    names = tensor_names(graph)
    if name not in names:
        close = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, names, n=1))
        raise Error(f"There is no tensor {name} to anchor.{close} getTensorNames() lists them.")
    return names[name]


def _period(rule: OutputRule, iterations: int) -> int:
    if rule.period > iterations:
        raise SettingError(
            f"The output period {rule.period} is longer than the {iterations} device iterations."
        )
    return iterations if rule.mode in (OutputMode.Final, OutputMode.Sum) else rule.period


def require_honoured(config: Config, stored: Executable) -> None:
    """A stored program keeps its own settings. Options may leave them out, but not ask for others."""
    rule, program = config.outputs, stored.program
    results = stored.outputs[: len(stored.result_types)]
    is_summed = any(_total_name(index) in stored.totals for index in range(len(results)))
    contradicted = {
        "outputMode": rule.mode != OutputMode.Default
        and (
            any(output.period != _period(rule, program.iterations) for output in results)
            or is_summed != (rule.mode == OutputMode.Sum and program.iterations > 1)
        ),
        "inputReplicaGrouping": config.input_groups not in ((), stored.input_groups),
        "enableStochasticRounding": config.settings.rounds_stochastically > program.rounds_stochastically,
    }
    if names := [name for name, differs in contradicted.items() if differs]:
        raise SettingError(f"The executable was compiled with other options: {names[0]}. Compile it again.")


def _total_name(index: int) -> str:
    return f"sum of output {index}"


def _with_updatable(graph: Graph, names: tuple[str, ...]) -> Graph:
    """As states they are folded into nothing else, so each can be loaded alone."""

    def rule(node: Node, _: IsExclusive) -> Node | None:
        recipe = node.op.recipe if isinstance(node.op, Constant) else None
        return (
            replace(node, op=State(recipe.name))
            if isinstance(recipe, ModelTensor) and recipe.name in names
            else None
        )

    return rewrite_everywhere(graph, rule) if names else graph
