"""The dispatch mode, which puts each ATen op on the tape as pure ops that the compiler can translate."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ....tiles.errors import WAYS_AROUND, Error, UnsupportedOpError
from ...translate.contractions import mixed_types_error
from ..dtypes import type_name
from ..torch_private import (
    DATA_ERRORS,
    PYTHON_KERNELS,
    DispatchKey,
    DispatchKeySet,
    FakeTensor,
    HigherOrderOperator,
    OpOverload,
    TorchDispatchMode,
    UnsupportedOperatorException,
    fake_view,
    no_function_modes,
    tree_leaves,
)
from .decompositions import decompositions, is_composite, is_kept, rule_for
from .errors import NeedsTraceError
from .in_place import by_name, pure_form, reshape_in_place, write
from .known import on_known_values, without_masks, writes_at_known_masks
from .memory import FakeMemory
from .shapes import Shapes
from .tape import Tape

aten = torch.ops.aten
_Args: TypeAlias = Sequence[Any]
_Kwargs: TypeAlias = dict[str, Any]

CPU = torch.device("cpu")
_DEVICE = torch.ops.prim.device.default
_LITERALS = {aten.lift_fresh.default, aten.lift_fresh_copy.default}
_CHECKS = {aten._assert_async.default, aten._assert_async.msg}
# Views whose schemas do not say so.
_UNSAFE_VIEWS = {aten._unsafe_view.default, aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default}


class DispatchMode(TorchDispatchMode):
    """While it handles an op it is off, and ops reach only the fake tensors. `with self` records them too."""

    supports_higher_order_operators = True

    def __init__(self, tape: Tape, memory: FakeMemory, line: Callable[[], str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape, self.memory, self.line = tape, memory, line
        self._shapes = Shapes(memory)
        self.reshaped: list[tuple[Tensor, Any, str]] = []  # outer tensors, their first geometry, the line
        self.autocasts = False  # whether the function that runs was called under autocast

    def __torch_dispatch__(self, op: Any, types: Any, args: _Args = (), kwargs: Any = None) -> Any:
        if op is _DEVICE:
            return CPU
        if isinstance(op, HigherOrderOperator):
            raise self.unsupported(f"{op.namespace}::{op.name()}")
        if any(kind is not FakeTensor for kind in types):
            return NotImplemented  # a subclass that wraps tensors comes back with those
        if op in _LITERALS and not isinstance(args[0], FakeTensor):
            return self.memory.literal(args[0])
        tape, outer_op = self.tape, self.tape.outer_op
        tape.outer_op = outer_op or op._schema.name
        try:
            with no_function_modes():
                own = [self._faked(arg) for arg in args]
                result = self.run(op, own, {name: self._faked(arg) for name, arg in (kwargs or {}).items()})
        finally:
            tape.outer_op = outer_op
        return args[0] if own and result is own[0] else result

    def _faked(self, arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return [self._faked(item) for item in arg]
        if isinstance(arg, Tensor) and not isinstance(arg, FakeTensor):
            if arg.is_quantized:
                raise NeedsTraceError(self.line())
            if arg.layout not in (torch.strided, torch.sparse_coo):
                name = self.memory.weights.get(id(arg), f"the one at {self.line()}")
                raise Error(
                    f"The tiles hold no sparse tensors such as {name}. Store it dense, with to_dense()."
                )
            return self.memory.twin(arg)
        return CPU if isinstance(arg, torch.device) else arg

    def run(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        if op.overloadpacket is aten.quantize_per_tensor or op.namespace == "quantized":
            raise NeedsTraceError(self.line())
        if op.overloadpacket is aten.quantize_per_tensor_dynamic:  # a quantized tensor's scale is a constant
            raise self.unsupported(op._schema.name)
        if torch.Tag.inplace_view in op.tags and not is_composite(op):
            return reshape_in_place(self, op, args, kwargs)
        if _has_torch_kernel(op) and (result := self._run_kernel(op, args, kwargs)) is not NotImplemented:
            return result
        if op._schema.is_mutable and (pure := pure_form(op)):
            return write(self, op, pure, args, kwargs)
        if is_composite(op) and not is_kept(op):
            with self, self._autocast_inside(op):
                rule = decompositions().get(op)
                result = rule(*args, **kwargs) if rule else NotImplemented
                return op.decompose(*args, **kwargs) if result is NotImplemented else result
        if op._schema.is_mutable:
            raise self.unsupported(op._schema.name)
        if op.is_view or op in _UNSAFE_VIEWS:
            return self._view(op, args, kwargs)
        if (
            op.__name__.startswith(("conv1d", "conv2d", "conv3d", "convolution."))
            and args[0].dtype != args[1].dtype
        ):
            raise mixed_types_error(self.line(), [type_name(x.dtype) for x in args[:2]])
        if op is aten.index_put.default and writes_at_known_masks(self, args[1], args[2]):
            args = [args[0], without_masks(self, args[1]), *args[2:]]
        try:
            result = self._shapes.of(op, args, kwargs)
        except DATA_ERRORS:
            return on_known_values(self, op, args, kwargs)
        except RuntimeError as error:
            if isinstance(error, UnsupportedOperatorException) or "no fake impl" in str(error):
                raise self.unsupported(op._schema.name) from None
            raise
        if not self._decompose(op, args, kwargs, result):
            self._add(op, args, kwargs, result, self.memory.allocate)
        return result

    def _add(
        self, op: OpOverload, args: _Args, kwargs: _Kwargs, result: Any, bind: Callable[..., Any]
    ) -> None:
        """Put an op on the tape as it is, once for each result."""
        tape, first = self.tape, len(self.tape.entries)
        values = [self._values(arg) for arg in by_name(op, args, kwargs).values()]
        if op in _CHECKS:
            tape.checks.append(tape.add_aten(op, values, (), None))
        for index, x in enumerate(result) if isinstance(result, list | tuple) else [(None, result)]:
            if isinstance(x, Tensor):
                entry = tape.add_aten(op, values, tuple(x.shape), x.dtype, index, first)
                entry.is_dense = x.layout == torch.strided
                bind(x, entry)

    def _values(self, arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return [self._values(item) for item in arg]
        return self.memory.read(arg) if isinstance(arg, Tensor) else arg

    def _decompose(self, op: OpOverload, args: _Args, kwargs: _Kwargs, result: Any) -> bool:
        """The rule gives the values. `result` has the strides, and storage of its own, as in eager torch."""
        if (rule := rule_for(op)) is None:
            return False
        try:
            with self:
                parts = rule(*args, **kwargs)
        except (RuntimeError, AssertionError):  # the op takes these arguments, and its rule does not
            return False
        if parts is NotImplemented:
            return False
        for x, part in zip(tree_leaves(result), tree_leaves(parts), strict=True):
            if isinstance(x, Tensor):
                # Rules fill the results that only a gradient needs in ways of their own.
                is_alike = isinstance(part, Tensor) and part.shape == x.shape
                with self:
                    part = part if is_alike else x.new_zeros(x.shape) if not x.numel() else part.view(x.shape)
                    part = part if part.dtype == x.dtype else part.to(x.dtype)
                self.memory.allocate(x, self.memory.read(part))
        return True

    def _view(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        base = args[0]
        if rule := decompositions().get(op):
            with self:
                result = rule(*args, **kwargs)
                return aten.alias(base) if result is base else result
        result = fake_view(op, *args, **kwargs) if base.layout == torch.strided else op(*args, **kwargs)
        if op is aten.as_strided.default:
            self.memory.add_strided_view(
                result, base, by_name(op, args, kwargs)["storage_offset"] is not None
            )
        else:
            self._add(op, args, kwargs, result, lambda x, view: self.memory.add_view(x, base, view))
        return result

    def select(self, x: Tensor, axis: int, index: Tensor) -> Tensor:
        """The view at an index that is known only at run time."""
        memory, row = self.memory, x.select(axis, 0)
        args = [memory.read(x), axis, memory.read(index)]
        memory.add_view(row, x, self.tape.add_aten(aten.select.int, args, tuple(row.shape), x.dtype))
        return row

    def _run_kernel(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        """A kernel that is torch code is recorded as any other. One that needs values stays one op."""
        try:
            with self, self._autocast_inside(op):
                return op.redispatch(DispatchKeySet(DispatchKey.CPU), *args, **kwargs)
        except Exception:
            if op.namespace == "aten":
                raise
            return NotImplemented

    @contextlib.contextmanager
    def _autocast_inside(self, op: OpOverload) -> Iterator[None]:
        """The dispatcher turns autocast off for a mode, but it holds in an op that has no rule of its own."""
        outer = self.autocasts
        self.autocasts = outer and not op.has_kernel_for_dispatch_key(DispatchKey.AutocastCPU)
        torch.set_autocast_enabled("cpu", self.autocasts)
        try:
            yield
        finally:
            torch.set_autocast_enabled("cpu", False)
            self.autocasts = outer

    def unsupported(self, name: str) -> UnsupportedOpError:
        op = self.tape.outer_op or name
        needs = f" (needs {name})" if name != op else ""
        return UnsupportedOpError(
            f"Unsupported ops found in compiled model: [{op}]\n  {op}{needs} at {self.line()}\n{WAYS_AROUND}",
            [op],
        )


def _has_torch_kernel(op: OpOverload) -> bool:
    """Whether its kernel only calls other ops. One in C++ might read the memory that a fake lacks."""
    if op.namespace == "aten":
        return op.__name__.startswith("_foreach_")
    name = f"{op.namespace}/{op.name().partition('::')[2]}"
    keys = ("CPU", "CompositeExplicitAutograd")
    return not (is_kept(op) or rule_for(op)) and any(f"{name}/{key}" in PYTHON_KERNELS for key in keys)
