"""Recipes as JSON. They name torch's ops, so a stored one runs only if this model's own use the same."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ...compiler.ir.recipe import Computed, ModelTensor, Recipe
from ...tiles.numbers import ELEMENT_TYPES, DType

_TORCH_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


def parts_of(recipes: Iterable[Recipe]) -> list[Recipe]:
    """Each once, and after those that it uses."""
    found: dict[Recipe, None] = {}
    waiting = list(recipes)[::-1]
    while waiting:
        if missing := [part for part in _operands(getattr(waiting[-1], "args", ())) if part not in found]:
            waiting += missing
        else:
            found[waiting.pop()] = None
    return list(found)


def _operands(args: Sequence[Any]) -> Iterator[Recipe]:
    for arg in args:
        yield from [arg] if isinstance(arg, Recipe) else _operands(arg) if isinstance(arg, list) else ()


def names_in(recipes: Iterable[Recipe]) -> set[tuple[type, str]]:
    """The ops, and the model's tensors."""
    return {(type(x), x.op if isinstance(x, Computed) else x.name) for x in parts_of(recipes)}


def encode_recipes(recipes: Sequence[Recipe]) -> dict[str, Any]:
    numbers = {part: number for number, part in enumerate(parts_of(recipes))}

    def encoded(arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return [encoded(item) for item in arg]
        if isinstance(arg, Recipe):
            return {"recipe": numbers[arg]}
        if isinstance(arg, DType):
            return {"type": arg.name}
        if isinstance(arg, _TORCH_CONSTANTS):
            return {"torch": str(arg).removeprefix("torch.")}
        if isinstance(arg, complex):
            return {"complex": [arg.real, arg.imag]}
        return (
            str(arg) if isinstance(arg, torch.device) else arg.item() if isinstance(arg, np.generic) else arg
        )

    parts = [x.name if isinstance(x, ModelTensor) else [x.op, encoded(x.args), x.result] for x in numbers]
    return {"parts": parts, "weights": [numbers[recipe] for recipe in recipes]}


def decode_recipes(document: dict[str, Any]) -> tuple[Recipe, ...]:
    parts: list[Recipe] = []

    def decoded(arg: Any) -> Any:
        match arg:
            case list():
                return [decoded(item) for item in arg]
            case {"recipe": int(number)}:
                return parts[number]
            case {"type": str(name)}:
                return ELEMENT_TYPES[name]
            case {"torch": str(name)} if isinstance(vars(torch).get(name), _TORCH_CONSTANTS):
                return vars(torch)[name]
            case {"complex": [float(real), float(imag)]}:
                return complex(real, imag)
            case dict():
                raise ValueError(f"{str(arg)[:40]} is no argument of a recipe")
        return arg

    for part in document["parts"]:
        match part:
            case str(name):
                parts.append(ModelTensor(name))
            case [str(op), list(args), None | int() as result]:
                parts.append(Computed(op, tuple(decoded(args)), result))
            case _:
                raise ValueError(f"{str(part)[:40]} is not a recipe")
    return tuple(parts[number] for number in document["weights"])
