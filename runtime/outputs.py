"""Edits a captured graph for the options that decide what a call returns and keeps."""

import difflib
from dataclasses import dataclass, replace

from ..compiler.expression import call, elementwise
from ..compiler.frontend.capture import Captured
from ..compiler.graph import Graph, IsExclusive, Node, rewrite_everywhere
from ..compiler.ops import Constant, State
from ..compiler.recipe import ModelTensor
from ..tiles.errors import Error, SettingError
from ..tiles.numbers import FLOAT, HALF
from .enums import OutputMode
from .names import tensor_names
from .options.config import Config
from .options.options import OutputRule


@dataclass(frozen=True)
class Returned:
    """The graph's outputs are the result's tensors, the changed inputs, and then the anchors."""

    graph: Graph
    periods: tuple[int, ...]  # after every how many iterations each is copied to the host
    totals: dict[str, Node]  # the states in which outputs add up, which each call starts at zero


def returned(captured: Captured, config: Config) -> Returned:
    graph = (
        _in_half(captured.graph) if config.computes_in_half and not captured.is_quantized else captured.graph
    )
    anchors = [_anchor(graph, long_name) for long_name, _ in config.anchors.values()]
    rules = [config.outputs] * len(captured.result_types)
    rules += [OutputRule(OutputMode.All, 1)] * len(captured.changed_inputs)
    rules += [rule for _, rule in config.anchors.values()]

    outputs, updates = [*graph.outputs, *anchors], list(graph.updates)
    totals: dict[str, Node] = {}
    for index, (output, rule) in enumerate(zip(outputs, rules, strict=True)):
        if rule.mode == OutputMode.Sum and config.iterations > 1 and output.size:
            name = f"sum of output {index}"
            totals[name] = Node(State(name), (), output.shape, output.dtype)
            total = elementwise(call("add", totals[name], output), output.dtype, output.origins)
            outputs[index] = replace(total, place=output.place)
            updates.append((totals[name], outputs[index]))
    nodes = tuple(dict.fromkeys([*graph.nodes, *totals.values(), *outputs]))
    graph = _with_updatable(
        Graph(nodes, tuple(outputs), tuple(updates), graph.checks), config.updatable_buffers
    )
    return Returned(graph, tuple(_period(rule, config.iterations) for rule in rules), totals)


def _in_half(graph: Graph) -> Graph:
    return rewrite_everywhere(
        graph, lambda node, _: replace(node, dtype=HALF) if node.dtype == FLOAT else None
    )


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
