"""Which fake tensors share storage, so that views and in-place ops mean what they do in eager torch.

A storage has a present value. A view is a chain of ops from that value: reading it after a write repeats the
chain, and writing to it undoes the chain.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import torch

from ....tiles.errors import Error
from ....tiles.numbers import Shape, inverse_order
from ...ir.ops import Aten
from ..frames import current_line
from ..torch_private import (
    FakeTensorMode,
    OpOverload,
    is_functorch_wrapped,
    new_fake,
    no_function_modes,
    no_torch_dispatch,
    on_real_tensors,
)
from .tape import Call, Entry, RealTensor, Scope, Tape

aten = torch.ops.aten
_RESHAPES = {"view", "_unsafe_view", "squeeze", "unsqueeze", "alias", "detach", "expand"}


@dataclass(eq=False)
class Storage:
    value: Entry  # in the shape of the tensor that it was made for
    strides: Shape  # of that tensor
    scope: Scope
    outer: torch.Tensor | None = None  # the caller's or the model's tensor that it stands for
    version: int = 0
    changed_at: str = ""
    locked: str = ""  # why it may not be written
    misleads_autograd: bool = False  # it has a view at a run-time index, which autograd takes for row 0
    array: tuple[Entry, torch.Tensor] | None = None  # NumPy's memory, and a copy from the last read


@dataclass(eq=False)
class Alias:
    storage: Storage
    parent: Alias | None = None
    view: Entry | None = None  # the op that gave it from the parent
    value: Entry | None = None  # at `version`
    version: int = 0

    def chain(self) -> list[Alias]:
        """The views that lead to it from the whole tensor."""
        views, alias = [], self
        while alias.parent:
            views.append(alias)
            alias = alias.parent
        return views[::-1]

    def is_picked_at_run_time(self) -> bool:
        return any(step.view and step.view.inputs[1:] for step in self.chain())


class FakeMemory:
    def __init__(
        self,
        tape: Tape,
        mode: FakeTensorMode,
        weights: Mapping[int, str],
        registered: Collection[int],
        float_type: torch.dtype | None,
    ) -> None:
        """`weights` names the model's own tensors by identity. Their floats may take a `float_type`."""
        self._tape, self._mode, self.weights, self._float_type = tape, mode, weights, float_type
        self._registered = registered  # the parameters and buffers among them
        # By identity. Holding the tensors keeps their ids from being reused.
        self._aliases: dict[int, tuple[torch.Tensor, Alias | None]] = {}
        self._twins: dict[int, torch.Tensor] = {}
        self._arrays: list[Storage] = []
        self._first_values: dict[Storage, Entry] = {}
        self.real: dict[Entry, Storage] = {}  # for each real tensor that has a twin, by its first value

    def fake(self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return new_fake(self._mode, shape, strides, dtype)

    def twin(self, x: torch.Tensor) -> torch.Tensor:
        """The fake that stands for a real tensor. Any other tensor stands for itself."""
        if id(x) in self._twins or not _is_plain_and_real(x):
            return self._twins.get(id(x), x)
        is_weight = id(x) in self._registered or isinstance(x, torch.nn.Parameter)
        is_held = is_weight or id(x) in self.weights
        with on_real_tensors():
            is_converted = is_held and self._float_type and x.is_floating_point()
            twin = self._like(x, self._float_type if is_converted else None)
            twin.requires_grad = x.requires_grad
            first = self._tape.add_real(RealTensor(x, is_weight or x.is_meta, is_held or x.is_meta), twin)
            self.real[first] = self.allocate(twin, first, (), x)
            self._first_values[self.real[first]] = first
        self._twins[id(x)] = twin
        return twin

    def literal(self, x: torch.Tensor) -> torch.Tensor:
        """A fake with the values of a tensor that the model has just made, and may change."""
        with on_real_tensors():
            made = self._like(x)
            is_array = x.layout == torch.strided and not x.untyped_storage().resizable()
            real = RealTensor(x, is_literal=not is_array and not x.is_meta)
            storage = self.allocate(made, self._tape.add_real(real, made))
            if is_array:
                storage.array = storage.value, x.clone()
                self._arrays.append(storage)
        return made

    def follow_arrays(self) -> None:
        for storage in self._arrays:
            self._follow_array(storage)

    def _follow_array(self, storage: Storage) -> bool:
        """Whether NumPy has changed the memory. What was read before that keeps the copy."""
        assert storage.array
        last, copy = storage.array
        assert isinstance(last.op, RealTensor)
        with on_real_tensors():
            if has_same_values(live := last.op.tensor, copy):
                return False
            last.op = RealTensor(copy)
            storage.array = self._tape.add_real(RealTensor(live), live), live.clone()
        storage.value, storage.version = storage.array[0], storage.version + 1
        return True

    def _like(self, x: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
        if x.layout == torch.sparse_coo:
            return self._mode.from_tensor(x.detach())
        return self.fake(x.shape, x.stride(), dtype or x.dtype)

    def allocate(
        self, x: torch.Tensor, value: Entry, scope: Scope | None = None, outer: torch.Tensor | None = None
    ) -> Storage:
        """Give a tensor a storage of its own."""
        strides = x.stride() if value.is_dense else ()
        storage = Storage(value, strides, self._tape.scope if scope is None else scope, outer)
        self.bind(x, Alias(storage))
        return storage

    def bind(self, x: torch.Tensor, alias: Alias) -> None:
        self._aliases[id(x)] = x, alias

    def forget_views(self, x: torch.Tensor) -> None:
        """For a tensor that moves to a larger storage. In torch its views would move along."""
        storage = self.alias(x).storage
        self._aliases |= {
            key: (y, None) for key, (y, own) in self._aliases.items() if own and own.storage is storage
        }

    def add_view(self, x: torch.Tensor, base: torch.Tensor, view: Entry) -> None:
        self.bind(x, _viewed(self.alias(base), view))

    def add_strided_view(self, x: torch.Tensor, base: torch.Tensor, has_offset: bool) -> None:
        """`as_strided` reads storage. So it is a view of the whole tensor, in the order of its storage."""
        alias, start = self.alias(base), int(x.storage_offset())
        storage, whole = alias.storage, alias.storage.value
        order = storage_order(whole.shape, storage.strides)
        end = start + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
        # A fake has nothing before its first element, and the place of a row picked at run time is unknown.
        is_lost = has_offset and storage.outer is not None and _offset_of(storage.outer)
        is_lost = is_lost or alias.is_picked_at_run_time()
        if x.numel() and (order is None or end >= prod(whole.shape) or x.dtype != whole.dtype or is_lost):
            raise Error(
                f"{current_line()} reads a tensor's storage by strides, but the tiles hold only the elements "
                "of that tensor. Clone it first, and stay inside it."
            )
        order = order or list(range(len(whole.shape)))
        dense = tuple(whole.shape[axis] for axis in order)
        alias = Alias(storage)
        for op, args, shape in (
            (aten.permute.default, [order], dense),
            (aten.clone.default, [torch.contiguous_format], dense),
            (aten.as_strided.default, [x.shape, x.stride(), start], tuple(x.shape)),
        ):
            alias = _viewed(alias, self._tape.add_aten(op, [self._read(alias), *args], shape, x.dtype))
        self.bind(x, alias)

    def alias(self, x: torch.Tensor) -> Alias:
        if (known := self._aliases.get(id(x)) or self._aliases.get(id(self.twin(x)))) is None:
            raise Error(
                f"{current_line()} passes a tensor from vmap or grad to a loop, a branch or the host. Map "
                "inside it instead."
                if is_functorch_wrapped(x)
                else f"{current_line()} uses a tensor that tilesim cannot follow: one that an earlier "
                "compile left in a cache, or one of a subclass. Make it in each call, or keep it in a buffer."
            )
        if known[1] is None:
            raise Error(f"{current_line()} uses memory that a resize has moved. Make it at its full size.")
        return known[1]

    def read(self, x: torch.Tensor) -> Entry:
        return self._read(self.alias(x))

    def first_value(self, real: torch.Tensor) -> Entry:
        return self._first_values[self.alias(real).storage]

    def gradients(self) -> dict[str, torch.Tensor]:
        """Those that `backward` has left in real tensors."""
        leaves = {self.weights.get(key, "a tensor"): x for key, x in self._twins.items() if x.is_leaf}
        return {f"{name}.grad": x.grad for name, x in leaves.items() if x.grad is not None}

    def forget_gradients(self) -> None:
        for twin in self._twins.values():
            twin.grad = None

    def has_twin(self, real: torch.Tensor) -> bool:
        return id(real) in self._twins

    def is_unknown(self, x: torch.Tensor) -> bool:
        """Whether it may differ between calls. One that vmap maps over is left to torch."""
        return not is_functorch_wrapped(x) and not self.read(x).is_fixed

    def maker_of(self, x: torch.Tensor) -> Call | None:
        return self.read(x).call if id(x) in self._aliases else None

    def _read(self, alias: Alias) -> Entry:
        if alias.storage.array:
            is_changed_by_torch = alias.storage.value is not alias.storage.array[0]
            if self._follow_array(alias.storage) and is_changed_by_torch:
                raise Error(f"{current_line()} reads a tensor that both torch and NumPy have changed.")
        value, version = alias.storage.value, alias.storage.version
        for step in [alias] if alias.view and alias.version == version else alias.chain():
            assert step.view
            if step.value is None or step.version != version:
                step.value, step.version = self._tape.repeat(step.view, value), version
            value = step.value
        return value

    def write(self, x: torch.Tensor, new: Entry) -> None:
        alias = self.alias(x)
        storage, chain = alias.storage, alias.chain()
        if not x.numel():
            return
        if storage.locked:
            raise Error(f"{current_line()} changes a tensor in place {storage.locked}. Clone it first.")
        if storage.scope != self._tape.scope:
            raise Error(
                f"{current_line()}: the body changes an outer tensor in place, but it is captured only once. "
                "Pass the tensor in, return its new value, and assign that afterwards."
            )
        undone = next((n for n, step in enumerate(chain) if not _inverse(step, new, new)), len(chain))
        is_risky = undone < len(chain) and _overlaps_itself(x.shape, x.stride())
        if is_risky or _overlaps_itself(storage.value.shape, storage.strides):
            raise Error(
                f"{current_line()} changes a view that shows some element twice, as those from expand and "
                "unfold can. Clone it first, or change the tensor that it views."
            )
        olds = [self._read(step.parent) for step in chain[: undone + 1] if step.parent]
        if undone < len(chain):
            new = self._put([step.view for step in chain[undone:] if step.view], olds.pop(), new)
        storage.version += 1
        for step, old in reversed(list(zip(chain, olds, strict=False))):
            inverse = _inverse(step, old, new)
            assert inverse
            step.value, step.version = new, storage.version
            new = self._tape.add_aten(*inverse, old.shape, old.dtype)
        storage.value = new
        storage.changed_at = storage.changed_at or (current_line() if storage.outer is not None else "")

    def _put(self, views: Sequence[Entry], old: Entry, new: Entry) -> Entry:
        """For any views: the same ones of a tensor of positions say where each element belongs."""
        tape = self._tape
        if any(view.dtype != old.dtype for view in views):
            raise Error(
                f"{current_line()} changes a view from expand or unfold, of a tensor that has another type. "
                "Change that tensor, or a slice."
            )
        positions = tape.add_aten(aten.arange.default, [prod(old.shape)], (prod(old.shape),), torch.long)
        positions = tape.add_aten(aten.view.default, [positions, old.shape], old.shape, torch.long)
        for view in views:
            assert isinstance(view.op, Aten)
            positions = tape.add(view.op, [positions, *view.inputs[1:]], view.shape, torch.long)
        return tape.add_aten(aten.put.default, [old, positions, new, False], old.shape, old.dtype)


def _viewed(parent: Alias, view: Entry) -> Alias:
    return Alias(parent.storage, parent, view, view, parent.storage.version)


def _is_plain_and_real(x: torch.Tensor) -> bool:
    """A fake has a `__torch_dispatch__` of its own, as has any subclass that wraps other tensors."""
    if type(x).__torch_dispatch__ is not no_torch_dispatch or is_functorch_wrapped(x):
        return False
    with no_function_modes():
        return not x.is_quantized and x.layout in (torch.strided, torch.sparse_coo)


def _offset_of(real: torch.Tensor) -> int:
    with on_real_tensors():
        return int(real.storage_offset())


def _inverse(step: Alias, old: Entry, new: Entry) -> tuple[OpOverload, list[Any]] | None:
    """The op and the arguments that give the tensor under a view, if the view holds `new`."""
    view = step.view
    assert view is not None
    assert isinstance(view.op, Aten)
    base, *args = view.op.bind(view.inputs)
    match view.op.name.partition(".")[0]:
        case "view" if view.dtype != base.dtype:
            return aten.view.dtype, [new, base.dtype]
        case name if name in _RESHAPES and prod(view.shape) == prod(base.shape):
            return aten.view.default, [new, base.shape]
        case "permute":
            return aten.permute.default, [new, inverse_order([axis % len(base.shape) for axis in args[0]])]
        case "slice" | "select" | "diagonal" as name:
            return getattr(aten, f"{name}_scatter").default, [old, new, *args]
        case "split_with_sizes":
            (sizes, axis), part = args, view.op.result or 0
            return aten.slice_scatter.default, [old, new, axis, sum(sizes[:part]), sum(sizes[: part + 1]), 1]
        case "view_as_real":
            return aten.view_as_complex.default, [new]
        case "view_as_complex":
            return aten.view_as_real.default, [new]
        case "_conj" | "_neg_view" as name:
            return getattr(aten, name).default, [new]
    return None


def memory_of(x: torch.Tensor) -> torch.Tensor:
    """A flat view of all that lies between a tensor's first and last element."""
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.detach().as_strided((last + 1 if x.numel() else 0,), (1,))


def has_same_values(x: torch.Tensor, copy: torch.Tensor) -> bool:
    return torch.allclose(x, copy, rtol=0, atol=0, equal_nan=True)


def byte_span(x: torch.Tensor) -> tuple[int, int]:
    return x.data_ptr(), x.data_ptr() + memory_of(x).nbytes


def storage_order(shape: Sequence[int], strides: Sequence[int]) -> list[int] | None:
    """The axes from the outermost in memory, or None if the elements overlap or have gaps."""
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    step = 1
    for axis in reversed(order):
        if shape[axis] > 1 and strides[axis] != step:
            return None
        step *= shape[axis]
    return order


def _overlaps_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    if storage_order(shape, strides) is not None:
        return False
    with on_real_tensors():
        offsets = torch.zeros((), dtype=torch.long)
        for size, stride in zip(shape, strides, strict=True):
            offsets = offsets.unsqueeze(-1) + torch.arange(size) * stride
        return len(offsets.unique()) < prod(shape)
