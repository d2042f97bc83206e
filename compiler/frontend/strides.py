"""`as_strided` reads storage, which the graph knows nothing of. This makes it read a dense tensor."""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from ...tiles.errors import Error
from .origins import Notes

aten = torch.ops.aten
_DENSE: dict[str, Any] = {"memory_format": torch.contiguous_format}


def storage_order(x: torch.Tensor) -> list[int] | None:
    """The axes from the outermost in memory, or None if the elements overlap or have gaps."""
    order = sorted(range(x.dim()), key=lambda axis: -x.stride()[axis])
    step = 1
    for axis in reversed(order):
        if x.shape[axis] > 1 and x.stride(axis) != step:
            return None
        step *= x.shape[axis]
    return order


def _owner(node: fx.Node) -> fx.Node:
    """The node that made the storage which this one views."""
    maker = node.all_input_nodes[0] if node.target is operator.getitem else node
    is_view = isinstance(maker.target, torch._ops.OpOverload) and maker.target.is_view
    return _owner(maker.all_input_nodes[0]) if is_view else node


def _refusal(source: str) -> Error:
    return Error(
        f"{source} reads a tensor's storage by strides, but the tiles hold only the elements of that tensor. "
        "Clone it first, and stay inside it."
    )


def refuse_lost_offsets(program: ExportedProgram, inputs: Iterable[torch.Tensor], notes: Notes) -> None:
    """An input is captured without the storage before it, from whose start a `storage_offset` counts."""
    names = zip(program.graph_signature.user_inputs, inputs, strict=True)
    shifted = {name for name, x in names if x.storage_offset()}
    for node in program.graph.nodes if shifted else ():
        if isinstance(node.target, torch._ops.OpOverload):
            names_given = (argument.name for argument in node.target._schema.arguments)
            given = dict(zip(names_given, node.args, strict=False)) | node.kwargs
            if given.get("storage_offset") is not None and _owner(node.all_input_nodes[0]).name in shifted:
                raise _refusal(notes.origin(node).source)


def read_storage_densely(module: fx.GraphModule, notes: Notes) -> None:
    for node in module.graph.find_nodes(op="call_function", target=aten.as_strided.default):
        owner, view = _owner(node), node.meta["val"]
        whole = owner.meta["val"]
        order, start = storage_order(whole), view.storage_offset() - whole.storage_offset()
        end = start + sum((size - 1) * step for size, step in zip(view.shape, view.stride(), strict=True))
        if not view.numel():
            continue
        if order is None or start < 0 or end >= whole.numel():
            raise _refusal(notes.origin(node).source)
        steps = [(aten.permute.default, (order,), {}), (aten.clone.default, (), _DENSE)]
        with module.graph.inserting_before(node), whole.fake_mode:
            for op, args, kwargs in steps:
                value = op(owner.meta["val"], *args, **kwargs)
                owner = module.graph.call_function(op, (owner, *args), kwargs)
                owner.meta = {**node.meta, "val": value}
        node.args, node.kwargs = (owner, list(view.shape), list(view.stride()), start), {}
    module.recompile()
