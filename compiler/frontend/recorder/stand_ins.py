"""Torch functions that the dispatcher would not see, or would see only after they have read a value.

Each stand-in takes the recording, the function that it replaces, and that function's arguments.
"""

import sys
import traceback
import weakref
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ....tiles.errors import Error
from ..torch_private import CAUSAL_MASK_TEST, on_real_tensors, tree_map_only
from . import fills, gradients
from .cells import CELLS
from .checks import checked
from .control import branch
from .ctc import ctc_loss
from .errors import data_dependence_error
from .experts import grouped_product
from .formulas import has_gradient
from .known import known_value
from .recording import Recording
from .recurrent import recurrent, refuse_packed

_Function: TypeAlias = Callable[..., Any]
_FRAMES_OF_A_MODE = 6


def _cond(recording: Recording, _: _Function, flag: Any, then: Any, otherwise: Any, operands: Any) -> Any:
    if not isinstance(flag, Tensor):
        return (then if flag else otherwise)(*operands)
    with recording, recording.naming("aten::cond"):  # a mode is off while it handles a call
        return branch(recording, flag, partial(then, *operands), partial(otherwise, *operands))


def _recurrent(name: str, recording: Recording, _: _Function, *args: Any) -> Any:
    with recording.naming(f"aten::{name}"):
        return recurrent(CELLS[name], recording, *args)


def asks_if_causal() -> bool:
    """nn.Transformer reads a mask's values, but only to pick a faster kernel."""
    frames = islice(traceback.walk_stack(sys._getframe()), _FRAMES_OF_A_MODE)
    return any(frame.f_code is CAUSAL_MASK_TEST for frame, _ in frames)


def _truth(_: Recording, function: _Function, x: Tensor) -> Any:
    return not asks_if_causal() and function(x)


def _read(recording: Recording, function: _Function, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    value = known_value(recording.dispatcher, x)
    with on_real_tensors():
        result = function(value.clone(), *args, **kwargs)
    if hasattr(result, "setflags"):
        result.setflags(write=False)  # a change to the array would not reach the tensor
        storage = recording.memory.alias(x).storage
        storage.locked = "while an array from numpy() shows it"
        weakref.finalize(result, setattr, storage, "locked", "")
    return result


def _from_data(recording: Recording, function: _Function, *args: Any, **kwargs: Any) -> Any:
    """Tensors in a list are read one number at a time, past the dispatcher."""

    def known(arg: Any) -> Any:
        return (
            tree_map_only(Tensor, partial(known_value, recording.dispatcher), arg)
            if type(arg) in (list, tuple)
            else arg
        )

    return function(*map(known, args), **{name: known(arg) for name, arg in kwargs.items()})


def _set_attribute(recording: Recording, function: Any, x: Tensor, new: Any) -> None:
    if function.__self__ is not Tensor.data:
        function(x, new)
    elif (x.shape, x.dtype) != (new.shape, new.dtype):
        raise Error(f"{recording.line()} changes a tensor's shape or type through .data. Make a new tensor.")
    else:
        x.detach().copy_(new.detach())


def _is_row(recording: Recording, index: Any) -> bool:
    """Torch reads an index without axes as a number. On the tiles it stays a tensor."""
    is_number = isinstance(index, Tensor) and not index.dim() and not index.is_floating_point()
    return is_number and index.dtype not in (torch.bool, torch.uint8) and recording.memory.is_unknown(index)


def _axes_taken(item: Any) -> int:
    if item is None or item is ... or isinstance(item, bool):
        return 0
    held = None if isinstance(item, int | slice) else item if isinstance(item, Tensor) else torch.tensor(item)
    return held.dim() if held is not None and held.dtype in (torch.bool, torch.uint8) else 1


def _row(recording: Recording, x: Tensor, axis: int, index: Tensor) -> Tensor:
    if not has_gradient(x):
        recording.memory.alias(x).storage.misleads_autograd |= torch.is_grad_enabled()
        return recording.dispatcher.select(x, axis, index)
    row = x.movedim(axis, 0)[index.view(1)][0]  # a copy, since autograd would take the view for row 0
    storage = recording.memory.alias(row).storage
    storage.misleads_autograd, storage.locked = True, "that has a gradient, and is picked at run time"
    return row


def _index(recording: Recording, function: _Function, x: Tensor, index: Any, *value: Any) -> Any:
    items = list(index) if isinstance(index, tuple) else [index]
    for position in reversed([n for n, item in enumerate(items) if _is_row(recording, item)]):
        before, row, after = items[:position], items[position], items[position + 1 :]
        is_from_end = any(item is ... for item in before)
        axis = -1 - sum(map(_axes_taken, after)) if is_from_end else sum(map(_axes_taken, before))
        items = before + after
        index = tuple(items)
        if value and has_gradient(x, *value):  # autograd follows a copy that is put back, but not the view
            rows = x.movedim(axis, 0)
            _index(recording, function, changed := rows[row.view(1)][0], index, *value)
            rows[row.view(1)] = changed
            return None
        x = recording.dispatcher.select(x, axis, row) if value else _row(recording, x, axis, row)
    if value and (filled := fills.filled_at_mask(x, items, *value)) is not None:
        x.copy_(filled)
        return None
    return function(x, index, *value)


def _select(recording: Recording, function: _Function, *args: Any, **kwargs: Any) -> Any:
    if kwargs or not _is_row(recording, args[-1]):
        return function(*args, **kwargs)
    if len(args) == 3:
        return _row(recording, *args)
    x, new, axis, index = args
    _index(recording, Tensor.__setitem__, (result := x.clone()).movedim(axis, 0), index, new)
    return result


def _densely(_: Recording, function: _Function, *args: Any, **kwargs: Any) -> Any:
    """The tiles hold no sparse gradient, and a dense one has the same values."""
    return function(*args, **kwargs | dict.fromkeys(kwargs.keys() & {"sparse", "sparse_grad"}, False))


def _refuse_memory(recording: Recording, *_: Any, **__: Any) -> Any:
    raise data_dependence_error(recording.line())


STAND_INS: dict[str, _Function] = {
    "cond": _cond,
    **{name: partial(_recurrent, name) for name in CELLS},
    "ctc_loss": ctc_loss,
    "_grouped_mm": grouped_product,
    "gaussian_nll_loss": partial(checked, "var has negative entry/entries"),
    "_pack_padded_sequence": refuse_packed,
    "__bool__": _truth,
    **dict.fromkeys(("tolist", "numpy", "__array__"), _read),
    **dict.fromkeys(("tensor", "as_tensor", "asarray", "new_tensor"), _from_data),
    "__set__": _set_attribute,
    **dict.fromkeys(("__getitem__", "__setitem__"), _index),
    **dict.fromkeys(("select", "select_scatter"), _select),
    **dict.fromkeys(("index_put", "index_put_"), fills.index_put),
    **dict.fromkeys(("index_fill", "index_fill_"), fills.index_fill),
    **dict.fromkeys(("embedding", "embedding_bag", "gather"), _densely),
    "grad": gradients.grad,
    "backward": gradients.backward,
    **dict.fromkeys(("apply_", "map_", "map2_", "__dlpack__"), _refuse_memory),
}
