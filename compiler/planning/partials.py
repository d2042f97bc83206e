"""Adds up the blocks of which several tiles each have a partial sum."""

from math import prod

from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.vertices import Reduce
from .placement import Placer, alias
from .plans import Kernel, Move, Placement, Tensor


def add_partials(
    placer: Placer, partials: Layout, sums: Layout, output: Tensor
) -> tuple[Tensor, Kernel | None]:
    """Where a vertex is to write its blocks, and the kernel that adds them if several tiles share each.

    Each tile that holds a shard of the sums gathers that shard of every partial block.
    """
    depth, blocks, size, dtype = partials.shards, prod(sums.grid), prod(sums.block), output.dtype
    if depth == 1:
        return output, None
    written, shape = placer.tensor("temporary", partials, dtype, "partials"), (depth, blocks, size)
    columns = Layout.of(shape, (depth, 1, sums.chunk), sums.tiles.reshape(-1, blocks).T[None, None])
    source = Placement(as_rows(written), IndexMap.identity(shape))
    gather = Move(source, placer.tensor("temporary", columns, dtype, "gathered"))
    return written, Kernel(Reduce("add", 1, depth, sums.chunk, dtype, dtype), sums, (gather,), output)


def as_rows(partials: Tensor) -> Tensor:
    """The same buffer as `[copy, block, element]`, so that the copies of a block can differ."""
    depth, blocks, size = partials.layout.shards, prod(partials.layout.grid), prod(partials.layout.block)
    flat = Layout.of((depth, blocks, size), (1, 1, size), partials.layout.tiles.reshape(1, depth, blocks, 1))
    return alias(partials, flat, partials.dtype)
