"""PopTorch's C++ operators, each replaced by a torch function that the user registers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...compiler.frontend import current_line, type_name
from ...tiles.errors import Error, SettingError

_functions: dict[str, Callable[..., Any]] = {}


def register_custom_op(name: str, function: Callable[..., Any]) -> None:
    """Have `poptorch.custom_op(inputs, name, ...)` call `function(*inputs, **attributes)`.

    It returns a tensor or several, and is compiled like the rest of the model. A later call replaces it.
    """
    if not isinstance(name, str) or not callable(function):
        raise SettingError(
            f"{current_line()}: register_custom_op takes a name and a function, not "
            f"{type(name).__name__} and {type(function).__name__}."
        )
    _functions[name] = function


def custom_op(
    inputs: Sequence[Tensor],
    name: str,
    domain: str = "",
    domain_version: int = 1,
    example_outputs: Sequence[Tensor] | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> list[Tensor]:
    """Calls the function registered for `name`. Its results must be like `example_outputs`."""
    if name not in _functions:
        raise Error(
            f"{current_line()} uses poptorch's custom_op {name!r}, but tilesim cannot run compiled C++ "
            f"operators. Write it in torch, and call tilesim.register_custom_op({name!r}, function) first: "
            "it is then called as function(*inputs, **attributes)."
        )
    if not isinstance(attributes, Mapping | None) or not all(isinstance(k, str) for k in attributes or ()):
        raise SettingError(f"{current_line()}: the attributes of {name!r} must be a dict with string keys.")
    returned = _functions[name](*_tensors(inputs, f"the inputs of {name!r}"), **attributes or {})
    results = _tensors(returned, f"the results of the function registered for {name!r}")
    if example_outputs is None:
        return results
    examples = _tensors(example_outputs, f"the example_outputs of {name!r}")
    if len(results) != len(examples) or not all(map(_is_like, results, examples)):
        raise Error(
            f"{current_line()}: the function registered for {name!r} gives {_described(results)}, but "
            f"example_outputs has {_described(examples)}. Make it return those shapes and types."
        )
    return [result.to(example.dtype) for result, example in zip(results, examples, strict=True)]


def _tensors(value: Any, what: str) -> list[Tensor]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    for item in values:
        if not isinstance(item, Tensor):
            raise SettingError(f"{current_line()}: {what} must be tensors, not {type(item).__name__}.")
    return values


def _is_like(result: Tensor, example: Tensor) -> bool:
    """PopTorch has no int64, so its scripts say int32 for what torch gives as int64."""
    types = {result.dtype, example.dtype}
    return result.shape == example.shape and (len(types) == 1 or types == {torch.int32, torch.int64})


def _described(tensors: list[Tensor]) -> str:
    return ", ".join(f"{type_name(x.dtype)} {list(x.shape)}" for x in tensors) or "nothing"
