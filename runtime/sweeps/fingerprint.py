"""A short hash of settings, which is the same in every process."""

import dataclasses
from collections.abc import Mapping, Set
from typing import Any

from ..saving.digest import digest
from ..stages.strategies import ExecutionStrategy

_LETTERS = 16


def fingerprint(*values: Any) -> str:
    return digest(_spelled_out(values))[:_LETTERS]


def _spelled_out(value: Any) -> Any:
    """The reprs of targets and strategies leave parts out, and that of a set has no fixed order."""
    if dataclasses.is_dataclass(value):
        return [(field.name, _spelled_out(getattr(value, field.name))) for field in dataclasses.fields(value)]
    if isinstance(value, ExecutionStrategy):
        return type(value).__name__, _spelled_out(vars(value))
    if isinstance(value, Mapping | Set):
        return sorted(map(repr, map(_spelled_out, value.items() if isinstance(value, Mapping) else value)))
    if isinstance(value, list | tuple):
        return [_spelled_out(item) for item in value]
    return value
