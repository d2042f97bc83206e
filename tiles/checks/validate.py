"""What the compiler's programs have by construction, and a loaded one must be shown to have.

Together with `check.py`, this keeps the engine inside the tiles' memories whatever a file holds.
"""

from math import prod

import numpy as np

from ..costs.vector import RATE_OF
from ..errors import InvalidProgramError
from ..limits import MOST_ELEMENTS, MOST_NESTED_TRIPS, MOST_OFFCHIP_BYTES, MOST_TRIPS, most_chips
from ..numbers import FLOAT, HALF, INT, LONG, DType
from ..program.index_map import IndexMap
from ..program.layout import Layout
from ..program.program import Program
from ..program.rings import SUMMABLE
from ..program.steps import (
    ALIGNMENT_BYTES,
    Branch,
    Collective,
    Exchange,
    HostCall,
    HostCopy,
    RemoteCopy,
    Repeat,
    Step,
    with_members,
)
from ..program.vector_program import RESULT_TYPES, VectorProgram
from ..program.vertices import (
    Contract,
    Custom,
    Lookup,
    Map,
    MaxPoolIndices,
    PlacedPool,
    Pool,
    RowWise,
    Sort,
    Unpool,
    Vertex,
)

_LARGEST_SIZE = 2**40


def validate(program: Program) -> None:
    _require(0 < program.iterations <= MOST_TRIPS, "the number of iterations")
    _validate_stages(program)
    for buffer, addresses in program.addresses.items():
        _require(0 <= buffer.chip < program.chips, "a buffer's chip")
        is_ascending = buffer.tiles.ndim == 1 and buffer.tiles.size and (np.diff(buffer.tiles) > 0).all()
        _require(
            is_ascending and 0 <= buffer.tiles[0] <= buffer.tiles[-1] < program.target.tiles,
            "a buffer's tiles",
        )
        _require(
            _are_sizes(buffer.itemsize, buffer.chunk, buffer.slots) and buffer.slots <= MOST_NESTED_TRIPS,
            "a buffer's size",
        )
        is_placed = (addresses >= 0) & (addresses < _LARGEST_SIZE) & (addresses % ALIGNMENT_BYTES == 0)
        _require(addresses.shape == buffer.tiles.shape and is_placed.all(), "a buffer's addresses")
    for buffer in program.remote_buffers:
        sized = _are_sizes(buffer.itemsize, buffer.chunk, buffer.slots) and buffer not in program.addresses
        _require(sized and 0 <= buffer.chip < program.chips, "a buffer off the chip")
    _require(
        sum(b.tile_bytes for b in program.remote_buffers) <= MOST_OFFCHIP_BYTES, "the bytes off the chip"
    )
    validate_copies(program, *program.weights, *program.inputs, *program.outputs)
    for op in with_members(program.ops):
        _require(0 < op.member_runs <= MOST_TRIPS, "a loop's trips")
        _validate_steps(program, op.steps, 0)


def _validate_stages(program: Program) -> None:
    most = most_chips(program.target.tiles, program.target.tile_bytes)
    has_chips = min((stage.chip for stage in program.stages), default=-1) >= 0
    is_copied = min(program.replicas, program.shards) > 0
    _require(has_chips and is_copied and program.chips * program.copies <= most, "the number of chips")
    for number, stage in enumerate(program.stages):
        follows = stage.wave >= (program.stages[number - 1].wave if number else 0)
        _require(stage.number == number and follows, "the stages")
        divides = stage.period > 0 and program.iterations % stage.period == 0
        _require(
            divides and all(copy.period % stage.period == 0 for copy in stage.outputs), "a stage's period"
        )
        for link in stage.links:
            _require(
                number and len({transfer.source.buffer.chip for transfer in link.transfers}) == 1, "a link"
            )


def validate_copies(program: Program, *copies: HostCopy) -> None:
    for copy in copies:
        _require(_are_sizes(*copy.shape, copy.period) and prod(copy.shape) <= MOST_ELEMENTS, "a host copy")
        _validate_layout(program, copy.region.layout)
        _validate_map(copy.index)
        size = prod(copy.shape)
        for sharding in reversed(copy.shardings):
            divides = _are_sizes(sharding.step, *sharding.whole) and size % sharding.step == 0
            size *= program.topology.members(sharding.among)
            _require(divides and prod(sharding.whole) == size <= MOST_ELEMENTS, "a weight's shards")


def _require(holds: object, what: str) -> None:
    if not holds:
        raise InvalidProgramError(f"{what} cannot be right")


def _are_sizes(*sizes: int) -> bool:
    return min(sizes, default=1) > 0 and prod(sizes) <= _LARGEST_SIZE


def _validate_steps(program: Program, steps: tuple[Step, ...], trips: int) -> None:
    """`trips` is 0 outside all loops and branches."""
    for step in steps:
        if isinstance(step, Repeat):
            nested = max(1, trips) * step.trips
            _require(0 < step.trips <= MOST_TRIPS and nested <= MOST_NESTED_TRIPS, "a loop's trips")
            _validate_steps(program, step.body, nested)
        elif isinstance(step, Collective):
            is_summable = step.wholes and ("reduce" not in step.kind or step.wholes[0].dtype in SUMMABLE)
            _require(is_summable and not trips and program.topology.members(step.among) > 1, "a collective")
            _require(step.part is None or len(step.wholes) == 1, "a collective's wholes")
            for region in step.regions:
                _require(region.buffer.itemsize == region.dtype.itemsize, "a collective's elements")
                _validate_layout(program, region.layout)
        elif isinstance(step, Branch):
            _validate_layout(program, step.flag.layout)
            _validate_steps(program, (*step.then, *step.otherwise), max(1, trips))
        elif isinstance(step, HostCall):
            validate_copies(program, *step.sends, *step.receives)
        elif isinstance(step, Exchange | RemoteCopy):
            _require(step.transfers or isinstance(step, Exchange), "a load or store")
            for transfer in step.transfers:
                _validate_layout(program, transfer.source.layout)
                _validate_layout(program, transfer.destination.layout)
                _validate_map(transfer.index)
                _require(all(0 <= shift <= _LARGEST_SIZE for shift in transfer.shift or ()), "a loop's shift")
        else:
            for vertices in step.sets:
                _validate_layout(program, vertices.layout)
                _validate_vertex(vertices.vertex)


def _validate_layout(program: Program, layout: Layout) -> None:
    ranks = {len(layout.shape), len(layout.block), len(layout.step), layout.tiles.ndim - 1}
    sized = all(_are_sizes(*sizes) for sizes in (layout.shape, layout.block, layout.step, layout.tiles.shape))
    _require(len(ranks) == 1 and sized and 0 < layout.chunk <= prod(layout.block), "a layout's sizes")
    _require(layout.tiles.min() >= 0 and layout.tiles.max() < program.target.tiles, "a layout's tiles")
    has_slots = layout.slots.shape == layout.tiles.shape
    _require(
        has_slots and layout.slots.min() >= 0 and layout.slots.max() < MOST_NESTED_TRIPS, "a layout's slots"
    )


def _validate_map(index: IndexMap) -> None:
    _require(index.views, "an index map")
    for view in index.views:
        _require(
            len(view.shape) == len(view.strides) == len(view.valid) and _are_sizes(*view.shape), "a view"
        )
        axes = zip(view.valid, view.shape, view.strides, strict=True)
        _require(
            all(0 <= lo <= hi <= size and abs(size * s) <= 2**56 for (lo, hi), size, s in axes), "a view"
        )


def _validate_vertex(vertex: Vertex) -> None:
    if isinstance(vertex, Map):
        _require(_are_sizes(*vertex.block) and _are_sizes(vertex.chunk), "a vertex's block")
        for own in (own for own in vertex.broadcasts if own is not None):
            _require(
                all(size in (1, full) for size, full in zip(own, vertex.block, strict=True)), "a broadcast"
            )
        _validate_program(vertex.program)
        return
    if isinstance(vertex, Lookup):
        sized = _are_sizes(vertex.outer, vertex.rows, vertex.picks, vertex.inner) and vertex.table_rows >= 0
        _require(sized and vertex.index_type in (INT, LONG), "a lookup")
        return
    if isinstance(vertex, Custom):
        is_sized = _are_sizes(vertex.rows, vertex.all_rows, *vertex.widths) and vertex.cycles >= 0
        _require(is_sized and len(vertex.widths) == len(vertex.dtypes) > 1, "a user's vertex")
        return
    if isinstance(vertex, RowWise):
        is_sortable = not isinstance(vertex, Sort) or (vertex.dtype == LONG and vertex.run > 0)
        _require(_are_sizes(vertex.outer, vertex.depth, vertex.inner) and is_sortable, "a scan or sort")
        return
    if isinstance(vertex, Contract | Pool):
        window = vertex.window
        _require(
            _are_sizes(*window.size) and _are_sizes(*window.stride) and _are_sizes(*window.dilation),
            "a window",
        )
        _require(all(_are_sizes(*block) for block in vertex.blocks), "a vertex's blocks")
    else:
        _require(_are_sizes(vertex.outer, vertex.depth, vertex.inner), "a reduction")
        _require(_is_float(vertex.dtype) or (not vertex.squares and vertex.factor == 1), "a sum of integers")
    if isinstance(vertex, Contract):
        is_codes = vertex.dtype.kind in "iu" and vertex.dtype.itemsize == 1 and vertex.partials == INT
        sums = (HALF,) if vertex.dtype.is_float8 else (FLOAT, vertex.dtype)
        is_float = _is_float(vertex.dtype) and vertex.partials in sums and abs(vertex.exponent) <= 64
        method = vertex.method
        _require(
            (is_codes or is_float) and _are_sizes(method.groups, method.inputs, method.outputs),
            "a contraction",
        )
    elif isinstance(vertex, PlacedPool):
        scale = vertex.scale if isinstance(vertex, Unpool) else vertex.window.stride
        ranks = {*map(len, (vertex.field, vertex.before, scale, vertex.positions, vertex.grid[2:]))}
        sized = len(ranks) == 1 and _are_sizes(*vertex.field, *scale) and _are_sizes(*vertex.grid)
        is_typed = (
            vertex.result == LONG
            if isinstance(vertex, MaxPoolIndices)
            else _is_float(vertex.dtype) and vertex.result == vertex.dtype
        )
        _require(sized and is_typed and 0 < len(scale) <= 3, "a pooling's pixels")
    else:
        _require(_is_float(vertex.dtype) == _is_float(vertex.result), "a reduction's types")


def _is_float(dtype: DType) -> bool:
    return dtype.kind == "f"


def _validate_program(program: VectorProgram) -> None:
    """Float and integer lanes differ in width, so an op must never get the other kind."""
    _require(program.inputs, "a vector program")
    for register, instruction in enumerate(program.instructions, len(program.inputs)):
        if instruction.op == "scalar":
            continue
        is_known = instruction.op in ("cast", "bitcast") or instruction.op in RATE_OF
        _require(is_known and 0 < len(instruction.args) <= 3, "an instruction")
        _require(all(0 <= arg < register for arg in instruction.args), "an instruction's arguments")
        kinds = [_is_float(program.dtypes[arg]) for arg in instruction.args]
        if instruction.op == "where":
            _require(len(kinds) == 3 and not kinds.pop(0), "a condition")
        if instruction.op == "bitcast":
            _require(program.dtypes[instruction.args[0]].itemsize == instruction.dtype.itemsize, "a bitcast")
        gives_float = kinds[0] and instruction.op not in RESULT_TYPES
        is_typed = instruction.op in ("cast", "bitcast") or gives_float == _is_float(instruction.dtype)
        _require(len(set(kinds)) == 1 and is_typed, "an instruction's types")
