"""Finds the op at which a wrong output first goes wrong: on the tiles, or already in the captured graph."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...compiler.frontend import NO_LINE, Arguments
from ...compiler.ir.graph import Graph, Node
from ...compiler.ir.ops import Aten
from ...compiler.request import CompileRequest
from ...compiler.translate import FREE_OPS
from ...tiles.origin import Origin, Origins, merge_origins
from ..compilation import CompiledFromModel, compile_call
from ..execution.device import Device
from .comparison import Tolerance
from .eager import History, Made, leaving_alone
from .reference import Reference, references


@dataclass(frozen=True)
class Cause:
    origin: Origin
    fused_with: Origins = ()  # if it is wrong only together with these
    is_miscaptured: bool = False  # the tiles run the graph correctly, but the model does something else


UNKNOWN_CAUSE = Cause(Origin("", NO_LINE, ""))


@dataclass(frozen=True)
class Search:
    model: Callable[..., Any]
    compilation: CompiledFromModel
    arguments: Arguments
    tolerance: Tolerance
    wrong: int  # among the result's tensors, and then those of the arguments

    @property
    def output(self) -> int | None:
        """Its number in the graph, which has only the arguments that it changes."""
        captured = self.compilation.captured
        results = len(captured.result_types)
        returned = [*range(results), *(results + index for index in captured.changed_inputs)]
        return returned.index(self.wrong) if self.wrong in returned else None

    def cause(self) -> Cause:
        batching = self.compilation.executable.batching
        for replica in range(batching.replicas):
            own = [self.arguments.micro_batch(*batching.part(n, replica)) for n in range(batching.iterations)]
            if found := self._on_tiles(own) or self._in_capture(own):
                return found
        outputs = self.compilation.captured.graph.outputs
        last = () if self.output is None else outputs[self.output].origins
        return Cause(last[0]) if last else UNKNOWN_CAUSE

    def _on_tiles(self, micro_batches: Sequence[Arguments]) -> Cause | None:
        compilation = self.compilation
        if (wrong := self._first_wrong_node(compilation, micro_batches)) is None:
            return None
        group = _computed_with(wrong, {probe.label for probe in compilation.probes})
        fused = [node for node in compilation.captured.graph.nodes if node in group]
        origins = merge_origins(*(node.origins for node in fused or [wrong]))
        if len(origins) > 1:
            apart = self._keeping(fused)
            if apart.profile.fits and (part := self._first_wrong_node(apart, micro_batches)):
                return Cause(part.origins[0])
        return Cause(origins[0], origins[1:])

    def _keeping(self, nodes: Sequence[Node]) -> CompiledFromModel:
        """A program that fuses none of these with the op that reads it."""
        captured, settings = self.compilation.captured, replace(self.compilation.settings, report_folder=None)
        captured = replace(captured, graph=replace(captured.graph, checks=(*captured.graph.checks, *nodes)))
        with warnings.catch_warnings(action="ignore"):
            return compile_call(CompileRequest(self.model, self.arguments, settings, captured))

    def _first_wrong_node(
        self, compilation: CompiledFromModel, micro_batches: Sequence[Arguments]
    ) -> Node | None:
        """Runs op by op, and reads from the tiles each value that the output depends on."""
        graph, program = compilation.captured.graph, compilation.executable.program
        if not (copies := [copy for copy in program.outputs if copy.key == self.output]):
            return None
        output = graph.outputs[copies[0].key]
        needed = {node.label: node for node in Graph(graph.nodes, (output,), graph.updates).pruned().nodes}
        probes = defaultdict(list)
        for probe in compilation.probes:
            if probe.label in needed:
                probes[probe.op].append((probe.copy, needed[probe.label]))

        device, first = Device(compilation), None
        device.load_weights({})
        for arguments, right in zip(
            micro_batches, references(compilation.captured, micro_batches), strict=True
        ):
            device.send(program.inputs, list(arguments.tensors.values()))
            for op in program.ops:
                device.run([op], seed=0)
                for copy, node in probes[op.name] if first is None else ():
                    if not self.tolerance.accepts(device.read(copy), right.values[node]):
                        first = first or node
            if not self.tolerance.accepts(device.read(copies[0]), right.values[output]):
                return first if first and first.origins else None
        return None

    def _in_capture(self, micro_batches: Sequence[Arguments]) -> Cause | None:
        """Follows the eager call back from the output, for as long as the graph lacks its values."""
        captured = self.compilation.captured
        with leaving_alone(self.model):
            for arguments, graph in zip(micro_batches, references(captured, micro_batches), strict=True):
                history, given = History(self.model), arguments.map(lambda x: x.clone())
                eager = [*history.run(given), *given.tensors.values()][self.wrong]
                if self.output is None:
                    ours = [*arguments.tensors.values()][self.wrong - len(captured.result_types)]
                else:
                    ours = graph.values[captured.graph.outputs[self.output]]
                if not self.tolerance.accepts(ours, eager) and (made := history.maker_of(eager)):
                    while earlier := next((x for x in made.operands if self._is_absent(x, graph)), None):
                        made = earlier
                    return Cause(made.origin, is_miscaptured=True)
        return None

    def _is_absent(self, made: Made, graph: Reference) -> bool:
        return not any(
            x.dtype == made.value.dtype and self.tolerance.accepts(x, made.value) for x in graph.tensors
        )


def _computed_with(node: Node, readable: Collection[str]) -> set[Node]:
    """It and the nodes before it that compute, back to those whose values the tiles keep."""
    found, waiting = {node}, [node]
    while waiting:
        for operand in waiting.pop().inputs:
            if isinstance(operand.op, Aten) and operand.label not in readable and operand not in found:
                found.add(operand)
                waiting.append(operand)
    return {x for x in found if not (isinstance(x.op, Aten) and x.op.name in FREE_OPS)}
