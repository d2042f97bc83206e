"""Plans reductions, in as many stages as pay.

In a norm or a softmax the result goes back to the rows that it came from. Then the blocks are chosen
for all of that work, and the ops that follow find both rows and result on their own tiles.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod

import numpy as np

from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import FLOAT, Count, Shape, ceil_div, inverse_order
from ...tiles.origin import role_of
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.vector_program import VectorProgram
from ...tiles.program.vertices import Map, Reduce, neutral
from ...tiles.target import Target
from ..ir import ops
from ..ir.graph import Node
from ..ir.value import Value
from .moves import plan_kernels
from .placement import Placer, alias
from .plans import Kernel, KernelPlan, Move, Placement
from .splits import block_choices, channel_grain, incoming, parts_of, phase_cycles


@dataclass(frozen=True)
class _Sequel:
    """The work on the same rows that waits for a reduction."""

    maps: tuple[VectorProgram, ...] = ()
    reductions: int = 0


_NO_SEQUEL = _Sequel()


def plan_reduce(placer: Placer, node: Node, op: ops.Reduce) -> KernelPlan:
    """Keep the axes in the order in which they are stored, so that the exchange moves long runs."""
    x = Value.of(node.inputs[0])
    placer.spread(x)
    axes = [axis for axis in op.axes if x.shape[axis] > 1] or op.axes  # a shard may have one element
    stored = [axis for axis in placer.source_order(x) if x.shape[axis] > 1 or axis in axes]
    innermost = max(stored.index(axis) for axis in axes)
    outer = [axis for axis in range(len(x.shape)) if axis not in stored]
    outer += [axis for axis in stored[:innermost] if axis not in op.axes]
    groups = (outer, [axis for axis in stored if axis in op.axes], stored[innermost + 1 :])
    order = [axis for group in groups for axis in group]
    x = x.permute(order).reshape([prod(x.shape[axis] for axis in group) for group in groups])

    whole = Reduce(
        op.combine,
        x.shape[0],
        x.shape[1],
        x.shape[2],
        x.dtype,
        node.dtype,
        op.squares,
        op.factor,
        op.rounds_squares,
    )
    # What an optimizer does with a norm stays on the weight's tiles, wherever the norm is taken.
    sequel = _NO_SEQUEL if role_of(node.origins) == "update" else _sequel(placer, node)
    pieces = _piece_by_piece(placer, x, whole) if node.size == 1 and not sequel.maps else None
    kernels = pieces or reduce_in_stages(placer, x, whole, sequel)
    index = placer.as_value(kernels[-1].result).index
    index = index.reshape([node.shape[axis] for axis in order]).permute(inverse_order(order))
    return plan_kernels(placer, node, whole, index, *kernels)


def _piece_by_piece(placer: Placer, x: Value, whole: Reduce) -> list[Kernel] | None:
    """A total takes its elements in any order, so each tile can start with those that it holds."""
    found = placer.read(x)
    layout = found.tensor.layout
    if layout.slot_count > 1 or not found.index.inverse(layout.shape):
        return None
    index = _in_pieces(layout, neutral(whole.combine, x.dtype))
    whole, block = replace(whole, depth=prod(index.shape)), (1, layout.chunk, 1)
    if _best_block(placer.target, whole, _NO_SEQUEL, block)[0] != block:
        return None
    pieces = placer.as_value(found.tensor).through(index.reshape((1, whole.depth, 1)))
    tiles = np.moveaxis(layout.tiles, 0, -1).reshape(1, 1, -1, 1)
    return reduce_in_stages(placer, pieces, whole, layout=Layout.of(pieces.shape, block, tiles))


def _in_pieces(layout: Layout, fill: float) -> IndexMap:
    """A stored tensor as `[block, element]`, with `fill` for the padding of its blocks and pieces."""
    index, rank = IndexMap.identity(layout.shape), len(layout.shape)
    for axis, (size, parts, block) in enumerate(zip(layout.shape, layout.grid, layout.block, strict=True)):
        index = index.pad(axis, 0, parts * block - size, fill)
    index = index.reshape([size for pair in zip(layout.grid, layout.block, strict=True) for size in pair])
    index = index.permute([*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)])
    index = index.reshape((prod(layout.grid), prod(layout.block)))
    return index.pad(1, 0, layout.shards * layout.chunk - prod(layout.block), fill)


def reduce_in_stages(
    placer: Placer,
    x: Value,
    whole: Reduce,
    sequel: _Sequel = _NO_SEQUEL,
    dither_by: Shape | None = None,
    layout: Layout | None = None,
) -> list[Kernel]:
    """Each stage leaves a partial result for each block, until one block has the whole depth.

    `layout` is one that `x` can take without leaving its tiles.
    """
    layout = layout or _block_layout(placer, x)
    block, goes_to_all = _best_block(placer.target, whole, sequel, layout and layout.block)
    parts = tuple(map(ceil_div, x.shape, block))
    tiles, is_last = (
        layout.tiles if layout and layout.block == block else placer.grid(parts, dither_by),
        parts[1] == 1,
    )
    vertex = _stage(whole, block, is_last)

    padded = x.index.pad(1, 0, parts[1] * vertex.depth - whole.depth, neutral(whole.combine, x.dtype))
    wanted = Layout.of(padded.shape, block, tiles)
    fetched = _fetched_before(placer, x, wanted) or placer.fetch("input", x.viewed(padded), wanted)
    if sequel.maps and fetched.is_needed and (root := x.index.inverse(x.root.shape)):
        copy = alias(fetched.destination, Layout.of(x.shape, block, tiles), x.dtype)
        placer.copies[x.root] = Placement(copy, root)
    partials = Layout.of((whole.outer, parts[1], whole.inner), (vertex.outer, 1, vertex.inner), tiles)
    result = placer.tensor("activation" if is_last else "temporary", partials, vertex.result)
    first = Kernel(vertex, partials, (fetched,), result)
    if is_last:
        return [first]

    x, rest = placer.as_value(result), replace(whole, depth=parts[1], dtype=vertex.result, squares=False)
    if not goes_to_all:
        # In training a dozen small ops follow each result. Their code would pile up on the first tiles.
        dither_by = (whole.outer, whole.depth, whole.inner) if placer.settings.training else None
        return [first, *reduce_in_stages(placer, x, rest, dither_by=dither_by)]
    # Every tile of a row finishes it for itself, which saves the barrier before a broadcast.
    everywhere, vertex = partials.collapsed((1,)), replace(rest, outer=block[0], inner=block[2])
    fetched = placer.fetch(
        "partials", x, Layout.of(x.shape, (block[0], parts[1], block[2]), everywhere.tiles)
    )
    return [
        first,
        Kernel(vertex, everywhere, (fetched,), placer.tensor("activation", everywhere, whole.result)),
    ]


def _fetched_before(placer: Placer, x: Value, wanted: Layout) -> Move | None:
    """The copy that another reduction has made, if it is padded with the same value."""
    if x.root not in placer.copies or not (copy := placer.find_all(x)[0]).index.is_identity:
        return None
    tensor = copy.tensor.owner
    combines = {own.op.combine for own in placer.readers[x.root] if isinstance(own.op, ops.Reduce)}
    is_same = tensor.layout.key == wanted.key and len(combines) == 1
    return Move(Placement(tensor, IndexMap.identity(wanted.shape)), tensor) if is_same else None


def _stage(whole: Reduce, block: tuple[Count, ...], is_last: bool) -> Reduce:
    vertex = replace(whole, outer=block[0], depth=block[1], inner=block[2])
    is_rounded = whole.combine in ("add", "mul") and whole.result.kind == "f"
    return vertex if is_last else replace(vertex, result=FLOAT if is_rounded else whole.result, factor=1)


def _block_layout(placer: Placer, x: Value) -> Layout | None:
    """One in which it lies already, if a stage can work on that."""
    for found in placer.find_all(x):
        layout = found.tensor.layout
        is_plain = layout.is_stored and not layout.is_cut and layout.slot_count == 1
        if is_plain and found.index.is_identity and layout.shape == x.shape and layout.block[1] > 1:
            return layout
    return None


def _sequel(placer: Placer, node: Node) -> _Sequel:
    """Follows the result through arithmetic of its own size, to ops of the input's size."""
    size, maps, reductions = node.inputs[0].size, dict[Node, VectorProgram](), 0
    statistics = [node]
    for statistic in statistics:
        for reader in placer.readers.get(statistic, ()):
            if not isinstance(reader.op, ops.Elementwise) or reader in maps or reader in statistics:
                continue
            if reader.size == node.size:
                statistics.append(reader)
            elif reader.size == size:
                maps[reader] = reader.op.program
                further = [
                    n
                    for n in placer.readers[reader]
                    if isinstance(n.op, ops.Reduce) and n.shape == node.shape
                ]
                statistics += further
                reductions += len(further)
    return _Sequel(tuple(maps.values()), reductions)


@lru_cache(maxsize=1024)
def _best_block(target: Target, whole: Reduce, sequel: _Sequel, stored: Shape | None) -> tuple[Shape, bool]:
    """For the first stage, and whether each of its tiles is then to receive all partials of its rows."""
    sizes, itemsize = (whole.outer, whole.depth, whole.inner), whole.dtype.itemsize
    blocks = block_choices(target, sizes, (1, 1, channel_grain(whole.inner, whole.dtype)), filler=0)
    blocks = np.column_stack([*([stored] if stored else []), blocks[:, blocks[1] > 1]])
    outer, depth, inner = blocks
    first = _stage(whole, tuple(blocks), is_last=False)
    size, row = first.operand_bytes[0], np.where(inner == whole.inner, depth * inner, inner) * itemsize
    tiles = parts_of(sizes, blocks).prod(axis=0)
    fetch = phase_cycles(target, [incoming(size, row)], tiles)
    # A last block that is not full is copied, to fill it with a value that leaves the result as it is.
    fill = (whole.depth % depth > 0) * (target.copy_setup_cycles + size / target.copy_bytes_per_cycle)
    fetch[: bool(stored)] = fill[: bool(stored)]

    left = ceil_div(whole.depth, depth)
    partials = replace(first, depth=left, dtype=first.result)
    finish = _price_finish(target, partials, tiles // left)
    to_all = _price_stage(target, partials, tiles)
    if sequel.maps:
        result = first.operand_bytes[1]
        finish = finish + phase_cycles(target, [incoming(result, result)], tiles)
    goes_to_all = bool(sequel.maps) & (to_all < finish)
    each = vertex_cycles(target, first) + (left > 1) * np.where(goes_to_all, to_all, finish)
    maps = sum(vertex_cycles(target, Map(program, (), outer * depth * inner, ())) for program in sequel.maps)
    best = (fetch + each + sequel.reductions * (fill + each) + maps).argmin()
    return tuple(blocks[:, best].tolist()), bool(goes_to_all[best])


def _price_finish(target: Target, partials: Reduce, blocks: Count) -> Count:
    """The tiles that shared a block's depth share its results, in one more stage or in two."""

    def shared(depth: Count, tiles: Count, teams: Count = 1) -> Count:
        across = ceil_div(tiles, partials.outer)
        inner = np.maximum(ceil_div(partials.inner, across), np.minimum(partials.inner, grain))
        vertex = replace(partials, outer=ceil_div(partials.outer, tiles), depth=depth, inner=inner)
        sharers = ceil_div(partials.outer, vertex.outer) * ceil_div(partials.inner, inner)
        return _price_stage(target, vertex, blocks * teams * sharers)

    left, grain = partials.depth, channel_grain(2**30, partials.dtype)
    root = np.ceil(np.sqrt(left)).astype(np.int64)
    return np.minimum(shared(left, left), shared(root, root, root) + shared(root, left))


def _price_stage(target: Target, vertex: Reduce, tiles: Count) -> Count:
    fetch = incoming(vertex.operand_bytes[0], vertex.inner * vertex.dtype.itemsize)
    return phase_cycles(target, [fetch], tiles) + vertex_cycles(target, vertex)
