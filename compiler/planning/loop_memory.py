"""Says how fast a loop's sequences and stacked outputs fill a tile."""

from dataclasses import replace

import numpy as np

from ..ir.graph import Graph, Node
from ..ir.ops import Input, Loop
from ..settings import Settings
from .driver import plan
from .plans import LoopPlan


def stacked_bytes_per_trip(loop: Node, op: Loop, settings: Settings) -> int:
    """On the fullest tile, from the plan of one trip on an empty chip."""
    sequences = range(op.carried, op.carried + op.sequences)
    inputs = tuple(
        Node(Input(index, ""), (), (1, *x.shape[1:]) if index in sequences else x.shape, x.dtype)
        for index, x in enumerate(loop.inputs)
    )
    once = Node(replace(op, trips=1), inputs, loop.shape, loop.dtype, loop.origins)
    planned = plan(Graph((*inputs, once), ()), settings, lambda done, total: None).makers[once]
    assert isinstance(planned, LoopPlan)
    held = np.zeros(settings.target.tiles, np.int64)
    for tensor in (*(own for _, own in planned.slices), *(own for own, _ in planned.stacks)):
        held[tensor.layout.tiles] += tensor.layout.slot_count * tensor.layout.chunk * tensor.dtype.itemsize
    return int(held.max())
