"""Recurrent layers as loops. Torch would unroll them for each time step."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from ....tiles.errors import Error
from ..frames import current_line
from .control import loop
from .recording import Recording

_Weights = dict[str, Tensor | None]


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


def refuse_packed(*_: Any) -> NoReturn:
    raise Error(f"{current_line()} uses a packed sequence, whose shape depends on data. Pad it instead.")


def recurrent(cell: Callable[..., list[Tensor]], recording: Recording, *args: Any) -> tuple[Tensor, ...]:
    if not isinstance(args[3], bool):
        refuse_packed()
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


CELLS: dict[str, Callable[..., list[Tensor]]] = {
    "lstm": _lstm_cell,
    "gru": _gru_cell,
    "rnn_tanh": partial(_plain_cell, torch.tanh),
    "rnn_relu": partial(_plain_cell, torch.relu),
}
