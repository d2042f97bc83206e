"""The dull checks that every program passes before it is priced or run."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..costs.collective import collective_cost
from ..errors import InvalidProgramError
from ..numbers import Ints, ceil_div
from ..program.index_map import IndexMap
from ..program.layout import Layout
from ..program.liveness import Lifetime, lifetimes
from ..program.program import Program, ProgramStage
from ..program.steps import (
    Branch,
    Buffer,
    Collective,
    Compute,
    Exchange,
    HostCall,
    HostCopy,
    Region,
    RemoteCopy,
    Transfer,
    VertexSet,
    buffers_of,
    leaves,
    with_members,
)


def check_program(program: Program) -> None:
    """Steps stay inside their buffers, and buffers that are live together do not overlap."""
    check_copies(program, program.outputs, (*program.weights, *program.inputs))
    for step, trips in {leaf: None for op in with_members(program.ops) for leaf in leaves(op.steps)}:
        match step:
            case Exchange():
                for transfer in step.transfers:
                    _check_transfer(program, transfer)
            case RemoteCopy():
                for transfer in step.transfers:
                    _check_transfer(program, transfer)
                    ends = transfer.source.buffer.is_remote, transfer.destination.buffer.is_remote
                    _require(ends == (step.is_load, not step.is_load), "a load or store has the wrong ends")
                    remote = (transfer.source if step.is_load else transfer.destination).buffer
                    _require(trips <= remote.slots, f"a step reaches outside {remote.name}")
            case Collective():
                _check_collective(program, step)
            case Compute():
                for vertices in step.sets:
                    _check_vertices(program, vertices, trips)
            case Branch():
                _check_region(program, step.flag)
            case HostCall():
                check_copies(program, step.sends, step.receives)
        is_off_chip = any(buffer.is_remote for buffer in buffers_of(step))
        _require(isinstance(step, RemoteCopy) or not is_off_chip, "a step reaches off the chip")
    _require(
        not any(c.region.buffer.is_remote for c in (*program.inputs, *program.outputs)), "a remote input"
    )
    _check_stages(program)
    spans = lifetimes(program)
    for buffers in program.buffers_by_chip(spans):
        _check_no_overlap(program, {buffer: spans[buffer] for buffer in buffers})


def data_bytes_by_tile(program: Program) -> Ints:
    """Where each tile's highest buffer ends, chip after chip."""
    ends = np.zeros((program.chips, program.target.tiles), np.int64)
    for buffer, addresses in program.addresses.items():
        own = ends[buffer.chip]
        own[buffer.tile_index] = np.maximum(own[buffer.tile_index], addresses + buffer.tile_bytes)
    return ends.ravel()


def check_inside_tiles(program: Program) -> None:
    ends = data_bytes_by_tile(program)
    _require(ends.max() <= program.target.tile_bytes, f"a buffer overruns tile {ends.argmax()}")


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise InvalidProgramError(f"Invalid program: {fault}. This is a bug in tilesim.")


def check_copies(program: Program, to_host: Sequence[HostCopy], from_host: Sequence[HostCopy]) -> None:
    for copy in from_host:
        _check_region(program, copy.region)
        _check_map(copy.index, copy.region.layout.shape, prod(copy.shape))
    for copy in to_host:
        _check_source(program, copy.region)
        _check_map(copy.index, copy.shape, prod(copy.region.layout.shape))


def _check_pieces(program: Program, buffer: Buffer, layout: Layout, size: int, travel: int = 0) -> None:
    if buffer.is_remote:
        _require(buffer in program.remote_buffers, f"{buffer.name} has no place off the chip")
        is_held = not (layout.tiles.any() or layout.slots.any())
    else:
        # Its tiles ascend, which `validate` checks in a file.
        on_chip = (
            buffer in program.addresses and 0 <= buffer.tiles[0] <= buffer.tiles[-1] < program.target.tiles
        )
        _require(on_chip, f"{buffer.name} has no place on the chip")
        is_held = _holds(buffer, layout)
    _require(is_held, f"{buffer.name} is used on a tile that does not hold it")
    inside = size == buffer.piece_bytes and 0 <= travel <= buffer.slots - layout.slot_count
    _require(inside, f"a step reaches outside {buffer.name}")


def _holds(buffer: Buffer, layout: Layout) -> bool:
    if isinstance(own := buffer.tile_index, slice):
        return bool(own.start <= layout.tile_range[0] and layout.tile_range[1] < own.stop)
    return bool(np.isin(layout.tiles, own, kind="table").all())


def _check_region(program: Program, region: Region) -> None:
    layout = region.layout
    _check_pieces(program, region.buffer, layout, layout.chunk * region.dtype.itemsize)
    complete = not layout.is_cut or layout.shards == ceil_div(prod(layout.block), layout.chunk)
    _require(complete, f"the pieces of {region.buffer.name} do not make up its blocks")
    _require(layout.has_pieces_apart, f"pieces of {region.buffer.name} coincide")


def _check_source(program: Program, region: Region) -> None:
    _check_region(program, region)
    _require(region.layout.is_stored, f"{region.buffer.name} is sent from an operand layout")


def _check_map(index: IndexMap, shape: tuple[int, ...], source_size: int) -> None:
    _require(index.shape == shape, f"a transfer of {index.shape} fills a tensor of {shape}")
    sizes_beneath = [*(prod(view.shape) for view in index.views[1:]), source_size]
    for view, size in zip(index.views, sizes_beneath, strict=True):
        lowest, highest = view.reach()
        _require(view.is_all_fill or (lowest >= 0 and highest < size), f"{index} leaves its source")


def _check_transfer(program: Program, transfer: Transfer) -> None:
    source, destination = transfer.source, transfer.destination
    _check_source(program, source)
    _check_region(program, destination)
    _check_map(transfer.index, destination.layout.shape, prod(source.layout.shape))
    _require(source.dtype == destination.dtype, f"{source.buffer.name} changes type in an exchange")
    _require(source.buffer is not destination.buffer, f"{source.buffer.name} is sent to itself")


def _check_collective(program: Program, step: Collective) -> None:
    whole, members = step.wholes[0], program.topology.members(step.among)
    for region in step.regions:
        _check_region(program, region)
        _require(region.dtype == whole.dtype, f"{region.buffer.name} changes type in a collective")
    _require(len(set(buffers_of(step))) == len(step.regions), "a collective uses a buffer twice")
    _require((step.kind == "all-reduce") == (step.part is None), "a collective has the wrong parts")
    elements = step.elements_by_tile(program.target.tiles).sum(axis=0)
    chip = whole.buffer.chip
    cost = collective_cost(program.topology, step.among, chip, step.kind, step.method, whole.dtype, elements)

    def held(region: Region | None) -> Ints:
        sizes = np.zeros(program.target.tiles, np.int64)
        if region:
            sizes[region.buffer.tiles] = region.buffer.chunk * region.buffer.slots
        return sizes

    _require(not step.part or (held(step.part) * members == elements).all(), "parts do not make up a whole")
    _require((held(step.landing) >= cost.landing * (elements > 0)).all(), "a collective overruns a buffer")


def _check_vertices(program: Program, vertices: VertexSet, trips: int) -> None:
    for port, size in zip(vertices.ports, vertices.vertex.operand_bytes, strict=True):
        _check_pieces(program, port.buffer, vertices.layout, size, (trips - 1) * port.slots_per_trip)


def _check_stages(program: Program) -> None:
    """Only links reach another chip. In a pipeline, only they and weights join one stage to another."""
    stage_of: dict[Buffer, ProgramStage] = {}

    def use(buffer: Buffer, stage: ProgramStage) -> None:
        _require(buffer.chip == stage.chip, f"{buffer.name} is used on another chip")
        first = stage_of.setdefault(buffer, stage)
        is_own = first is stage or first.wave or not program.is_pipelined
        _require(is_own or buffer.is_resident, f"two stages use {buffer.name}")

    for stage in program.stages:
        for copy in (*stage.inputs, *stage.outputs):
            use(copy.region.buffer, stage)
        for step, _ in leaves([step for op in stage.ops for step in op.steps]):
            for buffer in buffers_of(step):
                use(buffer, stage)
        for transfer in (transfer for link in stage.links for transfer in link.transfers):
            use(transfer.destination.buffer, stage)
            if program.is_pipelined and not stage.wave:
                use(transfer.source.buffer, program.stages[stage.number - 1])
    links = program.pipeline_transfers
    passed_on = {t.source.buffer for t in links} & {t.destination.buffer for t in links}
    _require(not passed_on, "a buffer is sent while it receives")


def _check_no_overlap(program: Program, spans: dict[Buffer, Lifetime]) -> None:
    """Go through one chip's buffers by birth, and hold each against those still live."""
    resident_end = np.zeros(program.target.tiles, np.int64)
    live: list[tuple[Buffer, Ints, int, int, int]] = []
    extents: dict[tuple[bytes, int], int] = {}  # equal layers repeat them, so each pair is compared once
    compared: set[tuple[int, int]] = set()
    for buffer in sorted(spans, key=lambda b: (not b.is_resident, spans[b].first)):
        starts = program.addresses[buffer]
        # Resident buffers are stacked in order below all others, so one figure covers them all.
        _require((starts >= resident_end[buffer.tile_index]).all(), f"{buffer.name} overlaps a weight")
        if buffer.is_resident:
            resident_end[buffer.tile_index] = starts + buffer.tile_bytes
            continue
        live = [entry for entry in live if spans[entry[0]].last >= spans[buffer].first]
        # Counted from the end of the weights, most buffers have nearly one address on all of their tiles.
        starts = starts - resident_end[buffer.tile_index]
        own = np.full(program.target.tiles, -1, np.int64)
        own[buffer.tile_index] = starts
        extent = extents.setdefault((own.tobytes(), buffer.tile_bytes), len(extents))
        lowest, end = int(starts.min()), int(starts.max()) + buffer.tile_bytes
        for other, by_tile, other_extent, other_lowest, other_end in live:
            if other_end <= lowest or end <= other_lowest or (extent, other_extent) in compared:
                continue
            compared.add((extent, other_extent))
            theirs = by_tile[buffer.tile_index]
            apart = (starts >= theirs + other.tile_bytes) | (theirs >= starts + buffer.tile_bytes)
            _require((apart | (theirs < 0)).all(), f"{buffer.name} overlaps {other.name}")
        live.append((buffer, own, extent, lowest, end))
