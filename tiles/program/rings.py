"""How a collective goes round its chips. Values and times both follow this.

The data is cut into a fragment for each member. In a reduce-scatter each fragment travels round a ring
to its owner, and every chip on the way adds its own. An all-gather is the same journey backwards, without
the sums. An all-reduce is one and then the other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

from ..numbers import BFLOAT, FLOAT, HALF, INT
from ..topology import Among, Topology

CollectiveKind: TypeAlias = Literal["all-reduce", "reduce-scatter", "all-gather", "own part"]
RingMethod: TypeAlias = Literal["one-way ring", "opposed rings", "meet in the middle"]
SUMMABLE = (HALF, BFLOAT, FLOAT, INT)


class Stream(NamedTuple):
    """What goes round a ring in one direction."""

    direction: int
    hops: int
    halves: tuple[int, ...]  # of each fragment


class Send(NamedTuple):
    sender: int
    receiver: int
    halves: tuple[int, ...]  # numbered through all fragments


@dataclass(frozen=True)
class Round:
    """Rings of one length that work at once."""

    rings: tuple[tuple[int, ...], ...]  # of members
    owned: tuple[tuple[int, ...], ...]  # for each member, the fragments that it ends with, or starts with
    streams: tuple[Stream, ...]
    adds: bool = True  # as a reduce-scatter does

    @property
    def hops(self) -> int:
        return max(stream.hops for stream in self.streams)

    def sends(self, hop: int) -> Iterator[Send]:
        for direction, hops, halves in self.streams:
            left = hops - hop if self.adds else hop + 1  # how far from its owner a fragment is, at most
            for ring in self.rings if hop < hops else ():
                for place, owner in enumerate(ring):
                    far, near = (ring[(place - direction * n) % len(ring)] for n in (left, left - 1))
                    sent = tuple(2 * fragment + half for fragment in self.owned[owner] for half in halves)
                    yield Send(far, near, sent) if self.adds else Send(near, far, sent)


@lru_cache(maxsize=256)
def rounds(
    topology: Topology, among: Among, chip: int, kind: CollectiveKind, method: RingMethod
) -> tuple[Round, ...]:
    """Where each rack has as many members, they first reduce among themselves, to spare the gateways."""
    positions = topology.groups(among, chip)[0]
    members = range(len(positions))
    racks = [list(own) for _, own in groupby(members, lambda member: topology.rack(positions[member]))]
    racks = racks if len(set(map(len, racks))) == 1 else [list(members)]
    across = list(zip(*racks, strict=True))
    levels = (racks, tuple(across[n % len(across)] for n in members)), (across, tuple((n,) for n in members))
    scatter = [
        Round(tuple(_shortest(topology, positions, own) for own in rings), owned, _streams(method, size))
        for rings, owned in levels
        if (size := len(rings[0])) > 1
    ]
    gather = [replace(own, adds=False) for own in reversed(scatter)]
    return (*scatter * ("reduce" in kind), *gather * kind.startswith("all"))


def _streams(method: RingMethod, size: int) -> tuple[Stream, ...]:
    if method == "opposed rings":
        return Stream(1, size - 1, (0,)), Stream(-1, size - 1, (1,))
    back = (size - 1) // 2 if method == "meet in the middle" else 0
    return Stream(1, size - 1 - back, (0, 1)), *[Stream(-1, back, (0, 1))] * bool(back)


def _shortest(topology: Topology, positions: Sequence[int], members: Sequence[int]) -> tuple[int, ...]:
    """In order; or up one rail and down the other; or up by every second member and down by the rest."""

    def hops(ring: Sequence[int]) -> tuple[int, int]:
        lengths = [len(topology.route(positions[ring[n - 1]], positions[ring[n]])) for n in range(len(ring))]
        return max(lengths), sum(lengths)

    up, down = ([n for n in members if topology.rail(positions[n]) == rail] for rail in (0, 1))
    return tuple(min((members, [*up, *down[::-1]], [*members[::2], *members[1::2][::-1]]), key=hops))
