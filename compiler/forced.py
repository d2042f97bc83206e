"""A plan that the user has chosen for an op. What it leaves open, the planner chooses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import TypeAlias

from ..tiles.errors import Error
from ..tiles.numbers import Shape, ceil_div, round_up

# A number for each named axis. A name may stand for several axes, as `positions` does.
ByAxis: TypeAlias = Mapping[str, int | Shape]


class BrokenConstraintError(Error):
    """A forced plan is not valid."""


@dataclass(frozen=True, eq=False)
class ForcedPlan:
    op: str
    source: str  # the line that forced it
    split: Mapping[str, Shape] | Shape | None = None
    method: str | None = None
    unrolled_axes: Shape | None = None
    serial: tuple[str | None, int] | None = None  # the axis of a loop, and its trips
    block: Mapping[str, Shape] | Shape | None = None  # tells apart the methods that have one name
    dtype: str | None = None
    partials: str | None = None

    @property
    def text(self) -> str:
        """Equal for plans that ask for the same."""
        return repr(replace(self, source=""))

    def error(self, constraint: str) -> BrokenConstraintError:
        return BrokenConstraintError(
            f"{self.source}: the plan forced on {self.op} is not valid: {constraint}."
        )

    def has_block(self, block: ByAxis) -> bool:
        return self.block == {name: _listed(own) for name, own in block.items()}

    def block_of(self, sizes: ByAxis, grains: Shape, tiles: int) -> Shape:
        """What each tile gets under the split. Along each axis, a block is a multiple of the grain."""
        parts, names = self._parts(sizes), [name for name, own in sizes.items() for _ in _listed(own)]
        if prod(parts) > tiles:
            raise self.error(
                f"its split needs {prod(parts):,} tiles, and the chip has {tiles:,} that compute"
            )
        blocks = []
        for name, size, grain, count in zip(names, flattened(sizes), grains, parts, strict=True):
            blocks.append(round_up(ceil_div(size, count), grain))
            if (made := ceil_div(size, blocks[-1])) != count:
                steps = f", in steps of {grain}," * (grain > 1)
                raise self.error(
                    f"{count:,} equal blocks of {name}{steps} would leave tiles without work, as its size is "
                    f"{size:,}. The nearest lower split is {made:,}"
                )
        return tuple(blocks)

    def _parts(self, sizes: ByAxis) -> Shape:
        """An axis that the split does not name is left whole."""
        split = {} if self.split is None else self.split
        if isinstance(split, Mapping):
            if unknown := [name for name in split if name not in sizes]:
                raise self.error(f"it has no axis {unknown[0]!r}. Its axes are {', '.join(sizes)}")
            for name, own in split.items():
                if len(own) != (rank := len(_listed(sizes[name]))):
                    raise self.error(f"the split of {name} needs {rank} numbers, not {len(own)}")
            return flattened({name: split.get(name, (1,) * len(_listed(own))) for name, own in sizes.items()})
        if len(split) != (rank := len(flattened(sizes))):
            raise self.error(f"a split as a list needs {rank} numbers, for {', '.join(sizes)}")
        return split


def flattened(numbers: ByAxis) -> Shape:
    return tuple(n for own in numbers.values() for n in _listed(own))


def _listed(numbers: int | Shape) -> Shape:
    return (numbers,) if isinstance(numbers, int) else tuple(numbers)
