"""What a collective costs. Each hop is a barrier and a transfer from tile to like tile, and then a sum."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..numbers import DType, Ints, ceil_div
from ..program.rings import CollectiveKind, RingMethod, Round, rounds
from ..program.vector_program import Instruction, VectorProgram
from ..program.vertices import Map
from ..topology import Among, Topology, Wire
from .energy import link_joules
from .exchange import Traffic, barrier_cycles, local_copy_cycles
from .links import link_latency_cycles, link_wire_cycles
from .vertex import vertex_cycles


class CollectiveCost(NamedTuple):
    sync: int
    latency: int
    streaming: int
    compute: int
    sent_bytes: int  # by each member
    landing: int  # the most elements that wait on a tile to be added
    wires: tuple[Wire, ...]
    link_joules: float  # of an average member

    @property
    def cycles(self) -> int:
        return self.sync + self.latency + self.streaming + self.compute


def collective_cost(
    topology: Topology,
    among: Among,
    chip: int,
    kind: CollectiveKind,
    method: RingMethod,
    dtype: DType,
    elements: Ints,
) -> CollectiveCost:
    """`elements` is what each tile holds of the whole."""
    target, members = topology.target, topology.members(among)
    most, size = int(elements.max()), int(elements.sum()) * dtype.itemsize
    sync = latency = streaming = compute = sent = landing = 0
    wires, joules = set[Wire](), 0.0
    for own in rounds(topology, among, chip, kind, method):
        routes = _routes(topology, among, chip, own)
        halves = len(own.owned[0]) * len(own.streams[0].halves)  # in one send
        arriving = len(own.streams) * ceil_div(most * halves, 2 * members)
        on_tile = arriving * dtype.itemsize / target.exchange_bytes_per_cycle
        sync += own.hops * barrier_cycles(target)
        latency += own.hops * link_latency_cycles(target, routes)
        streaming += math.ceil(
            own.hops * max(link_wire_cycles(target, size * halves / (2 * members), routes), on_tile)
        )
        sends = sum(stream.hops for stream in own.streams) * size * halves // (2 * members)
        sent += sends
        joules += link_joules(target, sends, sum(map(len, routes)) / len(routes))
        wires.update(*routes)
        if own.adds:
            compute += own.hops * int(vertex_cycles(target, adder(dtype, arriving)))
            landing = max(landing, len(own.streams) * halves * ceil_div(most, 2 * members))
    if kind != "all-reduce":
        copied = Traffic(copied_bytes=most // members * dtype.itemsize, copied_runs=1)
        compute += int(np.max(local_copy_cycles(target, [copied])))
    return CollectiveCost(sync, latency, streaming, compute, sent, landing, tuple(sorted(wires)), joules)


def adder(dtype: DType, elements: int) -> Map:
    program = VectorProgram((dtype, dtype), (Instruction("add", dtype, (0, 1)),))
    return Map(program, (elements,), elements, (None, None))


@lru_cache(maxsize=256)
def _routes(topology: Topology, among: Among, chip: int, own: Round) -> list[list[Wire]]:
    """Every hop of a round uses the same."""
    groups = topology.groups(among, chip)
    return [topology.route(group[s.sender], group[s.receiver]) for group in groups for s in own.sends(0)]
