"""What shapes a program, besides the model."""

from __future__ import annotations

from dataclasses import dataclass, replace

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
    later_proportions: tuple[float, ...] = ()  # from chip 1 on; the last one given holds for the rest
    is_pipelined: bool = False
    io_tiles: int = 0  # the last ones of each chip, which compute nothing
    overlapped_inputs: frozenset[int] = frozenset()  # those that go by way of the I/O tiles
    overlapped_outputs: frozenset[int] = frozenset()
    conv_partials: DType | None = None  # in place of `partials`
    matmul_partials: DType | None = None
    checks_floats: bool = False

    def temp_limit(self, hints: Hints) -> int:
        proportion = self.memory_proportion if hints.memory_proportion is None else hints.memory_proportion
        return int(proportion * self.target.tile_bytes)

    def for_planning(self, chip: int) -> Settings:
        """With one chip's proportion, and only the tiles that compute."""
        proportion = (self.memory_proportion, *self.later_proportions[:chip])[-1]
        target = replace(self.target, tiles=self.target.tiles - self.io_tiles)
        return replace(self, target=target, memory_proportion=proportion, later_proportions=(), io_tiles=0)
