"""Private in PopTorch, but real code imports it."""

from tilesim.runtime.compat.environment import isRunningOnIpu as isDispatchTracing
from tilesim.runtime.compat.functions import rewrapModelIfNecessary, unwrapModelIfNecessary

__all__ = ["isDispatchTracing", "rewrapModelIfNecessary", "unwrapModelIfNecessary"]
