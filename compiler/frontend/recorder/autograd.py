"""What a recording for training notes: losses, checkpoints, and the call behind each autograd node."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge

from ..torch_private import next_node_number, no_function_modes, node_number, running_node
from .tape import Call, Entry

LOSSES = frozenset(
    """
    binary_cross_entropy binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy ctc_loss
    gaussian_nll_loss hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss mse_loss
    multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss nll_loss poisson_nll_loss
    smooth_l1_loss soft_margin_loss triplet_margin_loss triplet_margin_with_distance_loss
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Loss:
    """As it was made. The model may go on to change the tensor in place."""

    edge: GradientEdge | None  # None, if it has no gradient
    shape: torch.Size
    dtype: torch.dtype
    line: str


class AutogradNotes:
    def __init__(self) -> None:
        self.losses: list[Loss] = []
        self.checkpoints: list[Entry] = []
        self.is_in_backward = False
        self._ends: list[int] = []  # of the numbers of each call's nodes
        self._calls: list[Call] = []
        self._backward_calls: dict[int, Call] = {}
        self._latest, self._numbers = Call(is_backward=True), count()

    def note_loss(self, x: torch.Tensor, line: str) -> None:
        with no_function_modes():
            edge = get_gradient_edge(x) if x.requires_grad else None
            self.losses.append(Loss(edge, x.shape, x.dtype, line))

    def note_call(self, call: Call) -> None:
        """It also gets the nodes since the last call, as that of a custom function which it is part of."""
        call.is_backward = self.is_in_backward  # as when a checkpoint runs its forward again
        call.number = self.current_call().number if self.is_in_backward else next(self._numbers)
        if call.site and (not self._ends or next_node_number() > self._ends[-1]):
            self._ends.append(next_node_number())
            self._calls.append(call)

    def start_backward(self, loss: GradientEdge) -> None:
        self.is_in_backward, self._latest = True, self._backward_call(loss.node) or self._latest

    def current_call(self) -> Call:
        """Of the node that is running. One that stores a weight's gradient belongs to the node before."""
        self._latest = self._backward_call(running_node()) or self._latest
        return self._latest

    def _backward_call(self, node: Any) -> Call | None:
        number = len(self._calls) if node is None else bisect_right(self._ends, node_number(node))
        if number == len(self._calls):
            return None
        if number not in self._backward_calls:
            site, hints = self._calls[number].site, self._calls[number].hints
            assert site is not None
            site = site._replace(origin=replace(site.origin, role="backward"))
            # A loop's axis is one of the forward product. The memory proportion cuts the other two.
            hints = replace(hints, serial=None, is_kept=False)
            self._backward_calls[number] = Call(site, hints, self._calls[number].number, True)
        return self._backward_calls[number]


def nodes_before(ends: Iterable[Any]) -> Iterator[Any]:
    """Some of autograd's nodes, and all that they lead back to."""
    waiting, seen = list(ends), set[Any]([None])
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [before for before, _ in node.next_functions]
            yield node
