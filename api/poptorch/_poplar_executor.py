"""Private in PopTorch, but real code imports it."""

from tilesim.runtime.compat.executor import PoplarExecutor

__all__ = ["PoplarExecutor"]
