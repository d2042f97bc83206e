"""Finds a model's loss, and runs torch's autograd from there under the recorder."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ....tiles.errors import Error
from ...ir.ops import State
from ...ir.training import LOSS_SCALE
from ..frames import current_line
from ..torch_private import gradient_hooks, no_function_modes, on_real_tensors, tree_leaves
from .autograd import Loss, nodes_before
from .gradients import reaching_twins
from .recording import Recording
from .tape import Call, Entry

_KEEPS_A_SCALAR = re.compile(r"(Unsafe)?View|(Un)?[Ss]queeze|ToCopy|Clone|Alias|Mean|Sum")


@dataclass(frozen=True)
class RecordedBackward:
    seed: Entry
    gradients: dict[Entry, Entry]  # by the first value of each parameter that has one
    loss_type: torch.dtype
    checkpoints: list[Entry]
    notes: tuple[str, ...]


def record_backward(recording: Recording, parameters: Mapping[str, Tensor], result: Any) -> RecordedBackward:
    """Right after `forward`, while the recording is running."""
    autograd, memory = recording.autograd, recording.memory
    assert autograd is not None
    loss = _final_loss(autograd.losses)
    assert loss.edge is not None
    notes = [*_later_arithmetic(recording, loss, result)]
    seed, scale = Entry(State(LOSS_SCALE), (), (), torch.float), memory.fake((), (), torch.float)
    memory.allocate(scale, seed)

    gradients = {}
    autograd.start_backward(loss.edge)
    recording.tape.implicit_call = autograd.current_call
    try:
        with torch.no_grad(), _hooks_set_aside(parameters) as hooks, reaching_twins(recording, loss.edge):
            torch.autograd.backward(loss.edge, scale.to(loss.dtype).expand(loss.shape))
            for name, real in parameters.items():
                if (
                    memory.has_twin(real)
                    and (gradient := _hooked(memory.twin(real), *hooks[name])) is not None
                ):
                    gradients[memory.first_value(real)] = memory.read(gradient)
    finally:
        autograd.is_in_backward, recording.tape.implicit_call = False, Call
    with no_function_modes():
        strays = [name.removesuffix(".grad") for name in memory.gradients()]
        memory.forget_gradients()
    notes += [
        f"The loss depends on {name}, which requires a gradient but is no parameter of the model. It is not "
        "trained. Register it as an nn.Parameter."
        for name in strays[:1]
    ]
    gradients = {weight: gradient for weight, gradient in gradients.items() if all(weight.shape)}
    if not gradients:
        raise Error(
            f"The loss at {loss.line} depends on no parameter of the model, so there is nothing to train."
        )
    return RecordedBackward(seed, gradients, loss.dtype, autograd.checkpoints, tuple(notes))


def _final_loss(losses: list[Loss]) -> Loss:
    """A loss that flows into another is plain arithmetic. So is one without a gradient."""
    if not losses:
        raise Error(
            f"Couldn't find a loss in graph, for the model called at {current_line()}. Compute it in "
            "forward, with one of torch's loss functions, or mark your own with poptorch.identity_loss."
        )
    by_node = {loss.edge.node: loss for loss in losses if loss.edge}
    if not by_node:
        raise Error(
            f"The loss at {losses[-1].line} has no gradient: it is computed under no_grad, from detached "
            "tensors, or from parameters that all have requires_grad=False."
        )
    inner = set(nodes_before(before for node in by_node for before, _ in node.next_functions))
    final = [loss for node, loss in by_node.items() if node not in inner]
    if len(final) > 1:
        raise Error(
            "Multiple independent losses found in graph. Graph must have one final loss. Wrap final graph "
            f"loss in poptorch.identity_loss. They are at {' and '.join(loss.line for loss in final)}."
        )
    if final[0].shape.numel() != 1:
        raise Error(
            f"The loss at {final[0].line} has the shape {list(final[0].shape)}, but must be a scalar tensor. "
            'Use the reduction "mean" or "sum".'
        )
    return final[0]


def _later_arithmetic(recording: Recording, loss: Loss, result: Any) -> Iterator[str]:
    assert loss.edge is not None
    for x in (x for x in tree_leaves(result) if isinstance(x, Tensor) and x.numel() == 1):
        node = x.grad_fn
        while node and node is not loss.edge.node and _KEEPS_A_SCALAR.match(node.name()):
            node = node.next_functions[0][0]
        call = recording.memory.maker_of(x)
        if node is not loss.edge.node and loss.edge.node in nodes_before([node]) and call and call.site:
            yield (
                f"{call.site.origin.source} computes with the loss from {loss.line}, which changes what is "
                "returned but not the gradients. To train on the result, wrap it in identity_loss."
            )


@contextlib.contextmanager
def _hooks_set_aside(parameters: Mapping[str, Tensor]) -> Iterator[dict[str, list[dict[int, Any]]]]:
    """Autograd would run them only on the share of a gradient that comes through a custom function."""
    with on_real_tensors():
        tables = {name: gradient_hooks(x) for name, x in parameters.items()}
    copies = {name: [dict(table) for table in own] for name, own in tables.items()}
    try:
        for on_gradient, _ in tables.values():
            on_gradient.clear()
        yield copies
    finally:
        for name, (on_gradient, _) in tables.items():
            on_gradient.update(copies[name][0])


def _hooked(twin: Tensor, on_gradient: dict[int, Any], afterwards: dict[int, Any]) -> Tensor | None:
    """Takes a twin's gradient, after the hooks of its parameter."""
    with no_function_modes():
        if twin.grad is None:
            return None
    for hook in on_gradient.values():
        twin.grad = twin.grad if (changed := hook(twin.grad)) is None else changed
    for hook in afterwards.values():
        hook(twin)
    with no_function_modes():
        gradient, twin.grad = twin.grad, None
    return gradient
