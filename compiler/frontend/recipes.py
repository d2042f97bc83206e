"""Evaluates recipes with torch. This is the only arithmetic outside the tiles, and only at load."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ...tiles.errors import Error
from ...tiles.numbers import DType
from ..ir.recipe import Computed, ModelTensor, Recipe, main_tensor
from .dtypes import TORCH_TYPES
from .torch_private import OpOverload


def name_of_op(op: OpOverload) -> str:
    return op.__name__ if op.namespace == "aten" else f"{op.namespace}::{op.__name__}"


def evaluate(recipe: Recipe, tensors: Mapping[str, Callable[[], torch.Tensor]]) -> torch.Tensor:
    known: dict[Recipe, Any] = {}

    def value(arg: Any) -> Any:
        if isinstance(arg, list):
            return [value(item) for item in arg]
        if isinstance(arg, DType):
            return TORCH_TYPES[arg]
        if isinstance(arg, ModelTensor):
            return tensors[arg.name]().resolve_conj()
        if not isinstance(arg, Computed):
            return arg
        if arg not in known:
            args = [value(item) for item in arg.args]
            try:
                result = call_op(arg.op, args)
            except (RuntimeError, IndexError, ValueError) as error:
                name = main_tensor(arg)
                raise Error(
                    f"aten::{arg.op.partition('.')[0]} failed on {name or 'constants'} while the weights "
                    f"were loaded: {error}"
                ) from error
            known[arg] = result if arg.result is None else result[arg.result]
        return known[arg]

    with torch.no_grad():
        result: torch.Tensor = value(recipe)
    return result


def call_op(name: str, args: Sequence[Any]) -> Any:
    if name == "tensor":
        return torch.tensor(*args)
    # A weight may have changed its strides since it was captured.
    namespace, _, name = ("reshape.default" if name == "view.default" else name).rpartition("::")
    op = operator.attrgetter(f"{namespace or 'aten'}.{name}")(torch.ops)
    given = list(zip(op._schema.arguments, args, strict=False))
    keywords = {parameter.name: arg for parameter, arg in given if parameter.kwarg_only}
    return op(*(arg for parameter, arg in given if not parameter.kwarg_only), **keywords)
