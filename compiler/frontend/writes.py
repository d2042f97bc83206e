"""Guards the in-place ops that torch would change when it turns them into copies.

It gives a changed tensor the strides of the op's result, which decide what later views see. And it carries a
write through `expand` or `unfold` back by its rules for gradients, which add and leave zeros. So such an op
works on a copy here, whose elements are then put in their places.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import fx
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor
from torch.multiprocessing.reductions import StorageWeakRef

from ...tiles.errors import Error
from .origins import Notes, op_name

aten = torch.ops.aten
_REPEATING = {"expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid", "unfold"}

_Geometry: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], int]  # shape, strides and offset


class _View(NamedTuple):
    storage: StorageWeakRef
    geometry: _Geometry


class _Aliases:
    """Follows the nodes in order. A region's graph shares storage with the one around it, but no node."""

    def __init__(self) -> None:
        self.repeating: set[fx.Node] = set()  # views from such an op, through any number of others
        self._repeating_views: set[_View] = set()
        self._wholes: dict[StorageWeakRef, _View] = {}
        self._owners: dict[tuple[fx.Graph, StorageWeakRef], fx.Node] = {}

    def follow(self, node: fx.Node) -> None:
        views = _views(node)
        for view in views:
            if _reshapes(node) and self.owner(node) is node.args[0]:
                self._wholes[view.storage], self._owners[node.graph, view.storage] = view, node
            if self._wholes.setdefault(view.storage, view) == view and torch.is_tensor(node.meta["val"]):
                self._owners.setdefault((node.graph, view.storage), node)
        repeats = op_name(node).removeprefix("aten::") in _REPEATING
        through = {
            v.storage for x in node.all_input_nodes if repeats or x in self.repeating for v in _views(x)
        }
        crosses = node.op == "placeholder" or isinstance(node.target, torch._ops.HigherOrderOperator)
        if any(view.storage in through or (crosses and view in self._repeating_views) for view in views):
            self.repeating.add(node)
            self._repeating_views.update(views)

    def owner(self, view: fx.Node) -> fx.Node | None:
        """The whole tensor, if the view's graph has it."""
        return self._owners.get((view.graph, _views(view)[0].storage))


def guard_writes(module: fx.GraphModule, notes: Notes) -> None:
    aliases, changed = _Aliases(), set[fx.GraphModule]()
    for own_module, node in list(_nodes(module)):
        aliases.follow(node)
        for place, target in _written(node).items():
            if target in aliases.repeating:
                _put_back(node, place, target, aliases, notes)
            elif _keeps_strides(node):
                continue
            else:
                _add_after(node, aten.copy_.default, target, _write_to_copy(node, place, target))
            changed.add(own_module)
    for own_module in changed:
        own_module.recompile()


def _keeps_strides(write: fx.Node) -> bool:
    operands = (x for operand in write.all_input_nodes for x in _tensors(operand))
    return write.target is aten.copy_.default or all(x.is_contiguous() for x in operands)


def _nodes(module: fx.GraphModule) -> Iterator[tuple[fx.GraphModule, fx.Node]]:
    """In order. A region of autocast, or with gradients, is a graph of its own."""
    for node in module.graph.nodes:
        if node.op == "get_attr" and isinstance(inner := getattr(module, node.target, None), fx.GraphModule):
            yield from _nodes(inner)
        yield module, node


def _tensors(node: fx.Node) -> list[torch.Tensor]:
    """Those of a plain kind. Capture refuses the others later."""
    value = node.meta.get("val")
    return [
        x
        for x in map(_unwrapped, value if isinstance(value, list | tuple) else [value])
        if isinstance(x, torch.Tensor)
        and x.layout == torch.strided
        and all(isinstance(number, int) for number in (*x.shape, *x.stride(), x.storage_offset()))
        and x.numel()
    ]


def _unwrapped(value: Any) -> Any:
    """Inside `vmap`, only the tensor of the whole batch has storage."""
    while isinstance(value, torch.Tensor) and is_functorch_wrapped_tensor(value):
        value = get_unwrapped(value)
    return value


def _views(node: fx.Node) -> list[_View]:
    return [
        _View(StorageWeakRef(x.untyped_storage()), (tuple(x.shape), x.stride(), int(x.storage_offset())))
        for x in _tensors(node)
    ]


def _reshapes(node: fx.Node) -> bool:
    return torch.Tag.inplace_view in getattr(node.target, "tags", ())


def _written(node: fx.Node) -> dict[int | str, fx.Node]:
    """The arguments whose elements an op changes, by position or keyword."""
    if not isinstance(node.target, torch._ops.OpOverload) or _reshapes(node):
        return {}
    given: dict[int | str, Any] = dict([*enumerate(node.args), *node.kwargs.items()])
    places = [
        position if position < len(node.args) else argument.name
        for position, argument in enumerate(node.target._schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    ]
    return {place: x for place in places if isinstance(x := given.get(place), fx.Node) and _views(x)}


def _write_to_copy(write: fx.Node, place: int | str, target: fx.Node) -> fx.Node:
    if _views(write) == _views(target):
        write.replace_all_uses_with(target)
    copy = _add_after(write, aten.clone.default, target)
    copy.meta["val"] = target.meta["val"]  # for `_keeps_strides`, if the op changes several tensors
    write.prepend(copy)
    if isinstance(place, int):
        write.update_arg(place, copy)
    else:
        write.update_kwarg(place, copy)
    return copy


def _put_back(write: fx.Node, place: int | str, target: fx.Node, aliases: _Aliases, notes: Notes) -> None:
    part, value, owner = _views(target)[0].geometry, target.meta["val"], aliases.owner(target)
    if is_functorch_wrapped_tensor(value):
        raise Error(
            f"{notes.origin(write).source} changes a view from expand or unfold inside vmap. Clone it first."
        )
    if len(_offsets(part).unique()) < value.numel():
        raise Error(
            f"{notes.origin(write).source} changes a view that shows some element twice, as those from "
            "expand and unfold can. Clone it first, or change the tensor that it views."
        )
    if owner is None or owner in aliases.repeating or owner.meta["val"].dtype != value.dtype:
        raise Error(
            f"{notes.origin(write).source} changes a view from expand or unfold, of a tensor that has "
            "another type or is from another region of autocast or gradients. Change that tensor, or a slice."
        )
    places = _add_after(write, _places, part, _views(owner)[0].geometry, str(value.device))
    _add_after(places, aten.put_.default, owner, places, _write_to_copy(write, place, target))


def _add_after(before: fx.Node, function: Any, *args: Any) -> fx.Node:
    with before.graph.inserting_after(before):
        node = before.graph.call_function(function, args)
    node.meta = {key: value for key, value in before.meta.items() if key != "val"}
    return node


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
    return numbers.take(torch.searchsorted(ascending, _offsets(part, device)))
