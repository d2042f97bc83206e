"""Recurrent layers and their gradients as loops. Torch would unroll them for each time step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from ....tiles.errors import Error
from ..frames import current_line
from .cells import Cell, delayed
from .control import loop
from .formulas import TensorLists, with_gradient
from .recording import Recording


def _summed_products(gradients: Tensor, inputs: Tensor) -> Tensor:
    """A weight's gradient over all steps, as one large product."""
    return gradients.flatten(0, 1).T @ inputs.flatten(0, 1)


@dataclass(frozen=True)
class _Sweep:
    """One direction of one layer. Its operands are the inputs' share of the gates, weights and states."""

    recording: Recording
    cell: Cell
    names: list[str]  # of the weights
    linear: Callable[..., Tensor]

    def share(self, x: Tensor, w: dict[str, Tensor], role: str) -> Tensor:
        return self.linear(x, w[f"weight_{role}"], w.get(f"bias_{role}"))

    def forward(self, saves: bool, gates: Tensor, *rest: Tensor) -> TensorLists:
        """Gives all outputs, and the last states."""
        w, first = dict(zip(self.names, rest, strict=False)), rest[len(self.names) :]

        def step(states: list[Tensor], slices: list[Tensor]) -> TensorLists:
            states, saved = self.cell.step(slices[0], self.share(states[0], w, "hh"), *states)
            if "weight_hr" in w:
                saved.append(states[0])
                states[0] = self.share(states[0], w, "hr")
            return states, [states[0], *(saved if saves else ())]

        results = loop(self.recording, len(gates), first, [gates], step)
        last, stacked = results[: len(first)], results[len(first) :]
        return [stacked[0], *last], [*rest, *stacked]

    def backward(self, saved: Sequence[Tensor], gradients: Sequence[Tensor]) -> list[Tensor]:
        (dy, *last), w, rest = gradients, dict(zip(self.names, saved, strict=False)), saved[len(self.names) :]
        first, (y, *stacked), projects = rest[: len(last)], rest[len(last) :], "weight_hr" in w

        def step(carried: list[Tensor], slices: list[Tensor]) -> TensorLists:
            dh = carried[0] + slices[0]
            shares, (direct, *others) = self.cell.step_back(
                slices[1:], dh @ w["weight_hr"] if projects else dh, *carried[1:]
            )
            earlier = shares[0] @ w["weight_hh"]
            states = [earlier if direct is None else earlier + direct, *others]
            return [x for x in states if x is not None], [*shares, *[dh] * projects]

        unprojected = stacked.pop() if projects else y
        sequences = [x.flip(0) for x in (dy, *self.cell.slopes(first, y, *stacked))]
        results = loop(self.recording, len(y), last, sequences, step)
        shares = [x.flip(0) for x in results[len(last) :]]
        found = {"weight_hr": _summed_products(shares.pop(), unprojected)} if projects else {}
        found["weight_hh"] = _summed_products(shares[0], delayed(first[0], y))
        found["bias_hh"] = shares[0].sum((0, 1))
        return [shares[-1], *(found[name] for name in self.names), *results[: len(last)]]


def refuse_packed(*_: Any) -> NoReturn:
    raise Error(f"{current_line()} uses a packed sequence, whose shape depends on data. Pad it instead.")


def recurrent(
    cell: Cell, recording: Recording, *args: Any, linear: Callable[..., Tensor] = F.linear
) -> tuple[Tensor, ...]:
    """Only `linear` reads the weights in inference, so they may be quantized."""
    if not isinstance(args[3], bool):
        refuse_packed()
    x, first, weights, has_biases, layers, dropout, is_training, is_bidirectional, batch_first = args
    first, directions = [first] if isinstance(first, Tensor) else first, 1 + is_bidirectional
    if not first[0].numel():  # an empty batch, which no loop takes
        return x.new_empty(*x.shape[:2], directions * first[0].shape[-1]), *(s.clone() for s in first)
    names = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * has_biases, "weight_hr"]
    each = len(weights) // (layers * directions)

    def sweep(x: Tensor, number: int, is_backward: bool) -> tuple[list[Tensor], Tensor]:
        w = dict(zip(names, weights[number * each : (number + 1) * each], strict=False))
        own = _Sweep(recording, cell, [name for name in w if not name.endswith("_ih")], linear)
        # The inputs' share of the gates waits for no step, so it is one large product.
        gates, states = own.share(x, w, "ih"), [s[number] for s in first]
        gates = gates.flip(0) if is_backward else gates
        y, *last = with_gradient(own.forward, own.backward, gates, *(w[name] for name in own.names), *states)
        return last, y.flip(0) if is_backward else y

    x, lasts = x.transpose(0, 1) if batch_first else x, list[list[Tensor]]()
    for layer in range(layers):
        x = F.dropout(x, dropout, is_training) if layer else x
        swept = [sweep(x, layer * directions + direction, bool(direction)) for direction in range(directions)]
        x, lasts = torch.cat([y for _, y in swept], -1), lasts + [last for last, _ in swept]
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*lasts, strict=True))
