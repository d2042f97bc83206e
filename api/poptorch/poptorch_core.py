"""PopTorch's errors, and its question whether a model is being captured."""

from tilesim.runtime.compat.environment import isRunningOnIpu as isCompilingWithDispatcher
from tilesim.runtime.compat.functions import RecoverableError, UnrecoverableError
from tilesim.tiles.errors import Error

__all__ = ["Error", "RecoverableError", "UnrecoverableError", "isCompilingWithDispatcher"]
