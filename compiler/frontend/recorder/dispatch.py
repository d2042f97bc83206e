"""The dispatch mode, which puts each ATen op on the tape as pure ops that the compiler can translate."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ....tiles.errors import WAYS_AROUND, Error, UnsupportedOpError
from ....tiles.numbers import row_major
from ...translate.contractions import mixed_types_error
from ..dtypes import type_name
from ..torch_private import (
    PYTHON_KERNELS,
    DataDependentOutputException,
    DispatchKey,
    DispatchKeySet,
    DynamicOutputShapeException,
    FakeTensor,
    HigherOrderOperator,
    OpOverload,
    TorchDispatchMode,
    UnsupportedOperatorException,
    no_function_modes,
    on_real_tensors,
    tree_leaves,
    tree_map_only,
)
from .decompositions import decompositions, is_composite, is_kept
from .errors import NeedsTraceError, data_dependence_error
from .in_place import by_name, is_written, pure_form
from .memory import Memory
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
_DATA_ERRORS = (DataDependentOutputException, DynamicOutputShapeException)


class Dispatcher(TorchDispatchMode):
    """While it handles an op it is off, and ops reach only the fake tensors. `with self` records them too."""

    supports_higher_order_operators = True

    def __init__(self, tape: Tape, memory: Memory, line: Callable[[], str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tape, self._memory, self._line = tape, memory, line
        self._shapes = Shapes(memory)
        self.autocasts = False  # whether the function that runs was called under autocast

    def __torch_dispatch__(self, op: Any, types: Any, args: _Args = (), kwargs: Any = None) -> Any:
        if op is _DEVICE:
            return CPU
        if isinstance(op, HigherOrderOperator):
            raise self._unsupported(f"{op.namespace}::{op.name()}")
        if any(kind is not FakeTensor for kind in types):
            return NotImplemented  # a subclass that wraps tensors comes back with those
        if op in _LITERALS and not isinstance(args[0], FakeTensor):
            return self._memory.literal(args[0])
        tape, outer_op = self._tape, self._tape.outer_op
        tape.outer_op = outer_op or op._schema.name
        try:
            with no_function_modes():
                own = [self._faked(arg) for arg in args]
                result = self._run(op, own, {name: self._faked(arg) for name, arg in (kwargs or {}).items()})
        finally:
            tape.outer_op = outer_op
        return args[0] if own and result is own[0] else result

    def _faked(self, arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return [self._faked(item) for item in arg]
        if isinstance(arg, Tensor) and not isinstance(arg, FakeTensor):
            if arg.is_quantized:
                raise NeedsTraceError(self._line())
            if arg.layout not in (torch.strided, torch.sparse_coo):
                name = self._memory.weights.get(id(arg), f"the one at {self._line()}")
                raise Error(
                    f"The tiles hold no sparse tensors such as {name}. Store it dense, with to_dense()."
                )
            return self._memory.twin(arg)
        return CPU if isinstance(arg, torch.device) else arg

    def _run(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        if op.overloadpacket is aten.quantize_per_tensor:
            raise NeedsTraceError(self._line())
        if torch.Tag.inplace_view in op.tags and not is_composite(op):
            return self._reshape_in_place(op, args, kwargs)
        if _has_torch_kernel(op) and (result := self._run_kernel(op, args, kwargs)) is not NotImplemented:
            return result
        if op._schema.is_mutable and (pure := pure_form(op)):
            return self._write(op, pure, args, kwargs)
        if is_composite(op) and not is_kept(op):
            with self, self._autocast_inside(op):
                rule = decompositions().get(op)
                result = rule(*args, **kwargs) if rule else NotImplemented
                return op.decompose(*args, **kwargs) if result is NotImplemented else result
        if op._schema.is_mutable:
            raise self._unsupported(op._schema.name)
        if op.is_view or op in _UNSAFE_VIEWS:
            return self._view(op, args, kwargs)
        if (
            op.__name__.startswith(("conv1d", "conv2d", "conv3d", "convolution."))
            and args[0].dtype != args[1].dtype
        ):
            raise mixed_types_error(self._line(), [type_name(x.dtype) for x in args[:2]])
        if op is aten.index_put.default and self._writes_at_known_masks(args[1], args[2]):
            args = [args[0], self._without_masks(args[1]), *args[2:]]
        try:
            result = self._shapes.of(op, args, kwargs)
        except _DATA_ERRORS:
            return self._on_known_values(op, args, kwargs)
        except RuntimeError as error:
            if isinstance(error, UnsupportedOperatorException) or "no fake impl" in str(error):
                raise self._unsupported(op._schema.name) from None
            raise
        if not self._decompose(op, args, kwargs, result):
            self._add(op, args, kwargs, result, self._memory.allocate)
        return result

    def _add(
        self, op: OpOverload, args: _Args, kwargs: _Kwargs, result: Any, bind: Callable[..., Any]
    ) -> None:
        """Put an op on the tape as it is, once for each result."""
        tape, first = self._tape, len(self._tape.entries)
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
        return self._memory.read(arg) if isinstance(arg, Tensor) else arg

    def _decompose(self, op: OpOverload, args: _Args, kwargs: _Kwargs, result: Any) -> bool:
        """The rule gives the values. `result` has the strides, and storage of its own, as in eager torch."""
        if (rule := decompositions().get(op)) is None:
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
                self._memory.allocate(x, self._memory.read(part))
        return True

    def _view(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        base = args[0]
        if rule := decompositions().get(op):
            with self:
                result = rule(*args, **kwargs)
                return aten.alias(base) if result is base else result
        result = op(*args, **kwargs)
        if op is aten.as_strided.default:
            self._memory.add_strided_view(
                result, base, by_name(op, args, kwargs)["storage_offset"] is not None
            )
        else:
            self._add(op, args, kwargs, result, lambda x, view: self._memory.add_view(x, base, view))
        return result

    def select(self, x: Tensor, axis: int, index: Tensor) -> Tensor:
        """The view at an index that is known only at run time."""
        memory, row = self._memory, x.select(axis, 0)
        args = [memory.read(x), axis, memory.read(index)]
        memory.add_view(row, x, self._tape.add_aten(aten.select.int, args, tuple(row.shape), x.dtype))
        return row

    def _write(self, op: OpOverload, pure: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        """The pure op, a cast, and a write."""
        given, schema = by_name(op, args, kwargs), op._schema
        written = [parameter for parameter in schema.arguments if is_written(parameter)]
        targets = tree_leaves([given[parameter.name] for parameter in written])
        shapes = [x.shape for x in targets]
        outs = {parameter.name for parameter in written if parameter.is_out}
        keywords = {name: arg for name, arg in kwargs.items() if name not in outs}
        if "dtype" not in given and any(parameter.name == "dtype" for parameter in pure._schema.arguments):
            keywords["dtype"] = targets[0].dtype
        positional = [given[parameter.name] for parameter in schema.arguments if not parameter.kwarg_only]
        with self:
            results = tree_leaves(pure(*positional, **keywords))
        with contextlib.suppress(*_DATA_ERRORS, UnsupportedOperatorException):
            op(*args, **kwargs)  # for torch's own checks
        for x, shape, new in zip(targets, shapes, results[-len(targets) :], strict=True):
            with self:
                value = self._memory.read(new if new.dtype == x.dtype else new.to(x.dtype))
            if new.shape == shape:
                self._memory.write(x, value)
            elif outs:
                self._require_own(x)
                self._memory.allocate(x.resize_(new.shape), value)
            else:
                raise RuntimeError(f"output with shape {list(shape)} doesn't match {list(new.shape)}")
        others, own = iter(results), iter(given[parameter.name] for parameter in written)
        returned = [next(own if returns.alias_info else others) for returns in schema.returns]
        return tuple(returned) if len(returned) > 1 else next(iter(returned), None)

    def _reshape_in_place(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Tensor:
        """The tensor becomes the view that the op's pure form gives."""
        x: Tensor = args[0]
        before = x.shape, x.stride(), x.storage_offset()
        with self:
            if op is aten.set_.source_Tensor:
                view = args[1]
            elif op.overloadpacket in (aten.resize_, aten.resize_as_):
                view = self._resized(
                    x, args[1] if op.overloadpacket is aten.resize_ else args[1].shape, **kwargs
                )
            elif (pure := pure_form(op)) and pure.is_view:
                view = pure(*args, **kwargs)
            else:
                raise self._unsupported(op._schema.name)
        op(*args, **kwargs)
        is_shared = self._memory.alias(view).storage is self._memory.alias(x).storage
        if not is_shared or before != (x.shape, x.stride(), x.storage_offset()):
            self._require_own(x)
            self._memory.bind(x, self._memory.alias(view))
        return x

    def _resized(self, x: Tensor, shape: Sequence[int], memory_format: Any = None) -> Tensor:
        if list(shape) == list(x.shape) and memory_format is None:
            return x
        if memory_format not in (None, torch.contiguous_format):
            raise self._unsupported("aten::resize_")
        whole, start = prod(self._memory.alias(x).storage.value.shape), int(x.storage_offset())
        if start + prod(shape) <= whole:
            return x.as_strided(shape, row_major(tuple(shape)))
        if x.numel() and not (x.is_contiguous() and x.numel() == whole):
            raise self._unsupported("aten::resize_")
        return torch.nn.functional.pad(x.flatten(), (0, prod(shape) - x.numel())).view(shape)

    def _require_own(self, x: Tensor) -> None:
        alias = self._memory.alias(x)
        if alias.storage.outer is not None and alias.parent is None:
            raise Error(
                f"tilesim cannot capture {self._line()}, which changes the shape or the storage of an input "
                "or of one of the model's tensors in place. Use the op's form that gives a new tensor."
            )

    def _run_kernel(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        """A kernel that is torch code is recorded as any other. One that needs values stays one op."""
        try:
            with self:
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

    def known_value(self, x: Tensor) -> Tensor:
        if not (entry := self._memory.read(x)).is_known:
            raise data_dependence_error(self._line())
        return self._tape.value(entry)

    def _on_known_values(self, op: OpOverload, args: _Args, kwargs: _Kwargs) -> Any:
        """For an op that gives a number, or whose result's shape depends on data."""
        if op is aten.index.Tensor:
            return self._run(op, [args[0], self._without_masks(args[1])], kwargs)
        if op is aten.masked_select.default:
            with self:
                x, mask = (x.flatten() for x in torch.broadcast_tensors(*args))
                return x[mask]
        args, kwargs = tree_map_only(Tensor, self.known_value, (args, kwargs))
        with on_real_tensors():
            result = op(*args, **kwargs)
        return tree_map_only(Tensor, self._memory.literal, result)

    def _writes_at_known_masks(self, indices: Sequence[Any], values: Tensor) -> bool:
        """One value for all hits of one mask is a `where`, for any mask."""
        masks = [index for index in indices if _is_mask(index)]
        is_where = sum(index is not None for index in indices) == 1 and values.numel() == 1
        return bool(masks) and not is_where and not any(map(self._memory.is_unknown, masks))

    def _without_masks(self, indices: Sequence[Any]) -> list[Tensor | None]:
        with self:
            return [
                i for index in indices for i in (index.nonzero().unbind(1) if _is_mask(index) else [index])
            ]

    def _unsupported(self, name: str) -> UnsupportedOpError:
        op = self._tape.outer_op or name
        needs = f" (needs {name})" if name != op else ""
        return UnsupportedOpError(
            f"Unsupported ops found in compiled model: [{op}]\n  {op}{needs} at {self._line()}\n"
            f"{WAYS_AROUND}",
            [op],
        )


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _has_torch_kernel(op: OpOverload) -> bool:
    """Whether its kernel only calls other ops. One in C++ might read the memory that a fake lacks."""
    if op.namespace == "aten":
        return op.__name__.startswith("_foreach_")
    name = f"{op.namespace}/{op.name().partition('::')[2]}"
    keys = ("CPU", "CompositeExplicitAutograd")
    return not is_kept(op) and any(f"{name}/{key}" in PYTHON_KERNELS for key in keys)
