"""Notes, while a model is captured, what torch does not: lines, open scopes and hints."""

from __future__ import annotations

import contextlib
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any, NamedTuple, TypeAlias

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.traceback import annotate
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ...tiles.errors import Error
from ...tiles.limits import MOST_OPS
from ...tiles.origin import Origin, called_from
from ..hints import NO_HINTS, Hints, Mark
from .frames import callers_stack_level, current_line, model_lines
from .sizes import pieces, too_many_ops

CALL_KEY = "tilesim_call"  # on a node: which of the recording's calls made it

SCOPE_KEY = "tilesim_scope"  # on a node: the loops and branches around it
DATA_ERRORS = (GuardOnDataDependentSymNode, DataDependentOutputException, DynamicOutputShapeException)

_READS_VALUES = (torch.Tensor.numpy, torch.Tensor.__array__)
SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_BUILT_IN = (BuiltinFunctionType, MethodDescriptorType, torch._ops.HigherOrderOperator)
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d", "convolution")
_TRANSPOSED_ARGUMENT = 6
_ASSIGNMENTS = ("__setitem__", "_assign_through_view")

_current: ContextVar[Recording | None] = ContextVar("recording", default=None)
_is_tracing = ContextVar("is_tracing", default=False)


def current_recording() -> Recording | None:
    """None unless a model's forward is being captured."""
    if torch.compiler.is_dynamo_compiling():
        _warn_of_dynamo()
        return None
    return _current.get()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For code that runs on real values in the middle of a capture."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """While a model that export cannot run is traced on real values."""
    token = _is_tracing.set(True)
    try:
        yield
    finally:
        _is_tracing.reset(token)


def refuse_in_trace(name: str) -> None:
    """For what a trace would silently lose."""
    if not torch.compiler.is_dynamo_compiling() and _is_tracing.get():
        raise Error(
            f"{current_line()}: {name} cannot be used in a model that holds scripts or quantized layers, "
            "since such a model is traced. Use the eager float layers."
        )


def _warn_of_dynamo() -> None:
    warnings.warn(
        "tilesim's scopes and markers have no effect in code that torch.compile traces. "
        "Use tilesim.inferenceModel for them.",
        stacklevel=callers_stack_level(),
    )


# Makes Dynamo call it, and not trace it. `torch.compiler.assume_constant_result` would import all of Dynamo.
_warn_of_dynamo._dynamo_marked_constant = True  # type: ignore[attr-defined]


def data_dependence_error(line: str) -> Error:
    return Error(
        f"{line} needs a tensor's values in Python (an `if`, `.item()`, `int()`, or a shape that depends "
        "on data), but values are not known while compiling. Keep the computation in tensors of a fixed "
        "shape, with torch.where, torch.cond or tilesim.dynamic_slice, or pass the value as a plain argument."
        ' The host can run a part with fixed shapes through tilesim.CPU(function, "name"), and any part '
        'under torch.compile(model, backend="tilesim").'
    )


class Level(NamedTuple):
    """One body of a loop or a branch."""

    number: int
    side: int
    own_inputs: int  # of the op, before those that its bodies borrow


Scope: TypeAlias = tuple[Level, ...]  # outermost first


@dataclass
class Call:
    """One call of a torch function by the model."""

    source: str
    name_scopes: tuple[tuple[str, str], ...]  # each with the module that opened it
    hints: Hints = NO_HINTS
    replayed: Origin | None = None  # the op of a script that the call stands for
    op: str | None = None  # the name that the user knows, if the call is a part of that
    block: Mark | None = None
    callers: tuple[str, ...] = ()  # the user's lines that lead to `source`, innermost first


class Recording(TorchFunctionMode):
    """Export keeps only frames named `forward`, so lambdas and helpers would lose their lines without it."""

    def __init__(
        self,
        modules: Mapping[str, torch.nn.Module],
        inputs: Sequence[torch.Tensor],
        stand_ins: Mapping[str, Callable[..., Any]],
        swapped: Mapping[int, torch.Tensor],
    ) -> None:
        """`swapped` has the traced tensor for each of the model's real buffers, by identity."""
        super().__init__()
        self._swapped = swapped
        self.aliased: set[int] = set()  # the real buffers that the model has reached in some other way
        self.host_functions: list[Callable[..., Sequence[torch.Tensor]]] = []
        self.host_reads: list[tuple[torch.Tensor, str]] = []  # what those reach on their own, and who does
        self._stand_ins = stand_ins
        self._op: str | None = None
        self._scope: Scope = ()
        self._bodies = 0
        self.body_runs = 1  # of the innermost open body, in one call
        self._ops = 0
        # For each open body, the tensors that it has met: outer ones with their versions, its own with None.
        self._met: list[dict[int, tuple[torch.Tensor, int | None]]] = []
        self.calls: list[Call] = []
        self.convolutions: list[Call] | None = None  # in the open MultiConv scope, if there is one
        self.block: Mark | None = None  # None before the first
        self.anonymous_blocks = 0
        self.overlapped: dict[int, tuple[torch.Tensor, str]] = {}  # by identity, with the line that marks it
        self._replayed: Origin | None = None
        self._replayed_callers: tuple[str, ...] = ()
        self._paths = {id(module): path for path, module in modules.items()}
        self._name_scopes: list[tuple[str, str]] = []
        self._makers: dict[int, tuple[torch.Tensor, Call]] = {}
        # By identity. Holding the tensors keeps their ids from being reused.
        self._read: dict[int, torch.Tensor] = {}
        self._from_inputs = {id(x): x for x in inputs}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with self:
                yield
        finally:
            _current.reset(token)

    @contextlib.contextmanager
    def replaying(self, origin: Origin, callers: tuple[str, ...] = ()) -> Iterator[None]:
        self._replayed, self._replayed_callers = origin, callers
        try:
            yield
        except DATA_ERRORS:
            raise data_dependence_error(called_from(origin.source, callers)) from None
        finally:
            self._replayed = None

    @contextlib.contextmanager
    def naming(self, op: str | None) -> Iterator[None]:
        outer, self._op = self._op, op
        try:
            yield
        finally:
            self._op = outer

    def new_body_number(self) -> int:
        self._bodies += 1
        return self._bodies

    @contextlib.contextmanager
    def inside(self, *level: int, trips: int = 1) -> Iterator[None]:
        if self.convolutions is not None:
            raise Error(
                f"{current_line()} is a loop or a branch inside a MultiConv. Open the scope in its body."
            )
        self._scope += (Level(*level),)
        self._met.append({})
        outer_runs, self.body_runs = self.body_runs, self.body_runs * trips
        try:
            with annotate({SCOPE_KEY: self._scope}), self.naming(None):
                yield
        finally:
            self._scope, self.body_runs, met = self._scope[:-1], outer_runs, self._met.pop()
        if any(version is not None and x._version != version for x, version in met.values()):
            raise Error(
                f"{current_line()}: the body changes an outer tensor in place, but it is captured only once. "
                "Pass the tensor in, return its new value, and assign that afterwards."
            )

    def enter_host_function(self, function: Callable[..., Sequence[torch.Tensor]]) -> int:
        self.host_functions.append(function)
        return len(self.host_functions) - 1

    def has_read(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._read

    def body_has_read(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._met[-1]

    def depends_on_inputs(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._from_inputs

    def hint(self, tensor: torch.Tensor, **changes: Any) -> None:
        """Change the hints of the call that last gave `tensor`."""
        if id(tensor) in self._makers:
            call = self._makers[id(tensor)][1]
            call.hints = replace(call.hints, **changes)

    def push_name_scope(self, name: str) -> None:
        owners = (id(frame.f_locals.get("self")) for frame, _ in traceback.walk_stack(sys._getframe()))
        self._name_scopes.append((next((self._paths[o] for o in owners if o in self._paths), ""), name))

    def pop_name_scope(self) -> None:
        if not self._name_scopes:
            raise Error(f"{current_line()} closes a name scope, but none is open.")
        self._name_scopes.pop()

    def _line(self) -> str:
        return self._replayed.source if self._replayed else current_line()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A cache object or a closure may hold a buffer too, and export swaps it only in its module.
        if self._swapped and (aliased := self._swapped.keys() & _by_identity((args, kwargs))):
            self.aliased |= aliased
            args, kwargs = tree_map_only(torch.Tensor, lambda x: self._swapped.get(id(x), x), (args, kwargs))
        if func in _READS_VALUES and type(args[0]) is not torch.Tensor:
            raise data_dependence_error(current_line())
        func = _without_data_attribute(func, args)
        func = _assign_through_view if func is torch.Tensor.__setitem__ and _has_scalars(args[1]) else func
        # Code for the real chip may name it as a device.
        args = tuple(map(_on_host, args)) if func is torch.Tensor.to else args
        kwargs = {key: _on_host(value) if key == "device" else value for key, value in (kwargs or {}).items()}
        source, callers = model_lines()
        callers = self._replayed_callers if self._replayed else callers
        call = Call(source, tuple(self._name_scopes), NO_HINTS, self._replayed, self._op, self.block, callers)
        self.calls.append(call)
        if _name(func) in self._stand_ins and _is_torchs_op(func):
            call.op, func = f"aten::{_name(func)}", partial(self._stand_ins[_name(func)], self)
        operands = _by_identity((args, kwargs))
        for met in self._met:
            met |= {
                key: (x, None if x.is_inference() else x._version)
                for key, x in operands.items()
                if key not in met
            }
        ops = pieces(_name(func), args, kwargs)
        if self._ops + ops > MOST_OPS:
            raise too_many_ops(self._line())
        with annotate({CALL_KEY: len(self.calls) - 1}):
            result = func(*args, **kwargs)
        # Asking for a shape is no op. An assignment is one, though it gives nothing.
        self._ops += ops if _by_identity(result) or _name(func) in _ASSIGNMENTS else 0
        if any(isinstance(item, SYMBOLS) for item in tree_leaves(result)):
            raise data_dependence_error(self._line())
        for met in self._met:
            met |= {key: (x, None) for key, x in _by_identity(result).items() if key not in met}
        self._read |= operands
        if not operands.keys().isdisjoint(self._from_inputs):
            self._from_inputs |= _by_identity(result)
        if self.convolutions is not None and _is_plain_convolution(func, args, kwargs):
            self.convolutions.append(call)
        # A call that merely hands its argument back, as `contiguous` may, has made nothing.
        if isinstance(result, torch.Tensor) and (
            id(result) not in self._makers or _is_in_place(func, kwargs)
        ):
            self._makers[id(result)] = result, call
        return result


def _by_identity(values: Any) -> dict[int, torch.Tensor]:
    return {id(x): x for x in tree_leaves(values) if isinstance(x, torch.Tensor)}


def _without_data_attribute(func: Any, args: tuple[Any, ...]) -> Any:
    """Export loses track of a tensor behind `.data`."""
    if getattr(func, "__self__", None) is not torch._C.TensorBase.data:
        return func
    if len(args) == 1:
        return torch.Tensor.detach
    if (args[0].shape, args[0].dtype) != (args[1].shape, args[1].dtype):
        raise Error(f"{current_line()} changes a tensor's shape or type through .data. Make a new tensor.")
    return torch.Tensor.copy_


def _has_scalars(index: Any) -> bool:
    """Whether an index has tensors, all of which act as plain integers."""
    items = [
        x for x in (index if isinstance(index, tuple) else [index]) if isinstance(x, torch.Tensor | list)
    ]
    return bool(items) and all(
        isinstance(x, torch.Tensor) and not x.dim() and x.dtype != torch.bool for x in items
    )


def _assign_through_view(x: torch.Tensor, index: Any, value: Any) -> None:
    """Export can read at such an index, but not assign."""
    x[index][...] = value


def _name(func: Callable[..., Any]) -> str:
    return getattr(func, "__name__", "").partition(".")[0]


def _is_torchs_op(func: Callable[..., Any]) -> bool:
    """And not a function, or a library's op, of the same name."""
    if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(func).startswith("aten.")
    # A mode cannot see the op inside one of torch's Python functions.
    return isinstance(func, _BUILT_IN) or func is torch.nn.functional.dropout


def _is_in_place(func: Callable[..., Any], kwargs: dict[str, Any]) -> bool:
    return _name(func).endswith("_") or bool(kwargs.get("inplace"))


def _is_plain_convolution(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if _name(func) == "convolution":
        return not (args[_TRANSPOSED_ARGUMENT] if len(args) > _TRANSPOSED_ARGUMENT else kwargs["transposed"])
    return _name(func) in _CONVOLUTIONS


def _on_host(value: Any) -> Any:
    return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("ipu") else value
