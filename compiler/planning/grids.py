"""Prices the splits of an op in which each tile fetches one block, and runs one vertex on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...tiles.costs.scratch import vertex_scratch_bytes
from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import Count, Ints, Shape
from ...tiles.program.vertices import Vertex
from ...tiles.target import Target
from ..forced import ByAxis, ForcedPlan, flattened
from .splits import block_choices, incoming, parts_of, phase_cycles


@dataclass(frozen=True, eq=False)
class GridSearch:
    target: Target
    sizes: ByAxis
    grains: Shape
    filler: int | None  # see `block_choices`
    vertex: Callable[[Any], Vertex]  # for a block, or for many as arrays
    run_bytes: Callable[[Any], Count]  # in which such a vertex gets its inputs

    def block(self, forced: ForcedPlan | None) -> Shape:
        if forced is None:
            return self._fastest
        if (forced.method, forced.unrolled_axes, forced.serial, forced.dtype, forced.partials) != (None,) * 5:
            raise forced.error("a plan of this op has only a split")
        return forced.block_of(self.sizes, self.grains, self.target.tiles)

    def blocks(self) -> Ints:
        return block_choices(self.target, flattened(self.sizes), self.grains, self.filler)

    def costs(self, blocks: Ints) -> dict[str, Count]:
        """As if no input were on the right tile yet."""
        target, vertex = self.target, self.vertex(tuple(blocks))
        fetched, tiles = sum(vertex.operand_bytes[:-1]), parts_of(flattened(self.sizes), blocks).prod(axis=0)
        exchange = phase_cycles(target, [incoming(fetched, self.run_bytes(vertex))], tiles)
        compute = vertex_cycles(target, vertex)
        return {
            "exchange_cycles": exchange,
            "compute_cycles": compute,
            "temp_bytes": fetched + vertex_scratch_bytes(target, vertex),
            "cycles": exchange + compute,
        }

    @cached_property
    def _fastest(self) -> Shape:
        blocks = self.blocks()
        return tuple(blocks[:, self.costs(blocks)["cycles"].argmin()].tolist())
