"""The errors that users see."""

from typing import Any


class Error(Exception):
    """The base of every error that tilesim raises about a model, a setting or a file."""


class UnsupportedOpError(Error):
    """The model uses operations that the tiles cannot run."""


class OutOfMemoryError(Error):
    """The program overflows a tile. `profile` shows where the bytes went."""

    def __init__(self, message: str, profile: Any = None) -> None:
        super().__init__(message)
        self.profile = profile


class InvalidProgramError(Error):
    """A checker found a fault in a program: a bug in tilesim, never in the user's model."""
