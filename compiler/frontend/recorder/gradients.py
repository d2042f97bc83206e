"""Gradients that the model's own code takes. Torch's autograd runs under the recorder, on the fakes.

A custom autograd function is called past every mode. So its edges lead to real tensors, not to twins.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.autograd.graph import GradientEdge
from torch.overrides import redispatch_function

from ....tiles.errors import Error
from ..torch_private import tree_leaves
from .autograd import nodes_before
from .recording import Recording


def grad(
    recording: Recording, function: Callable[..., Any], outputs: Any, inputs: Sequence[Any], **kwargs: Any
) -> Any:
    reals = {id(twin): node.variable for node, twin in _real_leaves(recording, outputs)}
    extra = {n: reals[id(x)] for n, x in enumerate(inputs) if id(x) in reals}
    if not extra:
        return function(outputs, inputs, **kwargs)
    results = list(function(outputs, [*inputs, *extra.values()], **kwargs | {"allow_unused": True}))
    for n, part in zip(extra, results[len(inputs) :], strict=True):
        results[n] = part if results[n] is None else results[n] + part
    return tuple(results[: len(inputs)])


def backward(
    recording: Recording, function: Callable[..., Any], outputs: Any, *args: Any, **kwargs: Any
) -> None:
    with reaching_twins(recording, outputs):
        if recording.autograd and recording.autograd.is_in_backward:  # as a reentrant checkpoint's is
            recording.tape.call = None
            with recording:
                redispatch_function(function, (), (outputs, *args), kwargs)
        else:
            function(outputs, *args, **kwargs)


@contextlib.contextmanager
def reaching_twins(recording: Recording, outputs: Any) -> Iterator[None]:
    """The gradients that would go to real tensors go to their twins."""
    with contextlib.ExitStack() as hooks:
        for node, twin in _real_leaves(recording, outputs):
            hooks.enter_context(node.register_prehook(partial(_divert, twin)))
        yield


def _divert(twin: Tensor, gradients: tuple[Tensor | None]) -> tuple[None]:
    if gradients[0] is not None:
        twin.backward(gradients[0])
    return (None,)


def _real_leaves(recording: Recording, outputs: Any) -> Iterator[tuple[Any, Tensor]]:
    """Each node of autograd's that accumulates into a real tensor, with that tensor's twin."""
    if recording.tape.hides_gradients:
        raise Error(
            f"{recording.line()} takes a gradient through a loop, a branch or a host call, which have none."
        )
    ends = (
        [outputs.node]
        if isinstance(outputs, GradientEdge)
        else [getattr(x, "grad_fn", None) for x in tree_leaves(outputs)]
    )
    for node in nodes_before(ends):
        leaf = getattr(node, "variable", None)
        if leaf is not None and (twin := recording.memory.twin(leaf)) is not leaf:
            yield node, twin
