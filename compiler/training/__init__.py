"""The passes that make a training step of a captured forward and backward pass."""

from .recomputation import recompute
from .step import add_updates

__all__ = ["add_updates", "recompute"]
