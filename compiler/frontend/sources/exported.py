"""Replays graphs that torch.export or Dynamo made earlier, so that their ops keep their first origins."""

import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from ....tiles.origin import Origin
from ..frames import NO_LINE, stored_callers, stored_line
from ..recorder.current import current_recording
from ..torch_private import OpOverload, tree_flatten_spec, tree_unflatten

aten = torch.ops.aten
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_READS_NUMBER = (aten.item.default, aten._local_scalar_dense.default)
_TAKES_TENSOR_TOO = (aten.select.int, aten.select_scatter.default, operator.ge, operator.le, operator.lt)


def _frames(node: fx.Node) -> list[tuple[str, str]]:
    return _FRAME.findall(node.meta.get("stack_trace") or "")[::-1]


def source_of(node: fx.Node) -> str | None:
    return stored_line(_frames(node))


class GraphReplay(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, origin_of: Callable[[fx.Node], Origin]) -> None:
        super().__init__(module)
        self.extra_traceback, self._origin_of = False, origin_of

    def run_node(self, node: fx.Node) -> Any:
        if (recording := current_recording()) is None:
            return super().run_node(node)
        operands = [self.env[operand] for operand in node.all_input_nodes]
        # Export reads an index without axes as a number, and checks its range. The tiles do both.
        if (
            node.target in _READS_NUMBER
            and node.users
            and all(x.target in _TAKES_TENSOR_TOO for x in node.users)
        ):
            return operands[0]
        if node.target is aten._assert_scalar.default and any(map(torch.is_tensor, operands)):
            return None
        with recording.replaying(self._origin_of(node), stored_callers(_frames(node))):
            value = super().run_node(node)
        if isinstance(value, fx.GraphModule):  # a branch, or a region of autocast or gradients
            return partial(GraphReplay(value, self._origin_of).run)
        return value


def _origin(node: fx.Node) -> Origin:
    paths = ["", *(path for path, _ in node.meta.get("nn_module_stack", {}).values())]
    op = node.target._schema.name if isinstance(node.target, OpOverload) else ""
    return Origin(op, source_of(node) or NO_LINE, paths[-1])


def as_module(program: ExportedProgram) -> torch.nn.Module:
    module: Any = program.module()

    def forward(*args: Any, **kwargs: Any) -> Any:
        inputs = tree_flatten_spec((args, kwargs), program.call_spec.in_spec)
        outputs = GraphReplay(module, _origin).run(*inputs, enable_io_processing=False)
        return tree_unflatten(outputs, program.call_spec.out_spec)

    module.forward = forward
    return module  # type: ignore[no-any-return]
