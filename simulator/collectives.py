"""Performs a collective, hop by hop, between the memories of the chips that take part."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from ..tiles.numbers import Ints, ceil_div
from ..tiles.program.program import Program
from ..tiles.program.rings import Round, rounds
from ..tiles.program.steps import Collective
from . import _engine
from .memory import Memory


class Fragments:
    """On each tile, the wholes are taken one after the other, and cut into two halves for each member."""

    def __init__(self, program: Program, step: Collective) -> None:
        self._program, self._step = program, step
        self._chip, self._dtype = step.wholes[0].buffer.chip, step.wholes[0].dtype
        self._halves = 2 * program.topology.members(step.among)
        self._sizes = step.elements_by_tile(program.target.tiles)
        self._addresses = np.array([program.address_by_tile(whole.buffer) for whole in step.wholes])
        self._landing_bytes = (
            ceil_div(int(self._sizes.sum(axis=0).max()), self._halves) * self._dtype.itemsize
        )
        self._runs = cache(self._runs_of)

    def perform(self, members: Sequence[Memory], threads: int) -> None:
        step = self._step
        if step.kind == "all-gather":
            _run(self._part_copies(members), threads)
        for own in rounds(self._program.topology, step.among, self._chip, step.kind, step.method):
            for hop in range(own.hops):
                _run(self._hop(members, own, hop), threads)
        if step.kind in ("reduce-scatter", "own part"):
            _run(self._part_copies(members), threads)

    def _hop(self, members: Sequence[Memory], own: Round, hop: int) -> Iterator[_engine.Task]:
        arrived = Counter[int]()
        for send in own.sends(hop):
            sender, receiver = (members[n].of_chip(self._chip) for n in (send.sender, send.receiver))
            for half in send.halves:
                if not own.adds:
                    yield _engine.RunTransfer(
                        self._runs(half, "whole", "whole"), sender, receiver, self._dtype, False
                    )
                    continue
                landing = members[send.receiver].of_chip(
                    self._chip, arrived[send.receiver] * self._landing_bytes
                )
                arrived[send.receiver] += 1
                yield _engine.RunTransfer(
                    self._runs(half, "whole", "landing"), sender, landing, self._dtype, False
                )
                yield _engine.RunTransfer(
                    self._runs(half, "landing", "whole"), landing, receiver, self._dtype, True
                )

    def _part_copies(self, members: Sequence[Memory]) -> Iterator[_engine.Task]:
        """Within each chip, between its part and its own fragment of the whole."""
        assert self._step.part
        part = self._step.part.buffer
        count, tiles = part.chunk * part.slots, part.tiles
        for member, memory in enumerate(members):
            ends = [self._addresses[0, tiles] + member * count * part.itemsize, self._program.addresses[part]]
            ends = ends[::-1] if self._step.kind == "all-gather" else ends
            runs, chip = (
                np.stack(np.broadcast_arrays(tiles, *ends, count), axis=1),
                memory.of_chip(self._chip),
            )
            yield _engine.RunTransfer(runs, chip, chip, self._dtype, False)

    def _runs_of(self, half: int, source: str, destination: str) -> Ints:
        ends, itemsize = self._sizes.cumsum(axis=0), self._dtype.itemsize
        starts, totals = ends - self._sizes, ends[-1]
        # Each tile rounds its cuts another way, so that the fragments come out about equal.
        rounding = np.arange(len(totals)) % self._halves
        first, end = ((totals * n + rounding) // self._halves for n in (half, half + 1))
        begins = np.maximum(starts, first)
        counts = np.minimum(ends, end) - begins
        found = np.nonzero(counts > 0)
        places = {"whole": self._addresses + (begins - starts) * itemsize}
        if landing := self._step.landing:
            places["landing"] = self._program.address_by_tile(landing.buffer) + (begins - first) * itemsize
        return np.stack([found[1], places[source][found], places[destination][found], counts[found]], axis=1)


def _run(tasks: Iterator[_engine.Task], threads: int) -> None:
    _engine.run([(task, 0) for task in tasks], threads)
