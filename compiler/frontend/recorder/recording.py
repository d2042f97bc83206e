"""The function mode, which notes what the dispatcher cannot see: lines, modules, open scopes and hints."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ....tiles.errors import Error
from ....tiles.limits import MOST_OPS
from ....tiles.numbers import row_major
from ....tiles.origin import Origin, called_from
from ...ir.entry_points import SHARED_STATE
from ...ir.hints import Mark
from ...ir.ops import State
from ...ir.recipe import filled
from ..frames import current_line, model_lines
from ..kernel import RowKernel
from ..torch_private import (
    FAKE_TENSOR_LOGGER,
    HigherOrderOperator,
    OpOverload,
    OpOverloadPacket,
    as_compiling,
    is_forward_ad_on,
    new_fake_mode,
    without_autograd,
    without_dynamo,
)
from .autograd import LOSSES, AutogradNotes
from .current import as_current, current_recording
from .dispatch import DispatchMode
from .memory import FakeMemory
from .sites import ModulePaths, scoped_path
from .sizes import pieces, too_many_ops
from .tape import Call, CallSite, Entry, Level, Tape

_BUILT_IN = (BuiltinFunctionType, MethodDescriptorType, HigherOrderOperator)
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d", "convolution", "convolution_backward")
_TRANSPOSED_ARGUMENT = 6
_VIEW_ATTRIBUTES = {"T", "mT", "H", "mH", "real", "imag", "data"}

# A fake tensor logs the traceback of each shape error before it raises it. In a capture, raising is enough.
logging.getLogger(FAKE_TENSOR_LOGGER).addFilter(lambda record: not (record.exc_info and current_recording()))


class Recording(TorchFunctionMode):
    def __init__(
        self,
        owner: torch.nn.Module,
        weights: Mapping[int, str],
        registered: Collection[int],
        stand_ins: Mapping[str, Callable[..., Any]],
        float_type: torch.dtype | None = None,
        trains: bool = False,
    ) -> None:
        super().__init__()
        self._fake_mode, self._stand_ins = new_fake_mode(), stand_ins
        self.tape = Tape(self._site)
        self.autograd = AutogradNotes() if trains else None
        self.tape.random_keys = {} if trains else None
        self.memory = FakeMemory(self.tape, self._fake_mode, weights, registered, float_type)
        self.dispatcher = DispatchMode(self.tape, self.memory, self.line)
        self.modules = ModulePaths(owner)
        self.host_functions: list[Callable[..., Sequence[Tensor]]] = []
        self.kernels: dict[str, RowKernel] = {}
        self.host_reads: list[tuple[Tensor, str]] = []  # what those reach on their own, and who does
        self.body_runs = 1  # of the innermost open body, in one call
        self.convolutions: list[Call] | None = None  # in the open MultiConv scope, if there is one
        self.block: Mark | None = None  # None before the first
        self.anonymous_blocks = 0
        self.overlapped: dict[int, tuple[Tensor, str]] = {}  # by identity, with the line that marks it
        self.states: list[tuple[Entry, Tensor]] = []  # that entry points share, each with its first value
        self._op = ""
        self._recomputes = False
        self._bodies = self._ops = 0
        self._replayed: tuple[Origin, tuple[str, ...]] | None = None
        self._name_scopes: list[tuple[str, str]] = []  # each with the module that opened it
        self._read: dict[int, Tensor] = {}  # in this run, or in the innermost open body

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._read, self._ops = {}, 0
        with (
            as_current(self),
            as_compiling(),
            without_dynamo(),
            torch.enable_grad() if self.autograd else torch.no_grad(),
            self._fake_mode,
            self.dispatcher,
            self,
        ):
            yield

    @contextlib.contextmanager
    def replaying(self, origin: Origin, callers: tuple[str, ...] = ()) -> Iterator[None]:
        """The calls inside stand for an op of a script or of a graph."""
        outer, self._replayed = self._replayed, (origin, callers)
        try:
            yield
        finally:
            self._replayed = outer

    @contextlib.contextmanager
    def naming(self, op: str) -> Iterator[None]:
        outer, self._op = self._op, op
        try:
            yield
        finally:
            self._op = outer

    @contextlib.contextmanager
    def entry_point(self, name: str) -> Iterator[None]:
        """The ops inside make a part of the program that the host runs by itself."""
        self.tape.entry_point, self.block, self._ops = name, None, 0
        self.push_name_scope(name)
        yield
        self.pop_name_scope()

    def shared_state(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """A tensor on the tiles, as the open entry point finds it. It may change that in place."""
        state = State(SHARED_STATE + name, initial=filled(tuple(shape), 0, dtype))
        first, x = Entry(state, (), tuple(shape), dtype), self.memory.fake(shape, row_major(shape), dtype)
        self.memory.allocate(x, first)
        self.states.append((first, x))
        return x

    def new_body_number(self) -> int:
        self._bodies += 1
        return self._bodies

    @contextlib.contextmanager
    def inside(self, level: Level, trips: int = 1) -> Iterator[None]:
        if self.convolutions is not None:
            raise Error(
                f"{current_line()} is a loop or a branch inside a MultiConv. Open the scope in its body."
            )
        outer = self.tape.scope, self.body_runs, self._read
        self.tape.scope, self.body_runs, self._read = (*self.tape.scope, level), self.body_runs * trips, {}
        try:
            yield
        finally:
            outer[-1].update(self._read)
            self.tape.scope, self.body_runs, self._read = outer

    def has_read(self, tensor: Tensor) -> bool:
        """In the innermost open body, if there is one."""
        return id(tensor) in self._read

    def hint(self, tensor: Tensor, **changes: Any) -> None:
        """Change the hints of the call that last gave `tensor`."""
        if call := self.memory.maker_of(tensor):
            call.hints = replace(call.hints, **changes)

    def hide_gradients(self, name: str) -> None:
        """Autograd does not see into a loop, a branch or the host."""
        self.tape.hides_gradients |= torch.is_grad_enabled()
        if self.autograd and torch.is_grad_enabled():
            raise Error(
                f"{self.line()}: poptorch.{name}() is only supported in inference, as it has no gradient. "
                "Use plain torch code, or put it under torch.no_grad()."
            )

    def push_name_scope(self, name: str) -> None:
        self._name_scopes.append((self.modules.current(), name))

    def pop_name_scope(self) -> None:
        if not self._name_scopes:
            raise Error(f"{current_line()} closes a name scope, but none is open.")
        self._name_scopes.pop()

    def line(self) -> str:
        """For a message."""
        return called_from(self._replayed[0].source, self._replayed[1]) if self._replayed else current_line()

    def _site(self) -> CallSite:
        if not (self.autograd and self.autograd.is_in_backward):
            return self._forward_site()
        # In the backward pass, only the forward code that a checkpoint runs again has gradients on.
        if not self._recomputes and (site := self.autograd.current_call().site):
            return site
        site = self._forward_site()
        return site._replace(
            origin=replace(site.origin, role="recompute" if self._recomputes else "backward")
        )

    def _forward_site(self) -> CallSite:
        if self._replayed:
            origin, callers = self._replayed
            return CallSite(origin if origin.op else replace(origin, op=self._op), callers, self.block)
        (source, callers), module = model_lines(), self.modules.current()
        return CallSite(
            Origin(self._op, source, module, scoped_path(module, self._name_scopes)), callers, self.block
        )

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, tape = getattr(func, "__name__", "").partition(".")[0], self.tape
        own = self._faked(args)
        keywords = {key: self._faked(value) for key, value in kwargs.items()} if kwargs else {}
        if name == "__get__" and getattr(func.__self__, "__name__", "") not in _VIEW_ATTRIBUTES:
            value = func(*own)
            return func(*args) if value is None and func.__self__ is Tensor.grad else value
        is_loss = name in LOSSES and is_torchs(func)
        if name in self._stand_ins and is_torchs(func):
            func = partial(self._stand_ins[name], self, func)
        # Code for the real chip may name it as a device.
        own = [_on_host(arg) for arg in own] if name == "to" else own
        keywords |= {"device": _on_host(keywords["device"])} if "device" in keywords else {}

        ops, before = pieces(name, own, keywords), len(tape.entries)
        if self._ops + ops > MOST_OPS:
            raise too_many_ops(self.line())
        outer, call = (tape.call, self._recomputes), Call()
        tape.call, self._recomputes = call, torch.is_grad_enabled() and name != "backward"
        try:
            result = self._dispatched(func, own, keywords)
        finally:
            tape.call, self._recomputes = outer
        if self.autograd:
            self.autograd.note_call(call)
            if is_loss:
                self.autograd.note_loss(result, self.line())
        self._ops += ops if len(tape.entries) > before else 0
        if self.convolutions is not None and _is_plain_convolution(name, own, keywords):
            self.convolutions.append(call)
        return args[0] if own and result is own[0] else result

    def _dispatched(self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.dispatcher.autocasts = autocasts = torch.is_autocast_enabled("cpu")
        if autocasts:
            torch.clear_autocast_cache()
        try:
            if torch.is_grad_enabled() or is_forward_ad_on():
                return func(*args, **kwargs)
            with without_autograd():  # which would split ops such as `linear` before the dispatcher sees them
                return func(*args, **kwargs)
        finally:
            if autocasts:  # no fake may stay there
                torch.clear_autocast_cache()

    def _faked(self, arg: Any) -> Any:
        if isinstance(arg, Tensor):
            self._read[id(arg)] = arg
            return self.memory.twin(arg)
        return type(arg)(map(self._faked, arg)) if type(arg) in (list, tuple) else arg


def is_torchs(func: Callable[..., Any]) -> bool:
    """And not a function, or a library's op, of the same name."""
    if isinstance(func, OpOverload | OpOverloadPacket):
        return str(func).startswith("aten.")
    return isinstance(func, _BUILT_IN) or getattr(func, "__module__", "torch").partition(".")[0] == "torch"


def _is_plain_convolution(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if name == "convolution":
        return not (args[_TRANSPOSED_ARGUMENT] if len(args) > _TRANSPOSED_ARGUMENT else kwargs["transposed"])
    return name in _CONVOLUTIONS


def _on_host(value: Any) -> Any:
    return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("ipu") else value
