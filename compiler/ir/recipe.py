"""Recipes: how the runtime makes a constant from the model's tensors whenever it copies weights.

The compiler never sees a weight's value, so a program stays right when the weights change.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True, eq=False)
class ModelTensor:
    """A parameter, a buffer, or a tensor that the model's code holds."""

    name: str


@dataclass(frozen=True, eq=False)
class Computed:
    """An ATen op on other recipes and plain values, in the order of the op's schema."""

    op: str  # "mul.Tensor"
    args: tuple[Any, ...]
    result: int | None = None  # which, if the op has several


Recipe: TypeAlias = ModelTensor | Computed


def computed(op: str, *args: Any) -> Computed:
    return Computed(op, args)


def filled(shape: tuple[int, ...], value: float, dtype: Any) -> Computed:
    return computed("full.default", list(shape), value, dtype)


def is_zeros(recipe: Recipe) -> bool:
    return isinstance(recipe, Computed) and recipe.op == "full.default" and recipe.args[1] == 0


def converted(recipe: Recipe, dtype: Any) -> Computed:
    return computed("_to_copy.default", recipe, dtype)


def main_tensor(recipe: Any) -> str | None:
    """The name of the first of the model's tensors that a recipe uses."""
    if isinstance(recipe, ModelTensor):
        return recipe.name
    parts = recipe.args if isinstance(recipe, Computed) else recipe if isinstance(recipe, list) else ()
    return next(filter(None, map(main_tensor, parts)), None)
