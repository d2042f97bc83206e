"""Prices for cutting a long axis into runs, each of which one tile scans or sorts."""

from dataclasses import dataclass, replace

from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import DType, ceil_div, round_up
from ...tiles.program.vector_program import Instruction, VectorProgram
from ...tiles.program.vertices import Map, Scan, Sort
from ...tiles.target import Target
from ..planning.splits import channel_grain, incoming, phase_cycles
from .builder import Builder

_UNEVENNESS = 1.25  # by which a tile may exceed an even share, where even that is over the limit


@dataclass(frozen=True)
class Price:
    cycles: float = 0
    tile_bytes: int = 0  # at the fullest moment

    def __add__(self, later: "Price") -> "Price":
        return Price(self.cycles + later.cycles, max(self.tile_bytes, later.tile_bytes))

    def __mul__(self, times: int) -> "Price":
        return Price(self.cycles * times, self.tile_bytes if times else 0)


@dataclass(frozen=True)
class Pricer:
    target: Target
    limit: int  # bytes on a tile

    @staticmethod
    def of(b: Builder, size: int) -> "Pricer":
        """For a tensor of so many bytes. A tile holds its share twice: before and after."""
        target = b.settings.target
        return Pricer(target, max(b.settings.temp_limit(b.hints), int(_UNEVENNESS * 2 * size / target.tiles)))

    def rank(self, price: Price) -> tuple[int, float]:
        """The fastest that fits comes first. If none fits, the smallest does."""
        return max(price.tile_bytes, self.limit), price.cycles

    def run_counts(self, rows: int, length: int) -> list[int]:
        """Powers of two, and what gives one run to each tile or to each worker. None leaves runs of one."""
        tiles = self.target.tiles
        counts = {1 << n for n in range(length.bit_length())}
        counts |= {tiles // rows, tiles * self.target.workers // rows}
        return sorted(count for count in counts if 1 < count < length)

    def fetch(self, size: int, run_bytes: int) -> Price:
        return Price(float(phase_cycles(self.target, [incoming(size, run_bytes)])), 2 * size)

    def sweep(self, whole: Scan | Sort) -> Price:
        """Spread over all of the tiles that it can use."""
        tiles, itemsize = self.target.tiles, whole.dtype.itemsize
        inner = ceil_div(whole.inner, max(1, tiles // whole.outer))
        inner = min(whole.inner, round_up(inner, channel_grain(whole.inner, whole.dtype)))
        part = replace(whole, outer=ceil_div(whole.outer, tiles // ceil_div(whole.inner, inner)), inner=inner)
        row = part.depth * inner if inner == whole.inner else inner
        return self.fetch(part.operand_bytes[0], row * itemsize) + self._work(part)

    def elementwise(self, op: str, elements: int, dtype: DType) -> Price:
        """One op with two operands."""
        share = ceil_div(elements, self.target.tiles)
        program = VectorProgram((dtype, dtype), (Instruction(op, dtype, (0, 1)),))
        return self._work(Map(program, (share,), share, (None, None)))

    def _work(self, vertex: Scan | Sort | Map) -> Price:
        return Price(float(vertex_cycles(self.target, vertex)))
