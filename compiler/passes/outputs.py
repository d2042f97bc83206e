"""The passes for the options that decide what a call returns and keeps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...tiles.errors import Error, SettingError
from ...tiles.numbers import ELEMENT_TYPES, FLOAT, HALF, INT, LONG, DType
from ...tiles.origin import NO_LINE, Origin
from ..ir.captured import CapturedGraph
from ..ir.entry_points import SHARED_STATE
from ..ir.expression import call, elementwise
from ..ir.graph import Graph, IsExclusive, Node, rewrite_everywhere
from ..ir.names import tensor_names, tensor_to_anchor
from ..ir.ops import Aten, Constant, Input, Operand, State
from ..ir.recipe import ModelTensor
from ..ir.training import MICRO_BATCH
from ..settings import OutputPolicy, Settings
from ..training import add_updates, recompute
from ..translate import FREE_OPS


class Outputs:
    """They are the result's tensors, the changed inputs, and then the anchors."""

    def __init__(self, captured: CapturedGraph, settings: Settings) -> None:
        self._captured, self._settings, batching = captured, settings, settings.batching
        if unknown := [name for name in settings.updatable_buffers if name not in captured.buffer_names]:
            raise Error(f"updatableNamedBuffers names {unknown[0]!r}, but the model has no such buffer.")
        trained = captured.backward.weights if captured.backward else ()
        if (
            settings.broadcasts_buffers
            and batching.replicas > 1
            and len(captured.graph.updates) > len(trained)
        ):
            raise Error(
                "PopTorch does not support broadcasting buffers, and nor does tilesim. The model changes a "
                "buffer, of which each replica has its own. Use broadcastBuffers(False)."
            )
        policies = [settings.outputs] * len(captured.result_types)
        policies += [OutputPolicy()] * len(captured.changed_inputs)
        policies += [policy for _, policy in settings.anchors.values()]
        self.periods = tuple(period_of(policy, batching.iterations) for policy in policies)
        self._summed = [
            n for n, policy in enumerate(policies) if policy.is_summed and batching.iterations > 1
        ]
        self.result_types = captured.result_types
        if settings.outputs.is_summed and batching.iterations > 1:
            if captured.returns_quantized:
                raise SettingError("OutputMode.Sum cannot add quantized tensors. Return x.dequantize().")
            self.result_types = tuple(
                "int64" if _is_narrow_integer(ELEMENT_TYPES.get(name, FLOAT)) else name
                for name in self.result_types
            )

    def totals(self, graph: Graph) -> tuple[str, ...]:
        """The states in which outputs or micro-batches add up, and others that each call starts at zero."""
        sums = (total_name(index) for index in self._summed if graph.outputs[index].size)
        names = (state.op.name for state, _ in graph.updates if isinstance(state.op, State))
        return *sums, *(name for name in dict.fromkeys(names) if name.startswith((MICRO_BATCH, SHARED_STATE)))

    def passes(self) -> dict[str, Callable[[Graph], Graph]]:
        """Those that the options call for."""
        settings, passes = self._settings, dict[str, Callable[[Graph], Graph]]()
        if (training := settings.training) and (backward := self._captured.backward):
            anchors = [name for name, _ in settings.anchors.values()]
            passes["add_updates"] = partial(
                add_updates,
                backward=backward,
                training=training,
                anchors=anchors,
                replicas=settings.batching.replicas,
            )
        if settings.computes_in_half and not self._captured.is_quantized:
            passes["in_half"] = partial(_in_half, clips=settings.clips_half)
        if settings.anchors or self._summed:
            passes["add_outputs"] = self._with_outputs
        if names := self._captured.every_name_of(settings.updatable_buffers):
            passes["updatable_buffers"] = partial(_with_updatable, names=names)
        if training and backward and training.recomputation != "none":
            passes["recompute"] = partial(
                recompute, checkpoints=backward.checkpoints, mode=training.recomputation
            )
        return passes

    def _with_outputs(self, graph: Graph) -> Graph:
        outputs, anchors = list(graph.outputs), self._settings.anchors.values()
        if anchors and not self._settings.training:  # a training step has added its own
            tensors = tensor_names(graph)
            outputs += [tensor_to_anchor(tensors, name) for name, _ in anchors]
        updates, added = list(graph.updates), list[Node]()
        for index in (index for index in self._summed if outputs[index].size):
            state, total, outputs[index] = _summed(total_name(index), outputs[index])
            updates.append((state, total))
            added += [state, total]
        nodes = tuple(dict.fromkeys([*graph.nodes, *added, *outputs]))
        return Graph(nodes, tuple(outputs), tuple(updates), graph.checks)


def _is_narrow_integer(dtype: DType) -> bool:
    return dtype.kind in "biu" and dtype.itemsize < INT.itemsize


def _summed(name: str, output: Node) -> tuple[Node, Node, Node]:
    """The running total, its next value, and the result. Types widen as they do in `torch.sum`."""
    dtype = FLOAT if output.dtype.kind == "f" else LONG if _is_narrow_integer(output.dtype) else output.dtype
    state = Node(State(name), (), output.shape, dtype)
    total = replace(elementwise(call("add", state, output), dtype, output.origins), place=output.place)
    if output.dtype.kind != "f" or output.dtype == FLOAT:
        return state, total, total
    return state, total, replace(elementwise(total, output.dtype, output.origins), place=output.place)


def _in_half(graph: Graph, clips: bool) -> Graph:
    clip = Aten("clamp.default", (Operand(0), -HALF.largest, HALF.largest), None, False)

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


def period_of(policy: OutputPolicy, iterations: int) -> int:
    if (period := policy.period or iterations) > iterations:
        raise SettingError(f"The output period {period} is longer than the {iterations} device iterations.")
    return period


def total_name(index: int) -> str:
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

    return rewrite_everywhere(graph, rule)
