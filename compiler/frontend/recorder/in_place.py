"""Ops that write to their arguments, such as `add_` and `add.out`, as pure ops and writes to memory."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from functools import cache
from math import prod
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ....tiles.errors import Error
from ....tiles.numbers import row_major
from ..torch_private import (
    DATA_ERRORS,
    OpOverload,
    UnsupportedOperatorException,
    tree_leaves,
)
from .formulas import has_gradient

if TYPE_CHECKING:
    from .dispatch import DispatchMode

aten = torch.ops.aten


def _is_written(parameter: Any) -> bool:
    return bool(parameter.alias_info and parameter.alias_info.is_write)


def by_name(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All of an op's arguments in the order of its schema, defaults included."""
    return {
        parameter.name: args[n] if n < len(args) else kwargs.get(parameter.name, parameter.default_value)
        for n, parameter in enumerate(op._schema.arguments)
    }


@cache
def pure_form(op: OpOverload) -> OpOverload | None:
    """Its last results are the new values of what `op` writes to."""
    name = re.sub(r"^__i(?=\w+shift)|(?<!_)_$", lambda found: found[0][:-1], op.overloadpacket.__name__)
    ours = [_typed(parameter) for parameter in op._schema.arguments if not parameter.is_out]
    packets = (getattr(torch.ops.aten, name + suffix, None) for suffix in ("_functional", ""))
    for packet in filter(None, packets if op.namespace == "aten" else ()):
        for pure in (getattr(packet, variant) for variant in packet.overloads()):
            theirs = pure._schema.arguments
            # A factory also takes the type and the device, which `out` has.
            shared = [_typed(p) for p in theirs if not p.kwarg_only or _typed(p) in ours]
            if shared == ours and not pure._schema.is_mutable:
                return pure  # type: ignore[no-any-return]
    return None


def _typed(parameter: Any) -> tuple[str, str]:
    return parameter.name if parameter.kwarg_only else "", str(parameter.type)


def write(
    dispatcher: DispatchMode, op: OpOverload, pure: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """The pure op, a cast, and a write."""
    given, schema = by_name(op, args, kwargs), op._schema
    written = [parameter for parameter in schema.arguments if _is_written(parameter)]
    targets = tree_leaves([given[parameter.name] for parameter in written])
    shapes = [x.shape for x in targets]
    outs = {parameter.name for parameter in written if parameter.is_out}
    keywords = {name: arg for name, arg in kwargs.items() if name not in outs}
    if "dtype" not in given and any(parameter.name == "dtype" for parameter in pure._schema.arguments):
        keywords["dtype"] = targets[0].dtype
    positional = [given[parameter.name] for parameter in schema.arguments if not parameter.kwarg_only]
    with dispatcher:
        results = tree_leaves(pure(*positional, **keywords))
    if "_functional" not in pure.__name__:  # such a form has made the same checks
        with contextlib.suppress(*DATA_ERRORS, UnsupportedOperatorException):
            op(*args, **kwargs)  # for torch's own checks
    is_followed = has_gradient(*tree_leaves(positional))
    if is_followed and any(dispatcher.memory.alias(x).storage.misleads_autograd for x in targets):
        raise Error(
            f"{dispatcher.line()} takes a gradient through a change in place, to a tensor that has a view at "
            "an index that is known only at run time. Assign instead, as in x[i] = x[i] + y."
        )
    for x, shape, new in zip(targets, shapes, results[-len(targets) :], strict=True):
        with dispatcher:
            value = dispatcher.memory.read(new if new.dtype == x.dtype else new.to(x.dtype))
        if new.shape == shape:
            dispatcher.memory.write(x, value)
        elif outs:
            _note_reshape(dispatcher, x, None)
            dispatcher.memory.forget_views(x)
            dispatcher.memory.allocate(x.resize_(new.shape), value)
        else:
            raise RuntimeError(f"output with shape {list(shape)} doesn't match {list(new.shape)}")
    others, own = iter(results), iter(given[parameter.name] for parameter in written)
    returned = [next(own if returns.alias_info else others) for returns in schema.returns]
    return tuple(returned) if len(returned) > 1 else next(iter(returned), None)


def reshape_in_place(
    dispatcher: DispatchMode, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]
) -> Tensor:
    """The tensor becomes the view that the op's pure form gives."""
    x: Tensor = args[0]
    before = _geometry(dispatcher, x)
    with dispatcher:
        if op is aten.set_.source_Tensor:
            view = args[1]
        elif op.overloadpacket in (aten.resize_, aten.resize_as_):
            view = _resized(
                dispatcher, x, args[1] if op.overloadpacket is aten.resize_ else args[1].shape, **kwargs
            )
        elif (pure := pure_form(op)) and pure.is_view:
            view = pure(*args, **kwargs)
        else:
            raise dispatcher.unsupported(op._schema.name)
    op(*args, **kwargs)
    is_shared = dispatcher.memory.alias(view).storage is dispatcher.memory.alias(x).storage
    if not is_shared or before != _geometry(dispatcher, x):
        _note_reshape(dispatcher, x, before)
        if not is_shared and op.overloadpacket is not aten.set_:
            dispatcher.memory.forget_views(x)
        dispatcher.memory.bind(x, dispatcher.memory.alias(view))
    return x


def _resized(dispatcher: DispatchMode, x: Tensor, shape: Sequence[int], memory_format: Any = None) -> Tensor:
    if list(shape) == list(x.shape) and memory_format is None:
        return x
    if memory_format not in (None, torch.contiguous_format):
        raise dispatcher.unsupported("aten::resize_")
    whole, start = prod(dispatcher.memory.alias(x).storage.value.shape), int(x.storage_offset())
    if start + prod(shape) <= whole:
        return x.as_strided(shape, row_major(tuple(shape)))
    if x.numel() and not (x.is_contiguous() and x.numel() == whole):
        raise dispatcher.unsupported("aten::resize_")
    return torch.nn.functional.pad(x.flatten(), (0, prod(shape) - x.numel())).view(shape)


def _geometry(dispatcher: DispatchMode, x: Tensor) -> tuple[Any, ...]:
    return dispatcher.memory.alias(x).storage, x.shape, x.stride(), x.storage_offset()


def _note_reshape(dispatcher: DispatchMode, x: Tensor, before: tuple[Any, ...] | None) -> None:
    alias = dispatcher.memory.alias(x)
    if (alias.view or alias.storage).scope != dispatcher.tape.scope:
        raise _reshape_error(dispatcher.line(), "a tensor outside its loop or branch")
    if alias.storage.outer is not None and alias.parent is None:
        dispatcher.reshaped.append((x, before, dispatcher.line()))


def require_shapes_restored(dispatcher: DispatchMode) -> None:
    """A call may reshape a tensor that outlives it, if it undoes that."""
    for x, before, line in dispatcher.reshaped:
        if before != _geometry(dispatcher, x):
            raise _reshape_error(line, "an input or of one of the model's tensors")


def _reshape_error(line: str, tensor: str) -> Error:
    return Error(
        f"tilesim cannot capture {line}, which changes the shape or the storage of {tensor} in place. "
        "Use the op's form that gives a new tensor."
    )
