"""What a model's own code asks of the planner, through scopes and markers."""

from dataclasses import dataclass
from typing import Literal

from ..tiles.numbers import DType


@dataclass(frozen=True, eq=False)
class Group:
    """One entry of a MultiConv scope, or convolutions that the compiler grouped itself."""

    is_parallel: bool = True
    reserved_tiles: int = 50  # left free for each convolution that is still to be planned
    back_off: float = 0.1  # how much slower the largest may get, for each other member


@dataclass(frozen=True)
class Hints:
    memory_proportion: float | None = None
    partials: DType | None = None
    serial: tuple[Literal["rows", "depth", "columns"], int] | None = None  # a loop, and its trips
    group: Group | None = None
    position: int = 0  # among the members of its group
    dithers: bool = False
    is_kept: bool = False  # a copy that no pass may drop


NO_HINTS = Hints()
