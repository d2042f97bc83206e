"""What a model's own code asks of the planner, through scopes and markers."""

from dataclasses import dataclass
from typing import Literal

from ...tiles.numbers import DType


@dataclass(frozen=True, eq=False)
class Group:
    """One entry of a MultiConv scope, or convolutions that the compiler grouped itself."""

    is_parallel: bool = True
    reserved_tiles: int = 50  # left free for each convolution that is still to be planned
    # How much slower the largest may get, for each other member. The planner takes the best of these.
    back_offs: tuple[float, ...] = (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0)
    source: str = ""  # the line that made the scope, for advice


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


@dataclass(frozen=True)
class Mark:
    """The block that an op is in."""

    name: str
    chip: int | None
    source: str  # the line that opened it, or that closed the one before


NO_BLOCK = ""  # the name of what follows the end of a block
