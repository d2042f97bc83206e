"""One training step's outputs and gradients from torch's own autograd. The model stays as it was."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.overrides import TorchFunctionMode

from ...compiler.frontend import LOSSES, Arguments, is_torchs, nodes_before, owner_of
from ...compiler.frontend.torch_private import without_dynamo
from ...tiles.errors import Error
from ..annotations.training import marked_loss
from ..execution.device import concatenated
from .eager import call_on_cpu, leaving_alone, op_name


class _Losses(TorchFunctionMode):
    """Capture has made sure that all losses flow into one, which is therefore the last."""

    def __init__(self) -> None:
        super().__init__()
        self.last: tuple[GradientEdge, torch.Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_loss = func is marked_loss or (op_name(func).rpartition("::")[2] in LOSSES and is_torchs(func))
        if is_loss and result.requires_grad:
            self.last = get_gradient_edge(result), result  # the model may go on to change it in place
        return result


def step_on_cpu(
    model: Callable[..., Any],
    micro_batches: Sequence[Arguments],
    weights: Sequence[str],
    loss_scale: float,
    nudge: float = 0,
) -> tuple[dict[str, torch.Tensor], list[torch.Tensor]]:
    """The outputs, and the sum of each weight's gradients, times the scale.

    With `nudge`, each float of the parameters and inputs is first moved up or down by that share of itself.
    """
    generator = torch.Generator().manual_seed(0)

    def nudged(x: torch.Tensor) -> torch.Tensor:
        if not nudge or not x.is_floating_point():
            return x.detach().clone()
        signs = 2 * torch.randint(2, x.shape, generator=generator) - 1
        return (x.detach() * (1 + nudge * signs)).to(x.dtype)

    with torch.inference_mode(False), leaving_alone(model), _on_copies(owner_of(model), nudged):
        parameters, results = [owner_of(model).get_parameter(name) for name in weights], []
        sums = [torch.zeros(x.shape) for x in parameters]
        for arguments in micro_batches:
            outputs, gradients = _micro_batch(model, arguments.map(nudged), parameters, loss_scale)
            results.append(outputs)
            for total, gradient in zip(sums, gradients, strict=True):
                total.add_(0 if gradient is None else gradient.to_dense())
        outputs = {name: concatenated([own[name] for own in results]) for name in results[0]}
        return outputs, [total.to(x.dtype) for total, x in zip(sums, parameters, strict=True)]


@contextlib.contextmanager
def _on_copies(owner: torch.nn.Module, copy: Callable[[torch.Tensor], torch.Tensor]) -> Iterator[None]:
    """Putting values back would count as an edit, of which the executor warns. `leaving_alone` ends this."""
    buffers = {id(x): x.clone() for x in owner.buffers()}
    for table in (module._buffers for module in owner.modules()):
        table.update({name: buffers.get(id(x), x) for name, x in table.items()})
    parameters = [(x, x.data) for x in owner.parameters()]
    try:
        for x, data in parameters:
            x.data = copy(data)
        yield
    finally:
        for x, data in parameters:
            x.data = data


def _micro_batch(
    model: Callable[..., Any], arguments: Arguments, parameters: Sequence[torch.Tensor], loss_scale: float
) -> tuple[dict[str, torch.Tensor], list[torch.Tensor | None]]:
    losses = _Losses()

    def call(*args: Any, **kwargs: Any) -> Any:
        with losses:
            return model(*args, **kwargs)

    with torch.enable_grad(), without_dynamo():
        outputs = {name: x.detach().clone() for name, x in call_on_cpu(call, arguments)[1].items()}
    if losses.last is None:
        raise Error("On the CPU the model computes no loss that verify can see. Mark it with identity_loss.")
    edge, loss = losses.last
    leaves = [node.variable for node in nodes_before([edge.node]) if hasattr(node, "variable")]
    # Not `autograd.grad`, which reentrant checkpoints refuse.
    before = [(x, x.grad) for x in (*parameters, *leaves)]
    try:
        for x, _ in before:
            x.grad = None
        torch.autograd.backward(edge, torch.tensor(loss_scale).to(loss.dtype).expand(loss.shape))
        return outputs, [x.grad for x in parameters]
    finally:
        for x, gradient in before:
            x.grad = gradient
