"""Reductions, scans and sorts: fetch blocks, and work within each."""

from dataclasses import replace
from math import prod

from ...tiles import vertices
from ...tiles.layout import Layout
from ...tiles.numbers import FLOAT, ceil_div, inverse_order
from ...tiles.program import Port, Step
from ..graph import Node
from ..ops import Reduce, Scan, Sort
from ..planning.reduction import plan_reduce, plan_sweep
from ..value import Value
from .steps import Lowered, compute, exchange, tile_grid
from .storage import Home, Site, Storage


def lower_reduce(storage: Storage, site: Site, node: Node, op: Reduce) -> Lowered:
    """Keep the axes in the order in which they rest, so that the exchange moves long runs."""
    x = Value.of(node.inputs[0])
    storage.spread(site, x)
    resting = [axis for axis in storage.source_order(x) if x.shape[axis] > 1]
    innermost = max(resting.index(axis) for axis in op.axes)
    outer = [axis for axis in range(len(x.shape)) if axis not in resting]
    outer += [axis for axis in resting[:innermost] if axis not in op.axes]
    groups = (outer, [axis for axis in resting if axis in op.axes], resting[innermost + 1 :])
    order = [axis for group in groups for axis in group]
    x = x.permute(order).reshape([prod(x.shape[axis] for axis in group) for group in groups])

    steps: list[Step] = []
    splits = []
    while x.shape[1] > 1:
        x, stage = _reduce_stage(storage, site, x, op, node)
        steps += stage
        splits.append(list(storage.homes[x.root].region.layout.grid))
    index = x.index.reshape([node.shape[axis] for axis in order]).permute(inverse_order(order))
    return Lowered(steps, Home(storage.homes[x.root].region, index), plan={"stages": splits})


def _reduce_stage(storage: Storage, site: Site, x: Value, op: Reduce, node: Node) -> tuple[Value, list[Step]]:
    outer, depth, inner = x.shape
    whole = vertices.Reduce(op.combine, outer, depth, inner, x.dtype, node.dtype)
    vertex = plan_reduce(storage.target, whole, len(storage.tiles))
    block = (vertex.outer, vertex.depth, vertex.inner)
    parts = tuple(map(ceil_div, x.shape, block))
    tiles, is_last = tile_grid(storage.tiles, parts), parts[1] == 1
    if not is_last and op.combine in ("add", "mul") and node.dtype.kind == "f":
        vertex = replace(vertex, result=FLOAT)

    padded = x.viewed(
        x.index.pad(1, 0, parts[1] * vertex.depth - depth, vertices.neutral(op.combine, x.dtype))
    )
    fetched = storage.fetch(site, "input", padded, Layout.of(padded.shape, block, tiles))
    layout = Layout.of((outer, parts[1], inner), (vertex.outer, 1, vertex.inner), tiles)
    result = storage.region(site, "activation" if is_last else "temporary", layout, vertex.result)
    partial = Node(op, (), layout.shape, vertex.result)
    storage.homes[partial] = Home(result, partial.index)
    step = compute(vertex, layout, [fetched.port], Port(result.buffer))
    return Value.of(partial), [*exchange(fetched.transfers), step]


def lower_sweep(storage: Storage, site: Site, node: Node, op: Scan | Sort) -> Lowered:
    outer, depth, inner = shape = (*node.shape, 1)[:3]
    sizes = (outer, depth, inner, node.dtype)
    whole = vertices.Scan(*sizes, op.combine) if isinstance(op, Scan) else vertices.Sort(*sizes, op.run)
    vertex = plan_sweep(storage.target, whole, len(storage.tiles))
    block = (vertex.outer, depth, vertex.inner)
    layout = Layout.of(shape, block, tile_grid(storage.tiles, tuple(map(ceil_div, shape, block))))
    fetched = storage.fetch(site, "input", Value.of(node.inputs[0]).reshape(shape), layout)
    result = storage.region(site, "activation", layout, node.dtype)
    steps = [*exchange(fetched.transfers), compute(vertex, layout, [fetched.port], Port(result.buffer))]
    return Lowered(steps, Home(result, node.index), plan={"split": list(layout.grid)})
