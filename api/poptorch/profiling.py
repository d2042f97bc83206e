"""PopTorch's marks for a trace of the host."""

from tilesim.runtime.compat.profiling import Channel

__all__ = ["Channel"]
