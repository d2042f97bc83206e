"""A call's arguments and result as JSON. A tree is a list that starts with its kind."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from ...compiler.frontend import TILE_TYPES, Arguments, Codes, TreeSpec, flatten, type_name
from ...tiles.errors import Error

Tree: TypeAlias = list[Any]

TORCH_TYPE_NAMED = {type_name(dtype): dtype for dtype in TILE_TYPES}
_PLAIN = (type(None), bool, int, float, str)


@dataclass(frozen=True)
class Described:
    """Stands for a value that JSON cannot hold, and that is known only by how it prints."""

    text: str

    def __repr__(self) -> str:
        return self.text


def tree_of(spec: TreeSpec, tensors: Iterator[torch.Tensor] | None = None) -> Tree:
    """Named tuples become tuples, and other classes dicts. Given `tensors`, it describes each of them."""
    if spec.kind is torch.Tensor:
        if tensors is None:
            return ["tensor"]
        x = next(tensors)
        return [
            "tensor",
            list(x.shape),
            type_name(x.dtype),
            [] if x.is_contiguous() else list(x.stride()),
        ]
    if spec.children is None:
        return ["value", spec.template] if type(spec.template) in _PLAIN else ["other", repr(spec.template)]
    children = [tree_of(child, tensors) for child in spec.children]
    if spec.kind is Codes:
        return ["quantized", *children, *spec.context]
    is_mapping = isinstance(spec.kind, type) and issubclass(spec.kind, Mapping)
    if is_mapping or any(isinstance(key, str) for key in spec.keys):
        keys = [key if type(key) in _PLAIN else repr(key) for key in spec.keys]
        return ["dict", [[key, child] for key, child in zip(keys, children, strict=True)]]
    return ["list" if spec.kind is list else "tuple", children]


def value_of(tree: Tree) -> Any:
    """Its tensors have the shapes that the tree gives, and no values."""
    match tree:
        case ["tensor"]:
            return torch.empty((), device="meta")
        case ["tensor", shape, dtype, strides]:
            dense = torch.empty(shape, dtype=TORCH_TYPE_NAMED[dtype], device="meta")
            return torch.empty_strided(shape, strides, dtype=dense.dtype, device="meta") if strides else dense
        case ["quantized", codes, float(scale), int(zero_point)]:
            return Codes(value_of(codes), scale, zero_point)
        case ["value", value] if type(value) in _PLAIN:
            return value
        case ["other", str(text)]:
            return Described(text)
        case ["dict", items]:
            return {key: value_of(child) for key, child in items}
        case ["list" | "tuple" as kind, children]:
            return (list if kind == "list" else tuple)(map(value_of, children))
    raise ValueError(f"{str(tree)[:40]} is not a tree")


def _defaults(arguments: Arguments, store: Callable[[NDArray[Any]], int]) -> Iterator[list[Any]]:
    """Each as its name, its tree, and the arrays that hold the bytes of its tensors."""
    for name, parameter in arguments.parameters.parameters.items():
        if parameter.default is parameter.empty:
            continue
        try:
            spec, tensors = flatten(parameter.default, name)
        except Error:  # a call leaves such a default to the model
            continue
        if not any(x.is_meta or x.dtype not in TILE_TYPES for x in tensors.values()):
            dense = [x.detach().clone(memory_format=torch.contiguous_format) for x in tensors.values()]
            numbers = [store(x.flatten().view(torch.uint8).numpy()) for x in dense]
            yield [name, tree_of(spec, iter(dense)), numbers]


def _default_of(tree: Tree, arrays: Sequence[NDArray[Any]]) -> Any:
    spec, blanks = flatten(value_of(tree), "")
    pairs = zip(blanks.values(), arrays, strict=True)
    return spec.fill(torch.from_numpy(np.copy(data)).view(x.dtype).view(x.shape) for x, data in pairs)


def call_of(arguments: Arguments, store: Callable[[NDArray[Any]], int]) -> dict[str, Any]:
    kinds = [[name, int(parameter.kind)] for name, parameter in arguments.parameters.parameters.items()]
    values = tree_of(arguments.spec, iter(arguments.tensors.values()))
    return {
        "parameters": kinds,
        "positional": arguments.positional,
        "keywords": list(arguments.keywords),
        "values": values,
        "defaults": list(_defaults(arguments, store)),
        "defaulted": [n for n, name in enumerate(arguments.tensors) if name in arguments.defaults],
        "is_plain": flatten(value_of(values), "")[0] == arguments.spec,
    }


def arguments_of(call: dict[str, Any], arrays: Sequence[NDArray[Any]]) -> Arguments:
    """Parameters keep their defaults, so that a call may leave out what a call of the model could."""
    defaults = {name: _default_of(tree, [arrays[n] for n in own]) for name, tree, own in call["defaults"]}
    values, parameters = value_of(call["values"]), []
    for position, (name, number) in enumerate(call["parameters"]):
        kind = inspect._ParameterKind(number)
        is_required = position < call["positional"] or name in call["keywords"]
        is_variadic = kind in (kind.VAR_POSITIONAL, kind.VAR_KEYWORD)
        default = inspect.Parameter.empty if is_required or is_variadic else values.setdefault(name, None)
        parameters.append(inspect.Parameter(name, kind, default=defaults.get(name, default)))
    kinds = [own.kind for own in parameters]
    places = sum(kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds)
    if call["positional"] > places and inspect.Parameter.VAR_POSITIONAL not in kinds:
        raise ValueError("the call does not suit its parameters")
    signature = inspect.Signature(parameters, __validate_parameters__=False)
    spec, tensors = flatten(values, "")
    unpassed = frozenset([*tensors][number] for number in call.get("defaulted", ()))
    arguments = Arguments(
        spec, tensors, signature, int(call["positional"]), tuple(call["keywords"]), defaults=unpassed
    )
    arguments.as_call(values)  # fails if a parameter has no value
    return arguments


def as_saved(arguments: Arguments) -> Arguments:
    """The same tensors, in the plain containers that a file knows."""
    spec, places = flatten(value_of(tree_of(arguments.spec)), "")
    names = dict(zip(arguments.tensors, places, strict=True))
    tensors = {names[name]: x for name, x in arguments.tensors.items()}
    defaults = frozenset(names[name] for name in arguments.defaults)
    return replace(arguments, spec=spec, tensors=tensors, values={}, defaults=defaults)
