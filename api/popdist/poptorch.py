"""PopDist's options for PopTorch."""

from tilesim.runtime.compat.popdist import Options

__all__ = ["Options"]
