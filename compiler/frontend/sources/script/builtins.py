"""The nodes of a TorchScript graph that work on Python values, and not on a tensor's elements."""

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from ...calls.quantized import Codes

# A script knows a type as a number, and compares it as one.
_TYPE_NAMES = """
    uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool
    qint8 quint8 qint32 bfloat16
"""
TYPE_NUMBERS = {getattr(torch, name): number for number, name in enumerate(_TYPE_NAMES.split())}
TYPES = dict(enumerate(TYPE_NUMBERS))


def _raise(message: str, *_: Any) -> None:
    raise RuntimeError(message)


def _append(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


def _set_item(container: Any, key: Any, value: Any) -> Any:
    container[key] = value
    return container


def _type_number(x: torch.Tensor | Codes) -> int:
    if isinstance(x, Codes):
        return TYPE_NUMBERS[torch.qint8 if x.values.dtype == torch.int8 else torch.quint8]
    return TYPE_NUMBERS[x.dtype]


def _extended(items: list[Any], more: list[Any]) -> list[Any]:
    items.extend(more)
    return items


BUILTINS: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::ListUnpack": lambda items: items,
    "prim::TupleUnpack": lambda items: items,
    "prim::TupleIndex": operator.getitem,
    "prim::TupleSlice": lambda items, start, end, step: items[start:end:step],
    "prim::CreateObject": SimpleNamespace,
    "prim::EnumValue": lambda member: member.value,
    "prim::EnumName": lambda member: member.name,
    "prim::Uninitialized": lambda: None,
    "prim::unchecked_cast": lambda value: value,
    "prim::RaiseException": _raise,
    "prim::Print": print,
    "prim::dtype": _type_number,
    "prim::device": lambda x: (x.values if isinstance(x, Codes) else x).device,
    "prim::layout": lambda x: 0,  # strided
    "prim::data": lambda x: x.detach(),
    "prim::is_cuda": lambda x: False,
    "prim::is_nested": lambda x: False,
    "prim::is_quantized": lambda x: x.is_quantized,
    "prim::requires_grad": lambda x: False,
    "prim::tolist": lambda x, *_: x.tolist(),
    "aten::size": lambda x, dim=None: list(x.shape) if dim is None else x.shape[dim],
    "aten::dim": lambda x: len(x.shape),
    "aten::numel": lambda x: x.shape.numel(),
    "aten::wait": lambda result: result,  # a fork has run by the time it returns
    # No gradients are recorded in any case.
    "aten::is_grad_enabled": lambda: False,
    "aten::set_grad_enabled": lambda _: None,
    "aten::tensor": lambda data, dtype, *_: torch.tensor(data, dtype=TYPES.get(dtype)),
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
    "aten::mul": operator.mul,
    "aten::slice": lambda items, start, end, step: items[start:end:step],
}

# Where the first argument is a list or a dict. Torch's versions would change a copy of it.
ON_CONTAINERS: dict[str, Callable[..., Any]] = {
    **{
        f"aten::{name}": lambda items, *rest, name=name: getattr(items, name)(*rest)
        for name in ("insert", "pop", "reverse", "clear", "copy", "remove", "get", "setdefault", "update")
    },
    **{
        f"aten::{name}": lambda items, name=name: list(getattr(items, name)())
        for name in ("keys", "values", "items")
    },
    "aten::sort": lambda items, reverse: items.sort(reverse=reverse),
    "aten::add_": _extended,
    "aten::Delete": operator.delitem,
}
