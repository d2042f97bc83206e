"""Runs a captured graph with CPU torch, to learn what each of its nodes should hold."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from ...compiler.frontend import TORCH_TYPES, Arguments, CapturedModel, call_op, evaluate
from ...compiler.ir import ops
from ...compiler.ir.graph import Graph, Node


class Reference:
    """One micro-batch."""

    def __init__(
        self, captured: CapturedModel, arguments: Arguments, states: dict[str, torch.Tensor]
    ) -> None:
        """Leaves the new values in `states`."""
        self._captured, self._states = captured, states
        self.tensors: list[torch.Tensor] = []  # all of them, from every trip of a loop
        self.values = self._run(captured.graph, list(arguments.tensors.values()))
        for state, new in captured.graph.updates:
            assert isinstance(state.op, ops.State)
            states[state.op.name] = self.values[new]

    def _run(self, graph: Graph, given: Sequence[torch.Tensor]) -> dict[Node, Any]:
        values: dict[Node, Any] = {}
        for node in Graph(graph.nodes, graph.outputs, graph.updates).pruned().nodes:
            values[node] = self._value(node, [values[x] for x in node.inputs], given)
        self.tensors += [x for x in values.values() if isinstance(x, torch.Tensor)]
        return values

    def _value(self, node: Node, inputs: list[Any], given: Sequence[torch.Tensor]) -> Any:
        match op := node.op:
            case ops.Input() | ops.Parameter():
                return given[op.index]
            case ops.Constant():
                return evaluate(op.recipe, self._captured.model_tensors).detach()
            case ops.State() if op.name in self._states:
                return self._states[op.name]
            case ops.State():
                return self._captured.model_tensors[op.name]().detach().clone()
            case ops.Aten():
                if op.name.startswith("as_strided"):  # capture has made its strides those of dense rows
                    inputs = [x.clone(memory_format=torch.contiguous_format) for x in inputs]
                result = call_op(op.name, op.bind(tuple(inputs)))
                return result if op.result is None else result[op.result]
            case ops.Member():
                return inputs[0][op.index]
            case ops.Print():
                return inputs[0]
            case ops.HostCall():
                return self._captured.host_functions[op.function](*(x.clone() for x in inputs))
            case ops.Custom():
                return self._captured.kernels[op.name](inputs, node.shape[1], TORCH_TYPES[node.dtype])
            case ops.Branch():
                body = op.bodies[not inputs[0]]
                values = self._run(body, inputs)
                return [values[node] for node in body.outputs]
            case ops.Loop():
                return self._loop(op, inputs)
        raise AssertionError(f"a captured graph has no {type(op).__name__}")

    def _loop(self, op: ops.Loop, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        (body,), own = op.bodies, op.carried + op.sequences
        carried, trips = inputs[: op.carried], []
        for trip in range(op.trips):
            values = self._run(body, [*carried, *(x[trip] for x in inputs[op.carried : own]), *inputs[own:]])
            carried = [values[new] for _, new in body.updates]
            trips.append([values[node] for node in body.outputs])
        return [*carried, *map(torch.stack, zip(*trips, strict=True))]


def references(captured: CapturedModel, micro_batches: Iterable[Arguments]) -> Iterator[Reference]:
    """Those of one replica, whose buffers go on from one to the next."""
    states: dict[str, torch.Tensor] = {}
    return (Reference(captured, arguments, states) for arguments in micro_batches)
