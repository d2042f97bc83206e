"""Torch functions that are captured our own way. Export would unroll, recompile, copy or round them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._higher_order_ops import utils
from torch.nn.modules import transformer

from ...tiles.errors import Error
from .control import branch, loop
from .frames import current_line
from .recording import Recording
from .torch_versions import SOFTSHRINK_ROUNDS_ITS_AMOUNT

_Weights = dict[str, Tensor | None]
_SELF = {"input": "self"}  # Python's name for an op's first argument, and the schema's


@contextlib.contextmanager
def torch_adapted() -> Iterator[None]:
    def without_dynamo(function: Callable[..., Any], args: Any, kwargs: Any = None) -> Any:
        """So that the branches of `torch.cond` reach us as the Python functions that they are."""
        return function(*args, **(kwargs or {}))

    def is_causal(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
        """nn.Transformer reads a mask's values, but only to pick a faster kernel."""
        return is_causal is True

    with (
        patch.object(utils, "_hop_compile_and_call", without_dynamo, create=True),
        patch.object(transformer, "_detect_is_causal_mask", is_causal, create=True),
    ):
        yield


def _cond(recording: Recording, flag: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
    if not isinstance(flag, Tensor):
        return (then if flag else otherwise)(*operands)
    with recording:  # a mode is off while it handles a call
        return branch(recording, flag, partial(then, *operands), partial(otherwise, *operands))


def _dropout(
    _: Recording, input: Tensor, p: float, train: bool = True, training: bool = True, inplace: bool = False
) -> Tensor:
    """With nothing to drop it gives its input, and no copy. `train` and `training` are one flag."""
    if 0 <= p <= 1 and not (p and train and training and input.numel()):
        return input
    return F.dropout(input, p, train and training, inplace)


def _native_dropout(_: Recording, input: Tensor, p: float, train: bool | None) -> Any:
    """It always gives a copy, which export leaves out when nothing is dropped."""
    return torch.native_dropout(input.clone(), p, train)


class NeedsTraceError(Error):
    """Export has no quantized tensors. A model that makes one is captured again, through a trace."""


def _quantize(*_: Any, **__: Any) -> NoReturn:
    raise NeedsTraceError(f"{current_line()} quantizes a tensor where export cannot follow. Trace the model.")


def _softshrink(_: Recording, input: Tensor, lambd: float = 0.5) -> Tensor:
    """Export would round the amount to half, also where torch's kernel does not."""
    if input.dtype != torch.half or SOFTSHRINK_ROUNDS_ITS_AMOUNT:
        return F.softshrink(input, lambd)
    return F.softshrink(input.float(), lambd).half()


def _as_views(name: str, _: Recording, *args: Any, **kwargs: Any) -> Any:
    """The unsafe form of an op gives the same views, but its schema does not say so."""
    return getattr(torch.ops.aten, name)(*args, **{_SELF.get(key, key): arg for key, arg in kwargs.items()})


def _lstm_cell(gates: Tensor, w: _Weights, h: Tensor, c: Tensor) -> list[Tensor]:
    admit, keep, fresh, show = (gates + _linear(h, w, "hh")).chunk(4, -1)
    c = keep.sigmoid() * c + admit.sigmoid() * fresh.tanh()
    h = show.sigmoid() * c.tanh()
    return [_linear(h, w, "hr") if "weight_hr" in w else h, c]


def _gru_cell(gates: Tensor, w: _Weights, h: Tensor) -> list[Tensor]:
    (reset, keep, fresh), (h_reset, h_keep, h_fresh) = gates.chunk(3, -1), _linear(h, w, "hh").chunk(3, -1)
    fresh = (fresh + (reset + h_reset).sigmoid() * h_fresh).tanh()
    return [fresh + (keep + h_keep).sigmoid() * (h - fresh)]


def _plain_cell(
    activation: Callable[[Tensor], Tensor], gates: Tensor, w: _Weights, h: Tensor
) -> list[Tensor]:
    return [activation(gates + _linear(h, w, "hh"))]


def _linear(x: Tensor, w: _Weights, role: str) -> Tensor:
    return F.linear(x, w[f"weight_{role}"], w.get(f"bias_{role}"))  # type: ignore[arg-type]


def _refuse_packed(*_: Any) -> NoReturn:
    raise Error(f"{current_line()} uses a packed sequence, whose shape depends on data. Pad it instead.")


def _recurrent(cell: Callable[..., list[Tensor]], recording: Recording, *args: Any) -> tuple[Tensor, ...]:
    if not isinstance(args[3], bool):
        _refuse_packed()
    x, first, weights, has_biases, layers, dropout, is_training, is_bidirectional, batch_first = args
    first, directions = [first] if isinstance(first, Tensor) else first, 1 + is_bidirectional
    if not first[0].numel():  # an empty batch, which no loop takes
        return x.new_empty(*x.shape[:2], directions * first[0].shape[-1]), *(s.clone() for s in first)
    names = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * has_biases, "weight_hr"]
    each = len(weights) // (layers * directions)

    def sweep(x: Tensor, number: int, is_backward: bool) -> tuple[list[Tensor], Tensor]:
        w: _Weights = dict(zip(names, weights[number * each : (number + 1) * each], strict=False))

        def step(states: list[Tensor], slices: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            states = cell(slices[0], w, *states)
            return states, states[:1]

        # The inputs' share of the gates waits for no step, so it is one large product.
        gates = _linear(x, w, "ih")
        *last, y = loop(
            recording, len(x), [s[number] for s in first], [gates.flip(0) if is_backward else gates], step
        )
        return last, y.flip(0) if is_backward else y

    x, lasts = x.transpose(0, 1) if batch_first else x, list[list[Tensor]]()
    for layer in range(layers):
        x = F.dropout(x, dropout, is_training) if layer else x
        swept = [sweep(x, layer * directions + direction, bool(direction)) for direction in range(directions)]
        x, lasts = torch.cat([y for _, y in swept], -1), lasts + [last for last, _ in swept]
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*lasts, strict=True))


STAND_INS: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "dropout": _dropout,
    "native_dropout": _native_dropout,
    "quantize_per_tensor": _quantize,
    "softshrink": _softshrink,
    **{f"unsafe_{name}": partial(_as_views, name) for name in ("chunk", "split", "split_with_sizes")},
    "_unsafe_view": partial(_as_views, "view"),
    "_pack_padded_sequence": _refuse_packed,
    "lstm": partial(_recurrent, _lstm_cell),
    "gru": partial(_recurrent, _gru_cell),
    "rnn_tanh": partial(_recurrent, partial(_plain_cell, torch.tanh)),
    "rnn_relu": partial(_recurrent, partial(_plain_cell, torch.relu)),
}
