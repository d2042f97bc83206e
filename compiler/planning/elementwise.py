"""Plans elementwise ops: where one of the inputs lies, or spread anew if that is worth an exchange."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from ...tiles.costs.exchange import Traffic
from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import DType, Shape, ceil_div, inverse_order, round_up, row_major
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.vector_program import VectorProgram
from ...tiles.program.vertices import Map
from ...tiles.target import Target
from ..ir.graph import Node
from ..ir.ops import Constant, Contraction, Elementwise, Load, Reduce, State
from ..ir.value import Value
from .moves import contiguous_size, plan_kernels, rough_traffic
from .placement import Placer, SerialLoop, alias, is_stored_as, shard_size
from .plans import Kernel, KernelPlan, Move, Placement
from .splits import block_choices, exchange_price, incoming, phase_cycles

_SMALL_BLOCK = 1024  # elements; a broadcast this small is sent whole, however little of it a tile needs
_WIDENED_RUN_BYTES = 64  # of output channels, so that a layer does not have to pack them
_FEW_READERS = 2  # of a scalar, which is sent to each anew


@dataclass(frozen=True)
class _Candidate:
    layout: Layout
    index: IndexMap  # the result as a map of the layout
    inverse: IndexMap


def plan_elementwise(placer: Placer, node: Node, op: Elementwise) -> KernelPlan:
    values = [Value.of(operand).broadcast(node.shape) for operand in node.inputs]
    required = _required(placer, node, op)
    chosen = required or _choose(placer, node, op, values)
    layout = chosen.layout
    placer.random_layouts.update(dict.fromkeys(op.program.random_keys, (layout, chosen.index)))
    fetched = [
        _fetch(placer, f"input{position}", value.through(chosen.inverse), layout)
        for position, value in enumerate(values)
    ]
    operands, blocks = zip(*fetched, strict=True)
    for x, move, block in zip(node.inputs, operands, blocks, strict=True) if required else ():
        # A gradient comes to its weight's tiles once, for all of the states that need it.
        if (
            move.is_needed
            and block is None
            and x.shape == node.shape
            and (root := Value.of(x).index.inverse(x.root.shape))
        ):
            placer.copies[x.root] = Placement(move.destination, root.then(chosen.index))
    if op.overwrites is not None and blocks[op.overwrites] is None and not operands[op.overwrites].is_needed:
        result = alias(operands[op.overwrites].destination, layout, node.dtype)
    else:
        result = placer.tensor("activation", layout, node.dtype)
    kernel = Kernel(Map(op.program, layout.block, layout.chunk, blocks), layout, operands, result)
    return plan_kernels(placer, node, Map(op.program, node.shape, node.size, blocks), chosen.index, kernel)


def _fetch(placer: Placer, role: str, value: Value, layout: Layout) -> tuple[Move, Shape | None]:
    """An optimizer's factors have a reader for each weight."""
    root = value.root
    is_shared = root.size == 1 and len(placer.readers.get(root, ())) > _FEW_READERS and layout.slot_count == 1
    if is_shared and prod(value.shape) > 1 and value.index == root.index.reshape(()).broadcast(value.shape):
        return placer.fetch_to_all(role, root), (1,) * len(layout.shape)
    return fetch_broadcast(placer, role, value, layout)


def fetch_broadcast(
    placer: Placer, role: str, value: Value, layout: Layout, loop: SerialLoop | None = None
) -> tuple[Move, Shape | None]:
    """An input of a `Map` vertex, and its block if the vertex is to broadcast that."""
    value, compact, axes = _without_repeats(value, layout)
    loop = None if loop and loop.axis in axes else loop
    return placer.fetch(role, value, compact, loop), compact.block if axes else None


def _without_repeats(value: Value, layout: Layout) -> tuple[Value, Layout, Shape]:
    """What the tiles need of a broadcast, and the axes along which the vertex repeats that."""
    axes = value.index.repeating_axes()
    if not axes or prod((compact := layout.collapsed(axes)).block) > max(layout.chunk, _SMALL_BLOCK):
        return value, layout, ()
    for axis in axes:
        value = value.viewed(value.index.slice(axis, 0, 1))
    return value, compact, axes


def _required(placer: Placer, node: Node, op: Elementwise) -> _Candidate | None:
    """Random numbers repeat only in the same layout, and an optimizer works where its weights are."""
    found = [placer.random_layouts[key] for key in op.program.random_keys if key in placer.random_layouts]
    state = None if op.overwrites is None else node.inputs[op.overwrites].op
    if not found and isinstance(state, State) and (weight := placer.states.get(state.laid_out_like or "")):
        stored = placer.placements[weight]
        is_alike = weight.shape == node.shape and not stored.tensor.is_remote
        found = [(stored.tensor.layout, stored.index)] * is_alike
    inverse = found[0][1].inverse(found[0][0].shape) if found else None
    return _Candidate(*found[0], inverse) if inverse else None


def _choose(placer: Placer, node: Node, op: Elementwise, values: list[Value]) -> _Candidate:
    target, program = placer.target, op.program
    preferred = [] if op.overwrites is None else [values[op.overwrites]]
    candidates = _where_inputs_lie(placer, [*preferred, *values])
    # Work on copies saves a later exchange only if it needs none itself. And each would draw its own numbers.
    is_random = any(instruction.op == "random" for instruction in program.instructions)
    candidates = [
        own for own in candidates if own.layout.is_stored or not (is_random or _traffic(placer, values, own))
    ]
    chunk = _best_chunk(target, program, node.size)
    if not candidates:
        return _for_contraction(placer, node, values) or _spread(placer, node, values, chunk)

    # A state has to return to its own layout, and the rows of a norm to those of its first reduction.
    returns = any(isinstance(value.root.op, State) for value in preferred) or (
        any(value.root in placer.copies for value in values)
        and any(isinstance(reader.op, Reduce) for reader in placer.readers[node])
    )

    def work(layout: Layout) -> float:
        return layout.slot_count * _map_cycles(target, program, layout.chunk)

    def price(candidate: _Candidate) -> float:
        layout, traffic = candidate.layout, _traffic(placer, values, candidate)
        way_back = exchange_price(target, layout.chunk * node.dtype.itemsize)
        moving = phase_cycles(target, traffic, layout.tiles.size) if traffic else 0
        return float(work(layout) + moving + (returns and candidate is not candidates[0]) * way_back)

    least = _map_cycles(target, program, chunk) + exchange_price(target, chunk * node.dtype.itemsize)
    if least < work(candidates[0].layout):
        candidates.append(_spread(placer, node, values, chunk))
    return min(candidates, key=price) if len(candidates) > 1 else candidates[0]


def _traffic(placer: Placer, values: list[Value], candidate: _Candidate) -> list[Traffic]:
    """For each input that is not there. One that has no place yet can get any, but only one."""
    traffic = []
    for given in (value for value in values if value.root not in placer.scalars):
        value, wanted, _ = _without_repeats(given.through(candidate.inverse), candidate.layout)
        size, found = wanted.chunk * wanted.slot_count, placer.find_all(value)
        if not found and not wanted.is_stored:
            traffic.append(incoming(size * value.dtype.itemsize, size * value.dtype.itemsize))
        elif found and not any(is_stored_as(own, wanted) for own in found):
            traffic.append(rough_traffic(found[-1], size, contiguous_size(wanted)))
    return traffic


def _where_inputs_lie(placer: Placer, values: list[Value]) -> list[_Candidate]:
    found: dict[object, _Candidate] = {}
    for placement in (placement for value in values for placement in placer.find_all(value)):
        layout, index = placement.tensor.layout, placement.index
        if inverse := index.inverse(layout.shape):
            found.setdefault((layout.key, index), _Candidate(layout, index, inverse))
    return list(found.values())


def _for_contraction(placer: Placer, node: Node, values: list[Value]) -> _Candidate | None:
    """Weights are widened in blocks that need few scales, in the order in which their layer reads them."""
    reader, *_ = placer.readers[node] or [node]
    if not isinstance(reader.op, Contraction) or reader.inputs[1].root is not node or not node.shape:
        return None
    if not any(isinstance(value.root.op, Constant | Load) for value in values):
        return None
    step, strides = Value.of(reader.inputs[1]).index.steps()[-1], row_major(node.shape)
    order = tuple(
        sorted(range(len(strides)), key=lambda axis: strides[axis] == step and node.shape[axis] > 1)
    )
    inverse = node.index.permute(order)
    repeats = [value.permute(order).index.repeating_axes() for value in values]
    itemsizes = (value.dtype.itemsize for value in values)
    block = _widening_block(
        placer.target, inverse.shape, node.dtype, tuple(zip(repeats, itemsizes, strict=True))
    )
    layout = Layout.of(inverse.shape, block, placer.grid(tuple(map(ceil_div, inverse.shape, block))))
    return _Candidate(layout, IndexMap.identity(inverse.shape).permute(inverse_order(order)), inverse)


@lru_cache(maxsize=1024)
def _widening_block(
    target: Target, shape: Shape, dtype: DType, inputs: tuple[tuple[Shape, int], ...]
) -> Shape:
    """Each input comes with the axes along which it repeats, and the size of its elements."""
    grains = (1,) * (len(shape) - 1) + (min(shape[-1], _WIDENED_RUN_BYTES // dtype.itemsize),)
    blocks = block_choices(target, shape, grains, None)
    held = blocks.prod(axis=0) * dtype.itemsize
    for axes, itemsize in inputs:
        held = held + np.delete(blocks, axes, axis=0).prod(axis=0) * itemsize
    return tuple(blocks[:, held.argmin()].tolist())


def _spread(placer: Placer, node: Node, values: list[Value], chunk: int) -> _Candidate:
    order = placer.source_order(min(values, key=lambda value: len(value.index.repeating_axes())))
    inverse = node.index.permute(order)
    index = IndexMap.identity(inverse.shape).permute(inverse_order(order))
    is_usual = chunk == shard_size(node.size, placer.target.tiles, node.dtype)
    return _Candidate(
        placer.even_layout(inverse.shape, node.dtype, None if is_usual else chunk), index, inverse
    )


@lru_cache(maxsize=1024)
def _best_chunk(target: Target, program: VectorProgram, size: int) -> int:
    """Costly work goes on more tiles than its bytes need. Its reader then has to fetch each piece."""
    usual, least = shard_size(size, target.tiles, program.result), ceil_div(size, target.tiles)
    finer = round_up(np.maximum(usual >> np.arange(1, 8), least), target.workers)
    chunks = np.array([usual, *finer[finer < usual]])
    reading = target.exchange_run_cycles * ceil_div(size, chunks) + (chunks < usual) * exchange_price(
        target, 1
    )
    return int(chunks[(vertex_cycles(target, Map(program, (), chunks, ())) + reading).argmin()])


@lru_cache(maxsize=1024)
def _map_cycles(target: Target, program: VectorProgram, chunk: int) -> int:
    return int(vertex_cycles(target, Map(program, (), chunk, ())))
