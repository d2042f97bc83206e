"""The tape: every value that a model computes, in order. Its ops are pure."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple, TypeAlias

import torch

from ....tiles.numbers import Shape
from ....tiles.origin import Origin
from ...ir.hints import NO_HINTS, Hints, Mark
from ...ir.ops import Aten, Input, Operand, Operation
from ..recipes import call_op, name_of_op
from ..torch_private import OpOverload, on_real_tensors

_LARGEST_LITERAL = 2**26  # elements; an estimate is not to fill the host's memory


class Level(NamedTuple):
    """One body of a loop or a branch."""

    number: int
    side: int
    own_inputs: int  # of the op, before those that its bodies borrow


Scope: TypeAlias = tuple[Level, ...]  # outermost first


class CallSite(NamedTuple):
    """Where the model made a call."""

    origin: Origin  # its op is "" unless the user knows the call by another name than the dispatcher's
    callers: tuple[str, ...]  # the user's lines that lead to the origin's, innermost first
    block: Mark | None


@dataclass(eq=False, slots=True)
class Call:
    """One call of a torch function. Scopes and markers may change its hints after it has returned."""

    site: CallSite | None = None  # found when it makes its first value
    hints: Hints = NO_HINTS
    number: int | None = None  # in training, of the forward call that it is or serves
    is_backward: bool = False


@dataclass(frozen=True, eq=False)
class RealTensor:
    """A parameter, a buffer, or any other tensor with values that the model's code reaches."""

    tensor: torch.Tensor
    is_weight: bool = False  # a parameter or a buffer, whose values Python may not read
    is_held: bool = False  # by the model in any way, so that the user may change it after the compile
    is_literal: bool = False  # made by this call, in memory that nothing else can reach


class Body(NamedTuple):
    scope: Scope
    outputs: Sequence[Entry]
    updates: Sequence[tuple[Entry, Entry]] = ()


@dataclass(eq=False, slots=True)
class Entry:
    """What becomes a node of the graph, once it is known which weights the model changes."""

    op: Operation | RealTensor
    inputs: tuple[Entry, ...]
    shape: Shape
    dtype: torch.dtype | None  # None for an op that is itself no tensor
    scope: Scope = ()
    call: Call | None = None
    outer_op: str = ""  # the op that the user called, of which this one may be a part
    block: Mark | None = None
    bodies: tuple[Body, ...] = ()
    is_dense: bool = True
    entry_point: str = ""
    is_known: bool = field(default=False, init=False)  # depends on neither inputs nor weights
    is_fixed: bool = field(default=False, init=False)  # nor on any other tensor that the model holds
    is_literal: bool = field(default=False, init=False)  # nor on any tensor from outside the call
    reads_inputs: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        op = self.op
        self.reads_inputs = isinstance(op, Input) or any(x.reads_inputs for x in self.inputs)
        if isinstance(op, RealTensor):
            self.is_known, self.is_fixed = not op.is_weight, not op.is_held
            self.is_literal = op.is_literal
        elif isinstance(op, Aten):
            self.is_known = not op.is_random and all(x.is_known for x in self.inputs)
            self.is_fixed = self.is_known and all(x.is_fixed for x in self.inputs)
            is_cheap = op.name == "expand.default" or prod(self.shape) <= _LARGEST_LITERAL
            is_plain = self.is_known and is_cheap and "::" not in op.name
            self.is_literal = is_plain and all(x.is_literal for x in self.inputs)


class Tape:
    def __init__(self, locate: Callable[[], CallSite]) -> None:
        self.entries: list[Entry] = []
        self.real: list[Entry] = []  # which no call makes
        self.checks: list[Entry] = []
        self.scope: Scope = ()
        self.call: Call | None = None
        self.implicit_call: Callable[[], Call] = Call  # for the ops that no torch function leads to
        self.random_keys: dict[object, int] | None = None  # in training, by the state that each stands for
        self.outer_op = self.entry_point = ""
        self.hides_gradients = False  # whether autograd has missed an op
        self._locate = locate
        self.values: dict[Entry, torch.Tensor] = {}  # those that Python has read, and their sources

    def _located_call(self) -> tuple[Call, CallSite]:
        call = self.call or self.implicit_call()
        call.site = call.site or self._locate()
        return call, call.site

    def add(
        self, op: Operation, inputs: Sequence[Entry], shape: Shape = (), dtype: torch.dtype | None = None
    ) -> Entry:
        call, site = self._located_call()
        entry = Entry(op, tuple(inputs), shape, dtype, self.scope, call, self.outer_op, site.block)
        entry.entry_point = self.entry_point
        self.entries.append(entry)
        return entry

    def add_real(self, op: RealTensor, like: torch.Tensor) -> Entry:
        self.real.append(Entry(op, (), tuple(like.shape), like.dtype, is_dense=like.layout == torch.strided))
        return self.real[-1]

    def add_aten(
        self,
        op: OpOverload,
        args: Sequence[Any],
        shape: Shape,
        dtype: torch.dtype | None,
        result: int | None = None,
        first: int | None = None,
    ) -> Entry:
        """`args` are in the schema's order. `first` is the position on the tape of the op's first result."""
        operands: dict[Entry, Operand] = {}

        def plain(arg: Any) -> Any:
            if isinstance(arg, list | tuple):
                return [plain(item) for item in arg]
            return operands.setdefault(arg, Operand(len(operands))) if isinstance(arg, Entry) else arg

        is_random = torch.Tag.nondeterministic_seeded in op.tags
        aten = Aten(
            name_of_op(op),
            tuple(map(plain, args)),
            result,
            is_random,
            call=str(len(self.entries) if first is None else first),
            callers=self._located_call()[1].callers,
            random_key=self._random_key(op, shape, first) if is_random else 0,
        )
        return self.add(aten, list(operands), shape, dtype)

    def _random_key(self, op: OpOverload, shape: Shape, first: int | None) -> int:
        """It follows torch's generator, which `torch.utils.checkpoint` winds back to repeat a draw."""
        if self.random_keys is None or self.scope:
            return 0
        if first is not None and first < len(self.entries):  # a later result of the same op
            return int(getattr(self.entries[first].op, "random_key", 0))
        with on_real_tensors():
            drawn = int(torch.randint(2**62, (), device="cpu"))
        return self.random_keys.setdefault((drawn, op, shape), len(self.random_keys) + 1)

    def repeat(self, view: Entry, source: Entry) -> Entry:
        """The same view of another tensor. It stays in the first one's scope, and keeps its origin."""
        scope = max(view.scope, source.scope, key=len)
        block = self._located_call()[1].block
        self.entries.append(replace(view, inputs=(source, *view.inputs[1:]), scope=scope, block=block))
        return self.entries[-1]

    @contextlib.contextmanager
    def discarding(self) -> Iterator[None]:
        """For a run that serves only as a test."""
        checks = list(self.checks)
        yield
        self.checks = checks

    def value(self, wanted: Entry) -> torch.Tensor:
        """Of an entry that is known."""
        waiting = [wanted]
        with on_real_tensors():
            while waiting:
                if missing := [x for x in waiting[-1].inputs if x not in self.values]:
                    waiting += missing
                elif (entry := waiting.pop()) not in self.values:
                    self.values[entry] = _computed(entry.op, [self.values[x] for x in entry.inputs])
        return self.values[wanted]


def _computed(op: Operation | RealTensor, inputs: Sequence[torch.Tensor]) -> Any:
    if isinstance(op, RealTensor):
        return op.tensor.detach().clone()
    assert isinstance(op, Aten)
    result = call_op(op.name, op.bind(tuple(inputs)))
    return result if op.result is None else result[op.result]
