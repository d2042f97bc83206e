"""What shapes a program, besides the model."""

from dataclasses import dataclass

from ..tiles.target import Target


@dataclass(frozen=True)
class Settings:
    target: Target
    memory_proportion: float = 0.6  # of a tile's memory, for the temporaries of one contraction
