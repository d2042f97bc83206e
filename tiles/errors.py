"""The errors that users see."""

from collections.abc import Sequence
from typing import Any

WAYS_AROUND = (
    "Rewrite these lines with other ops, or run them on the host: call them through "
    'tilesim.CPU(function, "name"), or mark their function with torch.compiler.disable and use '
    'torch.compile(model, backend="tilesim").'
)


class Error(Exception):
    """The base of every error that tilesim raises about a model, a setting or a file."""

    type = ""  # PopTorch's name for the kind of error, on those that pass through its executor
    location = ""

    @property
    def message(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return f"'{self.type}': {self.message}" if self.type else self.message


class UnsupportedOpError(Error):
    """The model uses operations that the tiles cannot run. `ops` has their names, sorted."""

    def __init__(self, message: str, ops: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.ops = list(ops)


class OutOfMemoryError(Error):
    """The program overflows a tile. `profile` shows where the bytes went."""

    def __init__(self, message: str, profile: Any = None) -> None:
        super().__init__(message)
        self.profile = profile


class InvalidProgramError(Error):
    """A checker found a fault in a program: a bug in tilesim, never in the user's model."""


class TrapError(Error, IndexError):
    """A vertex stopped the chip: an index was out of range, or one of the model's checks failed."""


class SettingError(Error, AssertionError):
    """A wrong setting, of a kind for which PopTorch raises AssertionError."""


class SettingValueError(Error, ValueError):
    """A wrong setting, of a kind for which PopTorch raises ValueError."""
