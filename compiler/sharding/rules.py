"""How each op can be cut among the members of a group."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...tiles.numbers import row_major
from ...tiles.program.rings import SUMMABLE
from ..ir import ops
from ..ir.graph import Node
from .views import axis_of, cut_map, step_above

RESULT = -1  # as a port. The others are the positions of the inputs.


class Cut(NamedTuple):
    """The step at each port, or None where every member has the whole."""

    result: int | None
    inputs: tuple[int | None, ...]
    is_partial: bool = False  # each member has a term of the result


class _Dimension(NamedTuple):
    """Axes that are cut together. Without the result's, the op sums over it."""

    axes: Mapping[int, int]  # by port
    units: int = 0  # if given, the axes have so many parts, and each member takes one run of those


def cut_of(node: Node, port: int, step: int, members: int) -> Cut | None:
    """The one way to cut an op that has this step at that port, if there is any."""
    if isinstance(node.op, ops.View):
        own = step if port == RESULT else step_above(node.op.index, step, members)
        found = cut_map(node.op.index, node.inputs[0].size, own, members) if own else None
        if not own or not found or (port != RESULT and found[1] != step):
            return None
        # A reshape can join axes that no one cut divides, as those of grouped heads.
        ends = ((node.shape, own), (node.inputs[0].shape, found[1]))
        return (
            Cut(own, (found[1],)) if all(not n or axis_of(shape, n, members) for shape, n in ends) else None
        )
    shapes = {RESULT: node.shape, **{n: x.shape for n, x in enumerate(node.inputs)}}
    if not node.size or not (located := axis_of(shapes[port], step, members)):
        return None
    axis, run = located
    for axes, units in _dimensions(node):
        size = shapes[port][axis]
        if axes.get(port) != axis or (units and (run * members != size or units % members)):
            continue
        steps = {
            n: run * shapes[n][own] // size * row_major(shapes[n])[own]
            for n, own in axes.items()
            if own >= 0 and shapes[n][own] > 1
        }
        cut = Cut(steps.get(RESULT), tuple(map(steps.get, range(len(node.inputs)))), RESULT not in axes)
        return None if cut.is_partial and _sums_type(node) not in SUMMABLE else cut
    return None


def _sums_type(node: Node) -> object:
    return node.op.epilogue.inputs[0] if isinstance(node.op, ops.Contraction) else node.dtype


def _dimensions(node: Node) -> Iterator[_Dimension]:
    rank, ports = len(node.shape), range(len(node.inputs))

    def alike(axes: range | list[int]) -> Iterator[_Dimension]:
        """The operands broadcast to the result."""
        for axis in axes:
            yield _Dimension({RESULT: axis, **{n: axis + len(node.inputs[n].shape) - rank for n in ports}})

    match op := node.op:
        case ops.Elementwise() if not any(own.op == "random" for own in op.program.instructions):
            yield from alike(range(rank))
        case ops.Constant() | ops.State() | ops.Copy() | ops.Collective(kind="all-reduce"):
            yield from alike(range(rank))
        case ops.Concat():
            yield from alike([axis for axis in range(rank) if axis != op.axis])
        case ops.Pool():
            yield from alike(range(rank - len(op.window.size)))
        case ops.Reduce():
            yield from alike([axis for axis in range(rank) if axis not in op.axes])
            yield from (_Dimension({0: axis}) for axis in op.axes if op.combine == "add")
        case ops.Matmul():
            x, w = (len(own.shape) for own in node.inputs[:2])
            depth, columns = (w - 2, w - 1) if op.packed else (1, 0)
            yield _Dimension({RESULT: rank - 1, 1: columns, **dict.fromkeys(ports[2:], 0)})
            yield _Dimension({0: x - 1, 1: depth})
            for axis in range(rank - 1):
                batch = {1: axis + w - rank} if axis < rank - 2 and op.packed else {}
                yield _Dimension({RESULT: axis, 0: axis + x - rank, **batch})
        case ops.Conv(packed=False):
            vectors = dict.fromkeys(ports[2:], 0)
            yield _Dimension({RESULT: 0, 0: 0})
            if op.groups > 1:
                yield _Dimension({RESULT: 1, 0: 1, 1: 0, **vectors}, op.groups)
            else:
                yield _Dimension({RESULT: 1, 1: int(op.transposed), **vectors})
                yield _Dimension({0: 1, 1: 1 - op.transposed})
        case ops.Lookup():
            rows = {2: 2} if isinstance(op, ops.Scatter) else {}
            yield _Dimension({RESULT: 0, **dict.fromkeys(ports, 0)})
            yield _Dimension({RESULT: 2, 0: 2, **rows})
            yield _Dimension({RESULT: 1, 0: 1} if rows else {0: 1}, node.inputs[0].shape[1])
