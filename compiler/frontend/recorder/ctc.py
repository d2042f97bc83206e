"""The CTC loss and its gradient, each as one loop over time. Torch's kernel reads the lengths in Python.

A path's states are the labels with a blank around each. All sums are of logarithms, in float32.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from ....tiles.errors import Error
from .control import loop
from .formulas import TensorLists, with_gradient
from .recording import Recording

aten = torch.ops.aten
_Lengths: TypeAlias = Tensor | Sequence[int] | int
_REDUCTIONS = ("none", "mean", "sum")  # ATen takes their positions


def ctc_loss(
    recording: Recording, _: Callable[..., Any], log_probs: Tensor, targets: Tensor, input_lengths: _Lengths,
    target_lengths: _Lengths, blank: int = 0, reduction: str | int = "mean", zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    reduction = _REDUCTIONS[reduction] if isinstance(reduction, int) else reduction
    if reduction not in _REDUCTIONS:
        raise ValueError(f"{reduction} is not a valid value for reduction")
    with recording.naming("aten::ctc_loss"):
        scores = log_probs.unsqueeze(1) if log_probs.dim() == 2 else log_probs
        frames, lengths = (torch.as_tensor(x).flatten() for x in (input_lengths, target_lengths))
        _require_valid(recording, scores, targets, frames, lengths, blank)
        frames, lengths = frames.int(), lengths.int()
        # No path has more labels than frames.
        longest = min(targets.shape[-1], len(scores))
        if not recording.memory.is_unknown(lengths):
            longest = min(longest, max(0, *lengths.tolist()))
        states = _states(targets, lengths, longest, blank)
        paths = _Paths(recording, states, 2 * lengths[:, None], frames[:, None], zero_infinity)
        (losses,) = with_gradient(paths.forward, paths.backward, scores)
        if reduction == "none":
            return losses.to(scores.dtype).view(log_probs.shape[1:-1])
        return ((losses / lengths.clamp(min=1)).mean() if reduction == "mean" else losses.sum()).to(
            scores.dtype
        )


def _require_valid(
    recording: Recording, scores: Tensor, targets: Tensor, frames: Tensor, lengths: Tensor, blank: int
) -> None:
    fault = ""
    if scores.dim() != 3 or not scores.numel() or not scores.is_floating_point():
        fault = f"log_probs are floats of [frames, batch, classes], not {scores.dtype}{list(scores.shape)}"
    elif any(x.is_floating_point() for x in (frames, lengths)):
        fault = "the lengths must be integers"
    elif {len(frames), len(lengths), *targets.shape[:-1]} != {scores.shape[1]} or targets.dim() not in (1, 2):
        fault = f"give {scores.shape[1]} input lengths, target lengths and targets, one for each sample"
    elif not 0 <= blank < scores.shape[2]:
        fault = f"the blank {blank} is not one of the {scores.shape[2]} classes"
    if fault:
        raise Error(f"{recording.line()}: in ctc_loss, {fault}.")
    needed = lengths if targets.dim() == 2 else lengths.sum()
    fits = (frames >= 0) & (frames <= len(scores)) & (lengths >= 0) & (needed <= targets.shape[-1])
    aten._assert_async.msg(fits.all(), "a length in ctc_loss is negative, or longer than its tensor")


def _states(targets: Tensor, lengths: Tensor, longest: int, blank: int) -> Tensor:
    """The class of each state of each sample. Padding may hold anything, and becomes blanks."""
    if not longest:
        return lengths.new_full((len(lengths), 1), blank, dtype=torch.long)
    places = torch.arange(longest, dtype=torch.int)
    if targets.dim() == 1:
        starts = lengths.cumsum(0) - lengths
        targets = targets[(starts[:, None] + places).clamp(0, len(targets) - 1)]
    labels = targets[:, :longest].long().where(places < lengths[:, None], blank)
    return F.pad(F.pad(labels[..., None], (1, 0), value=blank).flatten(1), (0, 1), value=blank)


def _log_sum(*terms: Tensor) -> Tensor:
    most = terms[0].clamp(min=torch.finfo(torch.float).min)  # so that no infinities are subtracted
    for term in terms[1:]:
        most = most.maximum(term)
    powers = [(term - most).exp() for term in terms]
    return sum(powers[1:], powers[0]).log() + most


@dataclass(frozen=True)
class _Paths:
    recording: Recording
    states: Tensor
    ends: Tensor  # each sample's last state, in a column
    frames: Tensor  # each sample's number of them, in a column
    zero_infinity: bool

    def forward(self, saves: bool, scores: Tensor) -> TensorLists:
        emitted = scores.gather(2, self.states.expand(len(scores), -1, -1))
        last, *arrivals = self._sweep(
            emitted, self._is_live(len(scores)), torch.zeros_like(self.ends), 1, saves
        )
        behind = self.ends - torch.arange(last.shape[1], dtype=torch.int)
        losses = -last.where((behind == 0) | (behind == 1), -inf).logsumexp(1)
        result = losses.where(losses != inf, 0) if self.zero_infinity else losses
        return [result], [scores, emitted, losses, *arrivals]

    def backward(self, saved: Sequence[Tensor], gradients: Sequence[Tensor]) -> list[Tensor]:
        """As in torch, this has the softmax added, which a log_softmax before it takes out again."""
        scores, emitted, losses, arrivals = saved
        is_live, losses = self._is_live(len(scores)), losses[:, None]
        departures = self._sweep(emitted.flip(0), is_live.flip(0), self.ends, -1, True)[1].flip(0)
        shares = -(arrivals + departures + emitted + losses).exp()
        visits = scores.exp().scatter_add(2, self.states.expand_as(shares), shares.to(scores.dtype))
        scale = gradients[0][:, None].where(losses != inf, torch.nan)
        is_live = is_live & (losses != inf) if self.zero_infinity else is_live
        return [(visits * scale.to(scores.dtype)).where(is_live, 0)]

    def _is_live(self, count: int) -> Tensor:
        return torch.arange(count, dtype=torch.int)[:, None, None] < self.frames

    def _sweep(
        self, emitted: Tensor, is_live: Tensor, start: Tensor, direction: int, saves: bool
    ) -> list[Tensor]:
        """The weight of all paths to each state at the end, and if it `saves`, before each frame's score."""

        def moved(x: Tensor, steps: int, fill: float) -> Tensor:
            wider = F.pad(x, (2, 2), value=fill)
            return wider.narrow(1, 2 - steps * direction, x.shape[1])

        may_skip = self.states != moved(self.states, 2, -1)
        first = torch.where(torch.arange(self.states.shape[1], dtype=torch.int) == start, 0.0, -inf).float()

        def step(carried: list[Tensor], slices: list[Tensor]) -> TensorLists:
            (old,), (score, is_live) = carried, slices
            arriving = _log_sum(old, moved(old, 1, -inf), moved(old, 2, -inf).where(may_skip, -inf))
            return [(arriving + score).where(is_live, old)], [arriving] * saves

        return loop(self.recording, len(emitted), [first], [emitted, is_live], step)
