"""How the chips of a system are wired, to each other and to the host."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from .target import Target

Wire: TypeAlias = tuple[int, int]  # one direction of a link: from a chip to its neighbour


@dataclass(frozen=True)
class Topology:
    """The chips stand in a row."""

    target: Target

    def route(self, sender: int, receiver: int) -> list[Wire]:
        step = 1 if receiver > sender else -1
        return list(pairwise(range(sender, receiver + step, step)))

    def host_link(self, chip: int) -> int:
        return chip // self.target.chips_per_host_link
