"""How the chips of a system are wired, to each other and to the host.

A ladder has two chips to a rung. They are numbered in a snake, so that each is next to the one before:

    0 - 3 - 4 - 7
    |   |   |   |
    1 - 2 - 5 - 6
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

from .numbers import ceil_div
from .target import Target

# Replicas work on different micro-batches. The shards of a tensor-parallel group share the work on one.
Among: TypeAlias = Literal["replicas", "shards"]


class Wire(NamedTuple):
    """One direction of a link. A gateway goes by the first of its chips."""

    sender: int
    receiver: int
    is_gateway: bool = False


@dataclass(frozen=True)
class Topology:
    """A program has some chips. Each stands for a group of shards, and all of that for each replica."""

    target: Target
    chips: int = 1
    shards: int = 1
    replicas: int = 1

    @property
    def size(self) -> int:
        return self.chips * self.shards * self.replicas

    def position(self, chip: int, shard: int = 0, replica: int = 0) -> int:
        """Shards talk most, so they are neighbours."""
        return (replica * self.chips + chip) * self.shards + shard

    def members(self, among: Among) -> int:
        return self.replicas if among == "replicas" else self.shards

    def groups(self, among: Among, chip: int) -> list[list[int]]:
        """The positions of those that take part in a chip's collective at once, on the same links."""
        shards, replicas = range(self.shards), range(self.replicas)
        if among == "shards":
            return [[self.position(chip, shard) for shard in shards]]
        return [[self.position(chip, shard, replica) for replica in replicas] for shard in shards]

    def routes_between(self, sender: int, receiver: int) -> list[list[Wire]]:
        """From one of the program's chips to another: each shard sends to its like."""
        return [self.route(self.position(sender, n), self.position(receiver, n)) for n in range(self.shards)]

    def route(self, sender: int, receiver: int) -> list[Wire]:
        """Between positions: through the gateways to the right rack, across the rung, and along the rail."""
        rack_size, shared = self.target.chips_per_rack, self.target.chips_per_gateway
        (first_rack, start), (rack, end) = divmod(sender, rack_size), divmod(receiver, rack_size)
        racks = _way(first_rack, rack, ceil_div(self.size, rack_size))
        gateways = [own * rack_size + start // shared * shared for own in racks]
        if self.target.topology == "row":
            chips = _way(start, end)
        else:
            present = min(rack_size, self.size - rack * rack_size)
            is_closed = self.target.topology == "torus" and start < present
            rungs = _way(start // 2, end // 2, ceil_div(present, 2) if is_closed else None)
            chips = list(dict.fromkeys([start, *(2 * rung + (self.rail(end) + rung) % 2 for rung in rungs)]))
        return [
            *(Wire(*ends, is_gateway=True) for ends in pairwise(gateways)),
            *(Wire(*ends) for ends in pairwise(rack * rack_size + chip for chip in chips)),
        ]

    def rail(self, position: int) -> int:
        rung, place = divmod(position % self.target.chips_per_rack, 2)
        return (rung + place) % 2

    def rack(self, position: int) -> int:
        return position // self.target.chips_per_rack

    def host_link(self, position: int) -> int:
        return position // self.target.chips_per_host_link


def _way(start: int, end: int, around: int | None = None) -> list[int]:
    """With both ends. In a ring of so many, the shorter way."""
    distance = end - start
    if around and 2 * abs(distance) > around:
        distance -= around if distance > 0 else -around
    step = 1 if distance > 0 else -1
    return [n % around if around else n for n in range(start, start + distance + step, step)]
