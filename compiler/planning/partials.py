"""Adds up the blocks of which several tiles each have a partial sum."""

from math import prod

from ...tiles.numbers import Ints, Shape, ceil_div
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.vertices import Reduce
from .placement import Placer, alias
from .plans import Kernel, Move, Placement, Tensor
from .problem import sum_chunk


def add_partials(
    placer: Placer, partials: Layout, sums: Layout, output: Tensor, teams: int = 1
) -> tuple[Tensor, tuple[Kernel, ...]]:
    """Where a vertex is to write its blocks, and the kernels that add them if several tiles share each.

    Each tile that holds a shard of the sums gathers that shard of every partial block. With several
    `teams` of tiles, each first adds up its own blocks in the same way.
    """
    depth, blocks, size, dtype = partials.shards, prod(sums.grid), prod(sums.block), output.dtype
    if depth == 1:
        return output, ()
    written = placer.tensor("temporary", partials, dtype, "partials")
    rows, kernels = as_rows(written), list[Kernel]()

    def add(block: Shape, tiles: Ints, layout: Layout, result: Tensor) -> Kernel:
        columns = placer.tensor("temporary", Layout.of(rows.layout.shape, block, tiles), dtype, "gathered")
        gather = Move(Placement(rows, IndexMap.identity(rows.layout.shape)), columns)
        return Kernel(Reduce("add", 1, block[0], block[2], dtype, dtype), layout, (gather,), result)

    if teams > 1:
        members = ceil_div(depth, teams)
        chunk = sum_chunk(size, depth // teams, dtype)
        tiles = partials.tiles.reshape(depth, blocks)[: depth - depth % teams].reshape(teams, -1, blocks)
        tiles = tiles[:, : ceil_div(size, chunk)].transpose(0, 2, 1)[None]
        layout = Layout.of((teams, blocks, size), (1, 1, chunk), tiles)
        subtotals = placer.tensor("temporary", layout, dtype, "subtotals")
        kernels.append(add((members, 1, chunk), tiles, layout, subtotals))
        rows, depth = subtotals, teams
    last = add((depth, 1, sums.chunk), sums.tiles.reshape(-1, blocks).T[None, None], sums, output)
    return written, (*kernels, last)


def as_rows(partials: Tensor) -> Tensor:
    """The same buffer as `[copy, block, element]`, so that the copies of a block can differ."""
    depth, blocks, size = partials.layout.shards, prod(partials.layout.grid), prod(partials.layout.block)
    flat = Layout.of((depth, blocks, size), (1, 1, size), partials.layout.tiles.reshape(1, depth, blocks, 1))
    return alias(partials, flat, partials.dtype)
