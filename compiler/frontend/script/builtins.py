"""The nodes of a TorchScript graph that work on Python values, and not on a tensor's elements."""

import operator
from collections.abc import Callable
from typing import Any

import torch


def _raise(message: str, *_: Any) -> None:
    raise RuntimeError(message)


def _append(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


def _set_item(container: Any, key: Any, value: Any) -> Any:
    container[key] = value
    return container


BUILTINS: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::ListUnpack": lambda items: items,
    "prim::TupleUnpack": lambda items: items,
    "prim::TupleIndex": operator.getitem,
    "prim::Uninitialized": lambda: None,
    "prim::unchecked_cast": lambda value: value,
    "prim::RaiseException": _raise,
    "prim::Print": print,
    "prim::dtype": lambda x: x.dtype,
    "prim::device": lambda x: x.device,
    "prim::layout": lambda x: x.layout,
    "prim::data": lambda x: x.detach(),
    "prim::is_cuda": lambda x: False,
    "prim::is_nested": lambda x: False,
    "prim::is_quantized": lambda x: x.is_quantized,
    "prim::requires_grad": lambda x: False,
    "aten::size": lambda x, dim=None: list(x.shape) if dim is None else x.shape[dim],
    "aten::dim": lambda x: len(x.shape),
    "aten::len": len,
    "aten::list": list,
    "aten::append": _append,
    "aten::extend": list.extend,
    "aten::_set_item": _set_item,
    "aten::__getitem__": operator.getitem,
    "aten::__contains__": operator.contains,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::__not__": operator.not_,
    "aten::format": str.format,
    "aten::str": str,
    "aten::warn": lambda *_: None,
    "aten::Int": int,
    "aten::Float": float,
    "aten::Bool": bool,
    "aten::IntImplicit": int,
    "aten::FloatImplicit": float,
    "aten::ScalarImplicit": torch.Tensor.item,
    # Tracing records a convolution with the settings of its back ends.
    "aten::_convolution": lambda *args: torch.convolution(*args[:9]),
}

# Where no argument is a tensor. Lists may hold anything, which torch's own versions cannot take from Python.
ON_PLAIN_VALUES: dict[str, Callable[..., Any]] = {
    "aten::eq": operator.eq,
    "aten::ne": operator.ne,
    "aten::add": operator.add,
    "aten::slice": lambda items, start, end, step: items[start:end:step],
}
