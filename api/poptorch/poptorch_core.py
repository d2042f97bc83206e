"""PopTorch's errors."""

from tilesim.runtime.compat.functions import RecoverableError, UnrecoverableError
from tilesim.tiles.errors import Error

__all__ = ["Error", "RecoverableError", "UnrecoverableError"]
