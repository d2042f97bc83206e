"""The passes that make a training step of a captured forward and backward pass."""

from .recomputation import recompute
from .step import add_updates
from .writer import STEP_STAGE

__all__ = ["STEP_STAGE", "add_updates", "recompute"]
