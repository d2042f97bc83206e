"""Writes through `expand` and `unfold`, which torch carries back to their base by its rules for gradients.

Those rules add where they should replace, and zero the gaps between windows. Here the write goes to a copy,
whose elements are then put in their places.
"""

from typing import Any, TypeAlias

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from ...tiles.errors import Error
from .origins import Notes, op_name

aten = torch.ops.aten
_REPEATING = {"expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid", "unfold"}

_Geometry: TypeAlias = tuple[list[int], list[int], int]  # shape, strides and offset


def redirect_writes(module: fx.GraphModule, notes: Notes) -> None:
    owners: dict[StorageWeakRef, fx.Node] = {}
    repeating: set[fx.Node] = set()
    for node in list(module.graph.nodes):
        storages = _storages(node)
        if isinstance(node.meta.get("val"), torch.Tensor) and storages:
            owners.setdefault(next(iter(storages)), node)
        viewed = [operand for operand in node.all_input_nodes if storages & _storages(operand)]
        if op_name(node).removeprefix("aten::") in _REPEATING or repeating.intersection(viewed):
            repeating.add(node)
        for place, view in _written(node).items():
            if view in repeating and view.meta["val"].numel():
                _redirect(node, place, view, owners[next(iter(_storages(view)))], notes)
    if repeating:
        module.recompile()


def _storages(node: fx.Node) -> set[StorageWeakRef]:
    value = node.meta.get("val")
    return {
        StorageWeakRef(x.untyped_storage())
        for x in (value if isinstance(value, list | tuple) else [value])
        if isinstance(x, torch.Tensor) and x.layout == torch.strided
    }


def _written(node: fx.Node) -> dict[int | str, fx.Node]:
    """The arguments whose elements an op changes, by position or keyword."""
    if not isinstance(node.target, torch._ops.OpOverload) or torch.Tag.inplace_view in node.target.tags:
        return {}
    given: dict[int | str, Any] = dict([*enumerate(node.args), *node.kwargs.items()])
    places = [
        position if position < len(node.args) else argument.name
        for position, argument in enumerate(node.target._schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    ]
    return {place: given[place] for place in places if isinstance(given.get(place), fx.Node)}


def _redirect(write: fx.Node, place: int | str, view: fx.Node, owner: fx.Node, notes: Notes) -> None:
    part, whole = _geometry(view), _geometry(owner)
    if len(_offsets(part).unique()) < view.meta["val"].numel():
        raise Error(
            f"{notes.origin(write).source} changes a view that shows some element twice, as those from "
            "expand and unfold can. Clone it first, or change the tensor that it views."
        )

    def add(function: Any, *args: Any) -> fx.Node:
        node = write.graph.call_function(function, args)
        node.meta = {key: value for key, value in write.meta.items() if key != "val"}
        return node

    if _storages(write) == _storages(view):
        write.replace_all_uses_with(view)
    with write.graph.inserting_before(write):
        copy = add(aten.clone.default, view)
    if isinstance(place, int):
        write.update_arg(place, copy)
    else:
        write.update_kwarg(place, copy)
    with write.graph.inserting_before(write.next):
        add(aten.put_.default, owner, add(_places, part, whole, str(view.meta["val"].device)), copy)


def _geometry(node: fx.Node) -> _Geometry:
    x = node.meta["val"]
    return list(x.shape), list(x.stride()), x.storage_offset()


def _offsets(geometry: _Geometry, device: str = "cpu") -> torch.Tensor:
    """Where each element lies in the storage."""
    shape, strides, start = geometry
    offsets = torch.full((), start, device=device)
    for size, stride in zip(shape, strides, strict=True):
        offsets = offsets.unsqueeze(-1) + torch.arange(size, device=device) * stride
    return offsets


def _places(part: _Geometry, whole: _Geometry, device: str) -> torch.Tensor:
    """For each element of a view, its number among those of the whole tensor."""
    ascending, numbers = _offsets(whole, device).flatten().sort()
    return numbers[torch.searchsorted(ascending, _offsets(part, device))]
