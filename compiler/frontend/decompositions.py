"""Torch's decompositions, which take a captured program down to the ops that we translate."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias
from unittest.mock import patch

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.export import ExportedProgram, exported_program

from ..translate import TRANSLATIONS
from .rules import RULES

Table: TypeAlias = dict[torch._ops.OperatorBase, Callable[..., Any]]

# Torch has decompositions for these too, but leaves them out of its default table.
_FURTHER = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional as_strided_copy
    batch_norm_backward dist narrow_copy permute_copy unbind_copy.int view_copy
"""
# They take no tensor, and their decompositions round otherwise than their kernels.
_EVALUATED_AT_LOAD = ("linspace", "logspace")


def overload(name: str) -> torch._ops.OpOverload:
    """The ATen op with a name like "add.Tensor"."""
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")  # type: ignore[no-any-return]


@cache
def decompositions() -> Table:
    table = torch.export.default_decompositions().materialize()
    table |= {op: decomposition_table[op] for op in map(overload, _FURTHER.split())}
    table |= RULES
    kept = {overload(name) for name in (*TRANSLATIONS, *_EVALUATED_AT_LOAD) if "::" not in name}
    return {
        op: _after_promotion(rule) if _promotes(op) else rule for op, rule in table.items() if op not in kept
    }


def _promotes(op: Any) -> bool:
    """Whether its kernel converts all tensors to one type. A composite op has no kernel of its own."""
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    return (
        torch.Tag.pointwise in op.tags and not is_composite and op is not torch.ops.aten.floor_divide.default
    )


def _after_promotion(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Torch's kernels round mixed operands to half. Its decompositions take them straight to float."""

    def promoted(*args: Any, **kwargs: Any) -> Any:
        operands = [x for x in args if isinstance(x, torch.Tensor) and x.dtype != torch.bool]
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        if operands and elementwise_dtypes(*operands, type_promotion_kind=kind)[1] == torch.half:
            args = tuple(x.half() if any(x is operand for operand in operands) else x for x in args)
        return rule(*args, **kwargs)

    return promoted


@cache
def _split_tables() -> tuple[Table, Table]:
    """The composite ops whose kernels must be swapped while tracing, and the rules for all other ops."""
    composite, others = exported_program._split_decomp_table_to_cia_and_python_decomp(dict(decompositions()))
    # Swapping takes most of a small model's compile time, and hundreds of kernels would only be swapped
    # for themselves.
    own_rules = _core_aten_decompositions_post_autograd().keys() | RULES.keys()
    swapped = {op: rule for op, rule in composite.items() if op in own_rules or op not in decompositions()}
    return swapped, others


def decomposed(program: ExportedProgram) -> ExportedProgram:
    """As `run_decompositions`, without preparing the same tables for each program."""
    swapped, others = _split_tables()
    # Torch would drop a last `copy_` into a buffer, and with it the copy's broadcast and cast.
    with patch.object(exported_program, "_remove_unnecessary_copy_op_pass", lambda *kept: kept, create=True):
        result: ExportedProgram = exported_program._decompose_exported_program(
            program,
            cia_to_decomp=swapped,
            python_decomp_table=dict(others),
            joint_loss_index=None,
            decompose_custom_triton_ops=False,
        )
    return result
