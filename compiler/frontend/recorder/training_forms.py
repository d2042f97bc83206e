"""Stand-ins for training, where autograd's own form of an op would suit a CPU and not the tiles."""

from collections.abc import Callable
from itertools import compress
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.overrides import redispatch_function

from ....tiles.errors import Error
from ..frames import current_line
from ..torch_private import without_autograd, written_out_attention
from .recording import Recording

_Function: TypeAlias = Callable[..., Any]

_library = torch.library.Library("tilesim", "FRAGMENT")
_library.define(
    "attention_backward(Tensor gradient, Tensor query, Tensor key, Tensor value, Tensor? mask, "
    "float dropout, bool is_causal, float? scale, int random_key) -> (Tensor, Tensor, Tensor, Tensor)"
)


def _gradient_shapes(
    _gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, *_: Any
) -> tuple[Tensor, ...]:
    shapes = query.shape, key.shape, value.shape, (*query.shape[:-1], key.shape[-2])
    return tuple(query.new_empty(shape) for shape in shapes)


torch.library.register_fake("tilesim::attention_backward", _gradient_shapes, lib=_library)


class _Attention(torch.autograd.Function):
    """One op each way, so that the compiler can cut both to fit."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *rest: Any
    ) -> Tensor:
        recording, dropout, is_causal, scale = rest
        with without_autograd():
            result: Tensor = torch.ops.aten.scaled_dot_product_attention.default(
                query, key, value, mask, dropout, is_causal, scale=scale
            )
        ctx.save_for_backward(query, key, value, mask)
        ctx.options = dropout, is_causal, scale, recording.memory.read(result).op.random_key
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return *_differentiable_gradients(ctx, gradient), None, None, None, None
        gradients = torch.ops.tilesim.attention_backward.default(gradient, *ctx.saved_tensors, *ctx.options)
        wanted = zip(gradients, ctx.needs_input_grad, strict=False)
        return *(x if is_needed else None for x, is_needed in wanted), None, None, None, None


def _differentiable_gradients(ctx: Any, gradient: Tensor) -> list[Tensor | None]:
    """For `create_graph=True`, from attention that is written out."""
    dropout, is_causal, scale, _ = ctx.options
    if dropout:
        raise Error(
            f"{current_line()} takes a gradient of a gradient through scaled_dot_product_attention with "
            "dropout. Write the attention out, or set its dropout to 0."
        )
    operands: list[Any] = [x if x is None else x.view_as(x) for x in ctx.saved_tensors]
    query, key, value, mask = operands
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf).to(query.dtype)
    result = written_out_attention(query, key, value, mask, 0.0, is_causal, scale=scale)[0]
    needed = ctx.needs_input_grad[: len(operands)]
    found = iter(torch.autograd.grad(result, list(compress(operands, needed)), gradient, create_graph=True))
    return [next(found) if is_needed else None for is_needed in needed]


def _attention(
    recording: Recording, _: _Function, query: Tensor, key: Tensor, value: Tensor,
    attn_mask: Tensor | None = None, dropout_p: float = 0.0, is_causal: bool = False,
    scale: float | None = None, enable_gqa: bool = False,
) -> Any:  # fmt: skip
    operands = [query, key, value]
    if enable_gqa:
        operands = [x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in operands]
    if torch.is_autocast_enabled("cpu"):
        operands = [x.to(torch.get_autocast_dtype("cpu")) for x in operands]
    batch = torch.broadcast_shapes(*(x.shape[:-2] for x in operands))
    operands = [x if x.shape[:-2] == batch else x.expand(*batch, -1, -1) for x in operands]
    return _Attention.apply(*operands, attn_mask, recording, dropout_p, is_causal, scale)  # type: ignore[no-untyped-call]


def _dropout(
    _: Recording, function: _Function, input: Tensor, p: float = 0.5, training: bool = True,
    inplace: bool = False, train: bool = True,
) -> Any:  # fmt: skip
    """It keeps a mask of bools, and not one of floats."""
    if not (training and train and 0 < p <= 1 and input.numel()):
        return function(input, p, training and train)
    result = torch.native_dropout(input, p, True)[0]
    return input.copy_(result) if inplace else result


def _linear(
    _: Recording, function: _Function, input: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Any:
    """The tiles hold a weight transposed. Autograd computes its gradient in the order of its strides."""
    return function(input, weight.t().contiguous().t() if weight.requires_grad else weight, bias)


def _opened(recording: Recording, function: _Function, *args: Any, **kwargs: Any) -> Any:
    """So that the stand-ins see the calls inside."""
    with recording:
        return redispatch_function(function, (), args, kwargs)


TRAINING_STAND_INS: dict[str, _Function] = {
    "scaled_dot_product_attention": _attention,
    "dropout": _dropout,
    "linear": _linear,
    "multi_head_attention_forward": _opened,
}
