"""One time step of each kind of recurrent layer, forwards and backwards, without its matrix products."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .formulas import TensorLists

aten = torch.ops.aten


class Cell(NamedTuple):
    # From the input's and the state's shares of the gates, and the states: new states, and what to save.
    step: Callable[..., TensorLists]
    # From the first states, all outputs and all that was saved: what `step_back` multiplies by.
    # These wait for no gradient, so they are computed for all steps at once.
    slopes: Callable[..., list[Tensor]]
    # From one step's slopes and its new states' gradients: the gradients of the state's share of the gates
    # and, if that differs, of the input's. And those that reach the old states directly.
    step_back: Callable[..., tuple[list[Tensor], Sequence[Tensor | None]]]


def delayed(first: Tensor, sequence: Tensor) -> Tensor:
    """The state that each step was given."""
    return torch.cat([first[None], sequence[:-1]])


def _scaled(slopes: Tensor, gradient: Tensor) -> Tensor:
    """Several gates' slopes, each times the same gradient."""
    return slopes * gradient.repeat(1, slopes.shape[1] // gradient.shape[1])


def _lstm(from_input: Tensor, from_state: Tensor, _h: Tensor, c: Tensor) -> TensorLists:
    admit, keep, fresh, show = (gates := from_input + from_state).chunk(4, -1)
    c = keep.sigmoid() * c + admit.sigmoid() * fresh.tanh()
    return [show.sigmoid() * c.tanh(), c], [gates, c]


def _lstm_slopes(first: Sequence[Tensor], _y: Tensor, gates: Tensor, c: Tensor) -> list[Tensor]:
    admit, keep, fresh, show = gates.chunk(4, -1)
    admit, keep, fresh, show, shown = admit.sigmoid(), keep.sigmoid(), fresh.tanh(), show.sigmoid(), c.tanh()
    slopes = [
        aten.sigmoid_backward(fresh, admit),
        aten.sigmoid_backward(delayed(first[1], c), keep),
        aten.tanh_backward(admit, fresh),
        aten.sigmoid_backward(shown, show),
    ]
    return [torch.cat(slopes, -1), aten.tanh_backward(show, shown), keep]


def _lstm_back(slopes: list[Tensor], dh: Tensor, dc: Tensor) -> tuple[list[Tensor], list[Tensor | None]]:
    of_gates, of_c, keep = slopes
    dc = dc + dh * of_c
    return [of_gates * torch.cat([dc.repeat(1, 3), dh], -1)], [None, dc * keep]


def _gru(from_input: Tensor, from_state: Tensor, h: Tensor) -> TensorLists:
    (reset, keep, fresh), (h_reset, h_keep, h_fresh) = from_input.chunk(3, -1), from_state.chunk(3, -1)
    fresh = (fresh + (reset := (reset + h_reset).sigmoid()) * h_fresh).tanh()
    keep = (keep + h_keep).sigmoid()
    return [fresh + keep * (h - fresh)], [reset, keep, fresh, h_fresh]


def _gru_slopes(first: Sequence[Tensor], y: Tensor, *saved: Tensor) -> list[Tensor]:
    reset, keep, fresh, h_fresh = saved
    of_fresh = aten.tanh_backward(1 - keep, fresh)
    shared = [
        aten.sigmoid_backward(of_fresh * h_fresh, reset),
        aten.sigmoid_backward(delayed(first[0], y) - fresh, keep),
    ]
    return [torch.cat([*shared, of_fresh * reset], -1), torch.cat([*shared, of_fresh], -1), keep]


def _gru_back(slopes: list[Tensor], dh: Tensor) -> TensorLists:
    *of_gates, keep = slopes
    return [_scaled(own, dh) for own in of_gates], [dh * keep]


def _plain(
    activation: Callable[[Tensor], Tensor], from_input: Tensor, from_state: Tensor, _h: Tensor
) -> TensorLists:
    return [activation(from_input + from_state)], []


def _plain_cell(activation: Callable[[Tensor], Tensor], gradient: Callable[[Tensor, Tensor], Tensor]) -> Cell:
    return Cell(partial(_plain, activation), lambda _, y: [y], lambda y, dh: ([gradient(dh, *y)], [None]))


CELLS = {
    "lstm": Cell(_lstm, _lstm_slopes, _lstm_back),
    "gru": Cell(_gru, _gru_slopes, _gru_back),
    "rnn_tanh": _plain_cell(torch.tanh, aten.tanh_backward),
    "rnn_relu": _plain_cell(torch.relu, lambda dh, y: aten.threshold_backward(dh, y, 0)),
}
