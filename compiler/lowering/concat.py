"""Concatenation is one exchange, in which each part writes its own share of the result."""

from ...tiles.index_map import IndexMap
from ...tiles.numbers import inverse_order
from ..graph import Node
from ..ops import Concat
from ..value import Value
from .steps import Lowered, exchange
from .storage import Home, Site, Storage


def lower_concat(storage: Storage, site: Site, node: Node, op: Concat) -> Lowered:
    values = [Value.of(part) for part in node.inputs]
    order = storage.source_order(max(values, key=lambda value: value.shape[op.axis]))
    shape = tuple(node.shape[axis] for axis in order)
    result = storage.region(site, "activation", storage.even_layout(shape, node.dtype), node.dtype)
    transfers, start = [], 0
    for value in values:
        storage.spread(site, value.permute(order))
        end = start + value.shape[op.axis]
        placed = value.viewed(value.index.pad(op.axis, start, node.shape[op.axis] - end, fill=None))
        transfers.append(storage.transfer(site, placed.permute(order), result, pads=start == 0))
        start = end
    return Lowered(exchange(transfers), Home(result, IndexMap.identity(shape).permute(inverse_order(order))))
