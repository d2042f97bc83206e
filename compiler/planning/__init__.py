"""Chooses how to split each op over the tiles, and where each value is stored. `lowering` builds that."""

from .driver import plan
from .multiconv import worthwhile_group

__all__ = ["plan", "worthwhile_group"]
