"""Plans made of plain moves and kernels, priced from their layouts without walking any route."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod

import numpy as np

from ...tiles.costs.exchange import Traffic, local_copy_cycles
from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import Count, digits, dot, inverse_order, row_major
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.vertices import Vertex
from ...tiles.target import Target
from ..ir.graph import Node
from ..ir.ops import Concat, Copy
from ..ir.value import Value
from .grids import GridSearch
from .placement import Placer
from .plans import Kernel, KernelPlan, Move, MovePlan, Placement, Site
from .splits import incoming, phase_cycles


def plan_concat(placer: Placer, node: Node, op: Concat) -> MovePlan:
    """Each part writes its own share of the result."""
    values = [Value.of(part) for part in node.inputs]
    order = placer.source_order(max(values, key=lambda value: value.shape[op.axis]))
    shape = tuple(node.shape[axis] for axis in order)
    result = placer.tensor("activation", placer.even_layout(shape, node.dtype), node.dtype)
    moves, start = [], 0
    for value in values:
        placer.spread(value.permute(order))
        end = start + value.shape[op.axis]
        placed = value.viewed(value.index.pad(op.axis, start, node.shape[op.axis] - end, fill=None))
        moves.append(Move(placer.read(placed.permute(order)), result, pads=start == 0))
        start = end
    index = IndexMap.identity(shape).permute(inverse_order(order))
    return plan_moves(placer.target, placer.site, moves, Placement(result, index))


def plan_copy(placer: Placer, node: Node, _: Copy) -> MovePlan:
    result = placer.even_result(node.shape, node.dtype)
    return plan_moves(placer.target, placer.site, [placer.fill(result, node.inputs[0])], result)


def plan_moves(target: Target, site: Site, moves: Iterable[Move], *results: Placement) -> MovePlan:
    moves = tuple(moves)
    return MovePlan(site, results, price_moves(target, moves), moves)


def plan_kernels(
    placer: Placer,
    node: Node,
    whole: Vertex,
    index: IndexMap,
    *kernels: Kernel,
    search: GridSearch | None = None,
) -> KernelPlan:
    """`index` is the node as a map of the last kernel's result."""
    cycles = sum(price_kernel(placer.target, kernel) for kernel in kernels)
    result = placer.store(node, Placement(kernels[-1].result, index))
    return KernelPlan(placer.site, (result,), cycles, whole, kernels, search)


def price_kernel(target: Target, kernel: Kernel) -> int:
    work = kernel.layout.slot_count * int(vertex_cycles(target, kernel.vertex))
    return price_moves(target, kernel.operands) + work


def price_side_by_side(target: Target, kernels: Sequence[Kernel]) -> int:
    busy = sum(
        np.bincount(kernel.layout.tiles.ravel(), minlength=target.tiles)
        * vertex_cycles(target, kernel.vertex)
        for kernel in kernels
    )
    return price_moves(target, (move for kernel in kernels for move in kernel.operands)) + int(np.max(busy))


def price_moves(target: Target, moves: Iterable[Move]) -> int:
    """As one exchange, which lasts as long as its busiest tile."""
    needed = [move for move in moves if move.is_needed]
    writers = Counter(move.destination for move in needed)
    return _price(target, tuple(_Priced(_key_of(move), writers[move.destination], move) for move in needed))


@dataclass(frozen=True)
class _Priced:
    """Equal for the moves of equal layers."""

    key: tuple[object, ...]
    writers: int
    move: Move = field(compare=False)


def _key_of(move: Move) -> tuple[object, ...]:
    source, wanted = move.source, move.destination
    return source.tensor.layout.key, source.index, wanted.layout.key, wanted.dtype, move.pads


@lru_cache(maxsize=512)
def _price(target: Target, moves: tuple[_Priced, ...]) -> int:
    traffic = [_traffic(target, own.move, own.writers) for own in moves]
    received = sum(part.received_bytes for part in traffic)
    if np.any(received):
        return int(np.max(phase_cycles(target, traffic, np.sum(received) / np.max(received))))
    return int(np.max(local_copy_cycles(target, traffic))) if traffic else 0


def _traffic(target: Target, move: Move, writers: int) -> Traffic:
    """For each tile, as if the part of the source that is read were spread evenly over it."""
    source, wanted, index = move.source.tensor.layout, move.destination.layout, move.source.index
    held, received = (
        np.bincount(own.tiles.ravel(), minlength=target.tiles) * own.chunk * move.destination.dtype.itemsize
        for own in (source, wanted)
    )
    run = max(1, min(run_length(move.source), contiguous_size(wanted))) * move.destination.dtype.itemsize
    is_alike = source.tiles.size == 1 or (
        index.is_identity and contiguous_size(source) == contiguous_size(wanted)
    )
    # A reduction to one element reads, end to end, the pieces that the tiles hold.
    is_concatenated = wanted.shape == (1, source.tiles.size * source.chunk, 1)
    if (is_alike or is_concatenated) and np.array_equal(held, received):
        return Traffic(copied_bytes=held, copied_runs=held // run)
    sent = held * min(1, min(prod(index.shape), prod(wanted.grid + wanted.block)) / (prod(source.shape) or 1))
    kept = held * _kept_share(target, move)
    sent, arriving = sent - kept, incoming(np.maximum(received // writers - kept, 0), run)
    return replace(arriving, sent_bytes=sent, sent_runs=sent // run, copied_bytes=kept)


def _kept_share(target: Target, move: Move) -> Count:
    """Where a whole value is spread anew in the same order, a tile may get back some of what it holds."""
    source, wanted, index = move.source.tensor.layout, move.destination.layout, move.source.index
    is_in_order = index.steps() == row_major(index.shape) and not any(view.offset for view in index.views)
    if not is_in_order or not wanted.is_cut or prod(wanted.grid) > 1 or source.is_cut or not move.pads:
        return 0
    strides = row_major(source.shape)
    firsts = np.tensordot(np.multiply(source.step, strides), np.indices(source.grid), 1)
    length = 1 + dot([size - 1 for size in source.block], strides)
    starts, shares = np.full(target.tiles, np.inf), np.zeros(target.tiles)
    starts[wanted.tiles.ravel()] = np.arange(wanted.shards) * wanted.chunk
    own = starts[source.tiles[0]]
    shares[source.tiles[0]] = np.minimum(own + wanted.chunk, firsts + length) - np.maximum(own, firsts)
    return np.maximum(shares, 0) / length


def rough_traffic(source: Placement, received: Count, run: Count) -> Traffic:
    """To choose by, before there is a layout: each tile wants so many elements, in runs of at most `run`."""
    layout, itemsize = source.tensor.layout, source.tensor.dtype.itemsize
    sent = layout.chunk * layout.slot_count * min(1, prod(source.index.shape) / prod(layout.shape))
    run = np.minimum(run_length(source), run)
    return replace(
        incoming(received * itemsize, run * itemsize), sent_bytes=sent * itemsize, sent_runs=sent // run
    )


def run_length(placement: Placement) -> int:
    """About how many elements along a value's last axis lie side by side on one tile."""
    layout, index = placement.tensor.layout, placement.index
    steps = [step for step, size in zip(index.steps(), index.shape, strict=True) if size > 1]
    is_adjacent = steps and dot(digits(steps[-1], layout.shape), row_major(layout.block)) == 1
    return contiguous_size(layout) if is_adjacent else 1


def contiguous_size(layout: Layout) -> int:
    run = 1
    for size, block in zip(layout.shape[::-1], layout.block[::-1], strict=True):
        run *= block
        if block < size:
            break
    return min(run, layout.chunk)
