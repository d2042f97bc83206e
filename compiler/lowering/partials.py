"""Adds up the blocks that several tiles have each computed a share of."""

from math import prod

from ...tiles.index_map import IndexMap
from ...tiles.layout import Layout
from ...tiles.program import Compute, Exchange, Port, Region, Transfer
from ...tiles.vertices import Reduce
from .steps import compute
from .storage import Site, Storage


def add_partials(
    storage: Storage, site: Site, partials: Region, sums: Layout, output: Port
) -> tuple[Exchange, Compute]:
    """Each tile that holds a piece of the sums gathers that piece of every partial block."""
    depth, blocks, size = partials.layout.ways, prod(sums.grid), prod(sums.block)
    shape = (depth, blocks, size)
    flat = Layout.of(shape, (1, 1, size), partials.layout.tiles.reshape(1, depth, blocks, 1))
    columns = Layout.of(shape, (depth, 1, sums.chunk), sums.tiles.reshape(-1, blocks).T[None, None])
    gathered = storage.region(site, "temporary", columns, partials.dtype, "gathered")
    transfer = Transfer(Region(partials.buffer, flat, partials.dtype), gathered, IndexMap.identity(shape))
    adder = Reduce("add", 1, depth, sums.chunk, partials.dtype, partials.dtype)
    return Exchange((transfer,)), compute(adder, sums, [Port(gathered.buffer)], output)
