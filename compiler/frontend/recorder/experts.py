"""Mixtures of experts. No exchange may depend on data, so every expert sees every token.

The weights then stay where they are, and the routing only says how much of each result counts.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

# What Hugging Face's `use_experts_implementation` gives a module.
_INTERFACE = ("has_gate", "has_bias", "is_transposed", "down_proj", "_apply_gate")


@contextlib.contextmanager
def with_dense_experts(model: torch.nn.Module) -> Iterator[None]:
    """Hugging Face's own implementations gather each token's weights, or branch on the routing."""
    found = [module for module in model.modules() if _is_experts(module)]
    for module in found:
        vars(module)["forward"] = partial(_as_one_wide_layer, module)
    try:
        yield
    finally:
        for module in found:
            vars(module).pop("forward", None)


def _is_experts(module: torch.nn.Module) -> bool:
    own = vars(module)
    if "has_gate" not in own or "forward" in own or own.get("has_post_expert_norm"):
        return False
    return (
        all(hasattr(module, name) for name in _INTERFACE) and module.get_parameter("down_proj").itemsize > 1
    )


def _as_one_wide_layer(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    name = "gate_up_proj" if experts.has_gate else "up_proj"
    up, down = (x.mT if experts.is_transposed else x for x in (getattr(experts, name), experts.down_proj))
    is_chosen = top_k_index[:, :, None] == torch.arange(len(up))
    shares = top_k_weights[:, :, None].where(is_chosen, 0).sum(1).to(hidden_states.dtype)

    bias = getattr(experts, f"{name}_bias").flatten() if experts.has_bias else None
    wide = torch.nn.functional.linear(hidden_states, up.flatten(0, 1), bias).view(-1, up.shape[1])
    wide = (experts._apply_gate(wide) if experts.has_gate else experts.act_fn(wide)).view(*shares.shape, -1)
    # An expert that is not chosen may overflow, and must not leave a NaN.
    wide = (wide * shares[:, :, None]).where(shares[:, :, None] != 0, 0)
    result = torch.nn.functional.linear(wide.flatten(1), down.transpose(0, 1).flatten(1))
    return result + shares @ experts.down_proj_bias if experts.has_bias else result


def grouped_product(
    _: Any,
    original: Callable[..., Tensor],
    x: Tensor,
    weights: Tensor,
    offs: Tensor | None = None,
    *more: Any,
    **named: Any,
) -> Tensor:
    """Stands in for `grouped_mm` of rows that are sorted by expert. `offs` has the end of each one's."""
    is_plain = all(own is None for own in (*more, *named.values()))
    if (x.dim(), weights.dim()) != (2, 3) or offs is None or not is_plain:
        return original(x, weights, offs, *more, **named)
    owners = (torch.arange(len(x), dtype=offs.dtype)[:, None] >= offs[:-1]).sum(1)
    return (x @ weights).gather(0, owners.view(1, -1, 1).expand(1, -1, weights.shape[2]))[0]
