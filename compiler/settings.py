"""What shapes a program, besides the model."""

from dataclasses import dataclass

from ..tiles.numbers import FLOAT, DType
from ..tiles.target import Target
from .hints import Hints


@dataclass(frozen=True)
class Settings:
    target: Target
    memory_proportion: float = 0.6  # of a tile's memory, for the temporaries of one contraction
    partials: DType = FLOAT
    rounds_stochastically: bool = False
    groups_convolutions: bool = False  # also outside MultiConv scopes
    disallowed_ops: frozenset[str] = frozenset()

    def temp_limit(self, hints: Hints) -> int:
        proportion = self.memory_proportion if hints.memory_proportion is None else hints.memory_proportion
        return int(proportion * self.target.tile_bytes)
