"""Reads files of options. Each line is a setter call, which is looked up and never executed."""

import ast
import copy
import os
import warnings
from collections.abc import Iterable
from enum import EnumType
from pathlib import Path
from typing import Any

import torch

from ...compiler.frontend import callers_stack_level
from ...tiles.errors import Error
from ...tiles.support.files import read_text
from . import enums, subgroups
from .group import FrozenOptionsError, OptionGroup
from .source import from_line
from .strategies import PipelinedExecution, ShardedExecution, Stage

_MAKERS = (PipelinedExecution, ShardedExecution, Stage, subgroups.TensorLocationSettings)
_OURS = {
    name: value for name, value in vars(enums).items() if getattr(value, "__module__", "") == enums.__name__
}
_OURS |= {maker.__name__: maker for maker in _MAKERS}
_TORCH = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
_ROOTS: dict[str, Any] = {"poptorch": _OURS, "tilesim": _OURS, "torch": _TORCH, "int": int}
_CONSTANTS = {"true": True, "false": False, "none": None}
_NOT_SETTERS = ("clone", "defaultOutputMode", "from_json", "loadFromFile", "toDict")
_BAD_LINE = (Error, SyntaxError, TypeError, ValueError, OverflowError, RuntimeError, MemoryError)
_PLAIN_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")


class ConfigFileError(Error):
    """A line of a file of options cannot be read or applied."""


def apply_file(options: OptionGroup, path: str | os.PathLike[str]) -> None:
    """All of the file applies, or none of it."""
    try:
        text = read_text(Path(path))
    except (Error, OSError) as error:
        raise ConfigFileError(f"Cannot read the options in {path}: {error}") from None
    if not text.strip():  # PopTorch accepts one, but it is what a failed export leaves
        warnings.warn(f"{path} is empty, so it sets no options.", stacklevel=callers_stack_level())
    numbered = enumerate((line.strip() for line in text.split("\n")), 1)
    calls = [(number, line) for number, line in numbered if line and not line.startswith("#")]
    for target in (copy.deepcopy(options), options):
        for count, (number, line) in enumerate(calls, 1):
            source = f"{path}:{number}"
            try:
                with from_line(source):
                    _apply_line(target, line)
            except FrozenOptionsError:
                raise
            except _BAD_LINE as error:
                reason = (
                    error.msg if isinstance(error, SyntaxError) else str(error).removeprefix(f"{source}: ")
                )
                kind = "SyntaxError" if isinstance(error, SyntaxError) else "Error"
                # PopTorch counts only the lines that hold a call.
                where = f"line {count} of {Path(path).name}" + (
                    f" (line {number} with blanks and comments)" * (count != number)
                )
                raise ConfigFileError(f"{kind} at {where}: {reason}\n> {line[:200]}") from None


def _apply_line(options: OptionGroup, line: str) -> None:
    try:
        call = ast.parse(line.rstrip(";"), mode="eval").body
    except SyntaxError:
        call = ast.parse(line.rstrip(";").translate(_PLAIN_QUOTES), mode="eval").body
    if not isinstance(call, ast.Call) or not isinstance(_value(call, options), OptionGroup):
        raise SyntaxError("a line is one call of a setter, as in deviceIterations(4)")


def _value(node: ast.expr, receiver: Any = _ROOTS) -> Any:
    """`receiver` is what a bare name at the start of the expression belongs to."""
    match node:
        case ast.Name(id=name) if receiver is _ROOTS and name.lower() in _CONSTANTS:
            return _CONSTANTS[name.lower()]
        case ast.Name(id=name):
            return _member(receiver, name)
        case ast.Attribute(value=owner, attr=name):
            return _member(_value(owner, receiver), name)
        case ast.Call(func=callee, args=args, keywords=keywords):
            named = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
            return _value(callee, receiver)(*map(_value, args), **named)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values) if None not in keys:
            return {_value(key): _value(value) for key, value in zip(filter(None, keys), values, strict=True)}
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise SyntaxError(f"{ast.unparse(node)[:60]} is not a plain value") from None


def _member(owner: Any, name: str) -> Any:
    """Only setters, groups of them, enumerations and dtypes are within reach."""
    if isinstance(owner, OptionGroup):
        setters = [key for key in dir(type(owner)) if not key.startswith("_") and key not in _NOT_SETTERS]
        members = {key: getattr(owner, key) for key in setters if callable(getattr(owner, key))}
        members |= owner._subgroups()
    elif isinstance(owner, Stage):
        members = {"ipu": owner.ipu}
    elif isinstance(owner, EnumType):
        members = dict(owner.__members__)
    else:
        members = owner if any(owner is table for table in (_ROOTS, _OURS, _TORCH)) else {}
    return members[_matching(name, members)]


def _matching(name: str, known: Iterable[str]) -> str:
    for key in known:
        if key.lower() == name.lower():
            return key
    raise Error(f"'{name}' is not a setter or a value that a file of options may use.")
