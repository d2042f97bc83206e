"""Overlapped host copies: they land on tiles that compute nothing, and an exchange takes them from there."""

from dataclasses import replace
from math import prod

import numpy as np

from ...tiles.index_map import IndexMap
from ...tiles.layout import Layout
from ...tiles.numbers import ceil_div, inverse_order, round_up
from ...tiles.origin import merge_origins
from ...tiles.program import (
    ALIGNMENT_BYTES,
    FROM_IO_TILES,
    TO_IO_TILES,
    Buffer,
    Category,
    Exchange,
    HostCopy,
    Op,
    Program,
    Region,
    Transfer,
)
from ...tiles.schedule import stages_of
from ..settings import Settings


def through_io_tiles(program: Program, settings: Settings) -> Program:
    if not settings.io_tiles:
        return program
    ops, moved = list[Op](), dict[HostCopy, HostCopy]()
    for stage in stages_of(program):
        inward = {c: _inward(c, settings) for c in stage.inputs if c.key in settings.overlapped_inputs}
        outward = {c: _outward(c, settings) for c in stage.outputs if c.key in settings.overlapped_outputs}
        moved |= {old: new for old, (new, _) in (inward | outward).items()}
        before, after = (
            _op(name, kind, stage.number, [transfer for _, transfer in own.values()])
            for name, kind, own in (("from", FROM_IO_TILES, inward), ("to", TO_IO_TILES, outward))
        )
        ops += [*stage.links, *before, *stage.work, *after]
    inputs, outputs = (tuple(moved.get(c, c) for c in own) for own in (program.inputs, program.outputs))
    return replace(program, inputs=inputs, ops=tuple(ops), outputs=outputs)


def _op(direction: str, kind: str, stage: int, transfers: list[Transfer]) -> list[Op]:
    name = f"{direction} I/O tiles" + (f"#{stage + 1}" if stage else "")
    origins = merge_origins(*(transfer.source.buffer.origins for transfer in transfers))
    return [Op(name, kind, origins, (Exchange(tuple(transfers)),), stage=stage)] if transfers else []


def _inward(copy: HostCopy, settings: Settings) -> tuple[HostCopy, Transfer]:
    """The host sends it in the order in which the other tiles want it, so the exchange moves long runs."""
    shape = copy.region.layout.shape
    region = _on_io_tiles(copy, prod(shape), copy.region.buffer.name, settings)
    new = replace(copy, region=region, index=copy.index.reshape([prod(shape)]), overlaps=True)
    return new, Transfer(region, copy.region, IndexMap.identity(shape))


def _outward(copy: HostCopy, settings: Settings) -> tuple[HostCopy, Transfer]:
    order, size = copy.index.source_order(), prod(copy.shape)
    region, resting = _on_io_tiles(copy, size, f"output {copy.key}", settings), copy.index.permute(order)
    index = IndexMap.identity(resting.shape).permute(inverse_order(order))
    new = replace(copy, region=region, index=index, overlaps=True)
    return new, Transfer(copy.region, region, resting.reshape([size]))


def _on_io_tiles(copy: HostCopy, size: int, name: str, settings: Settings) -> Region:
    dtype, beside = copy.region.dtype, copy.region.buffer
    share = min(size, round_up(ceil_div(size, settings.io_tiles), ALIGNMENT_BYTES // dtype.itemsize))
    tiles = settings.target.tiles - settings.io_tiles + np.arange(ceil_div(size, share))
    category: Category = "input" if beside.category == "input" else "activation"
    buffer = Buffer(name, category, tiles, dtype.itemsize, share, 1, beside.origins, beside.chip)
    return Region(buffer, Layout.of((size,), (share,), tiles[None]), dtype)
