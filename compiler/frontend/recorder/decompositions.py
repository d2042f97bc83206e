"""Torch's decompositions, which take an op down to those that we translate."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ...translate import TRANSLATIONS
from ..recipes import name_of_op
from ..torch_private import (
    ELEMENTWISE_TYPE_PROMOTION_KIND,
    DispatchKey,
    OpOverload,
    core_decompositions,
    decomposition_table,
    elementwise_dtypes,
)
from .fake_quantization import FAKE_QUANTIZATION_RULES
from .gradient_rules import GRADIENT_RULES
from .pt2e import PT2E_RULES
from .rules import RULES

# Torch has decompositions for these too, but leaves them out of its default table.
_FURTHER = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional as_strided_copy
    batch_norm_backward dist narrow_copy permute_copy rrelu_with_noise_backward unbind_copy.int view_copy
"""
# They take no tensor, and their decompositions round otherwise than their kernels.
_EVALUATED_AT_LOAD = ("linspace.default", "logspace.default")


def overload(name: str) -> OpOverload:
    """The ATen op with a name like "add.Tensor"."""
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")  # type: ignore[no-any-return]


def is_kept(op: OpOverload) -> bool:
    name = name_of_op(op)
    return name in TRANSLATIONS or name in _EVALUATED_AT_LOAD or op.namespace == "tilesim"


@cache
def is_composite(op: OpOverload) -> bool:
    """Whether torch itself says it in other ops, and has no kernel for it."""
    return bool(op.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd))


@cache
def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    """A composite op needs none."""
    table: dict[Any, Callable[..., Any]] = dict(core_decompositions())
    table |= {op: decomposition_table[op] for op in map(overload, _FURTHER.split())}
    table |= RULES | GRADIENT_RULES | FAKE_QUANTIZATION_RULES
    return {
        op: _after_promotion(rule) if _promotes(op) else rule for op, rule in table.items() if not is_kept(op)
    }


def rule_for(op: OpOverload) -> Callable[..., Any] | None:
    """PT2E's ops go by name, as they exist only once the user has imported them."""
    return decompositions().get(op) if op.namespace != "quantized_decomposed" else PT2E_RULES.get(op.__name__)


def _promotes(op: OpOverload) -> bool:
    """Whether its kernel converts all tensors to one type."""
    is_pointwise = torch.Tag.pointwise in op.tags
    return is_pointwise and not is_composite(op) and op is not torch.ops.aten.floor_divide.default


def _after_promotion(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Torch's kernels round mixed operands to half. Its decompositions take them straight to float."""

    def promoted(*args: Any, **kwargs: Any) -> Any:
        operands = [x for x in args if isinstance(x, torch.Tensor) and x.dtype != torch.bool]
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        dtype = elementwise_dtypes(*operands, type_promotion_kind=kind)[1] if operands else None
        if dtype in (torch.half, torch.bfloat16):
            args = tuple(x.to(dtype) if any(x is operand for operand in operands) else x for x in args)
        return rule(*args, **kwargs)

    return promoted
