"""Where a captured model can be cut, and what the pieces between the cuts cost on one chip."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tiles.costs.links import host_trip_cycles, link_wire_cycles
from ...tiles.numbers import Ints
from ...tiles.origin import Origins, role_of
from ...tiles.program.liveness import lifetimes, live_bytes
from ...tiles.program.program import Program
from ...tiles.program.steps import Buffer, Op, buffers_of, leaves
from ..ir.captured import CapturedGraph, module_entries
from ..ir.graph import Node
from ..ir.ops import Aten, Constant, State

_MOST_CUTS = 512
_INSIDE_A_MODULE = 1000  # deeper than any module


class Counts(NamedTuple):
    cycles: Mapping[Op, int]  # with waits for the host
    peak_bytes: Ints  # of each tile
    overhead_bytes: Mapping[str, Ints]  # the part of that which is no tensor's, by kind


@dataclass(frozen=True)
class Cut:
    start: int  # the number of the first op after it
    depth: int  # of the module that starts there; users would rather cut between large ones
    module: str | None


@dataclass(frozen=True)
class Pieces:
    """Entry `[a, b]` is for a stage from cut `a` up to cut `b`, or to the end. Cut 0 is the start."""

    cuts: list[Cut]
    cycles: NDArray[np.float64]  # with its host copies, and the link that feeds it
    tile_bytes: NDArray[np.float64]  # on its fullest tile; only in generation with code
    weight_bytes: NDArray[np.float64]  # the part of that which no plan can shrink


def possible_cuts(captured: CapturedGraph, is_pipelined: bool) -> list[Cut]:
    ops = captured.forward_ops()
    starts = list(module_entries(ops))
    entered = Counter(path for _, paths in starts for path in paths)
    markable = {path for path in captured.called_modules if entered[path] == 1}
    trained = captured.backward.weights if captured.backward else ()
    buffers = {x: new for x, new in captured.graph.updates if getattr(x.op, "name", None) not in trained}
    is_bound = _bound_together(buffers, ops, is_pipelined or bool(captured.entry_points))
    cuts = [Cut(0, 0, None)]
    for number, (node, paths) in enumerate(starts):
        if number and not is_bound[number] and node.origins[0] is not ops[number - 1].origins[0]:
            path = next((path for path in paths if path in markable), None)
            cuts.append(Cut(number, path.count(".") if path else _INSIDE_A_MODULE, path))
    return cuts


def _bound_together(
    changed: Mapping[Node, Node], ops: Sequence[Node], is_pipelined: bool
) -> NDArray[np.bool_]:
    """Whether each op must stay with the one before: in a MultiConv, or before a state has its new value."""
    numbers = {node: number for number, node in enumerate(ops)}
    groups: dict[object, list[int]] = defaultdict(list)
    for number, node in enumerate(ops):
        if isinstance(node.op, Aten) and node.op.hints.group:
            groups[node.op.hints.group].append(number)
        for state in (x for x in node.inputs if x in changed and is_pipelined and x not in groups):
            groups[state] = [number, max(number, numbers.get(changed[state], 0))]
    is_bound = np.zeros(len(ops), bool)
    for members in groups.values():
        is_bound[min(members) + 1 : max(members) + 1] = True
    return is_bound


def measured(captured: CapturedGraph, cuts: list[Cut], program: Program, counts: Counts) -> Pieces:
    """The program has the whole model on one chip, which it need not fit."""
    target, ops = program.target, captured.forward_ops()
    positions = {node: number for number, node in enumerate(ops)}
    positions |= {node: positions.get(own, 0) for node, own in captured.served.items()}
    numbers = {id(node.origins[0]): number for node, number in reversed(positions.items())}
    # Updates and recomputed ops have only the line and the module of the op that they serve.
    by_place = {node.origins[0].place: positions[node] for node in reversed(ops)}

    def number_of(origins: Origins) -> int:
        known = [numbers[id(origin)] for origin in origins if id(origin) in numbers]
        return known[0] if known else next((by_place.get(origin.place, 0) for origin in origins), 0)

    cuts = _worth_trying(cuts, [number_of(op.origins) for op in program.ops])
    starts, count = [cut.start for cut in cuts], len(cuts)

    def piece_of(origins: Origins) -> int:
        return int(np.searchsorted(starts, number_of(origins), side="right")) - 1

    spans = lifetimes(program)
    # What waits for the backward pass adds up along a stage, as weights do.
    roles = [role_of(op.origins) for op in program.ops for _ in leaves(op.steps)]
    turn = max((moment for moment, role in enumerate(roles, 1) if role == "forward"), default=0)
    held = {
        b
        for b, span in spans.items()
        if b.is_resident or (captured.backward and span.first <= turn < span.last)
    }
    passing = live_bytes({b: span for b, span in spans.items() if b not in held}, target.tiles).max(axis=1)
    cycles, working, steps, moment = np.zeros(count), np.zeros(count), np.zeros(count), 0
    weights: list[set[Buffer]] = [set() for _ in cuts]
    for op in program.ops:
        piece = piece_of(op.origins)
        cycles[piece] += counts.cycles[op]
        for step, _ in leaves(op.steps):
            moment += 1
            steps[piece] += 1
            working[piece] = max(working[piece], passing[min(moment, len(passing) - 1)])
            weights[piece] |= {buffer for buffer in buffers_of(step) if buffer in held}
    for copy in (*program.inputs, *program.outputs) if program.times_host_copies else ():
        if not copy.overlaps:
            cycles[piece_of(copy.region.buffer.origins)] += host_trip_cycles(target, [copy.size_bytes])

    links = link_wire_cycles(target, _crossing_bytes(ops)[starts] * (np.array(starts) > 0))
    times, sizes, resident = (np.full((count + 1, count + 1), np.inf) for _ in range(3))
    places = _distinct_tiles(held, target.tiles)
    new_bytes, next_use = np.zeros((count, places.max() + 1), np.int64), dict[Buffer, int]()
    for first in reversed(range(count)):
        # A weight that several pieces share counts for the first of them in the stage.
        for buffer in weights[first]:
            if buffer in next_use:
                new_bytes[next_use[buffer], places[buffer.tiles]] -= buffer.tile_bytes
            new_bytes[first, places[buffer.tiles]] += buffer.tile_bytes
            next_use[buffer] = first
        times[first, first + 1 :] = links[first] + cycles[first:].cumsum()
        resident[first, first + 1 :] = new_bytes[first:].cumsum(axis=0).max(axis=1)
        sizes[first, first + 1 :] = resident[first, first + 1 :] + np.maximum.accumulate(working[first:])
    if captured.entry_points:
        sizes += _code_bytes(counts.overhead_bytes, np.append(0, steps.cumsum()))
    return Pieces(cuts, times, sizes, resident)


def _distinct_tiles(buffers: Iterable[Buffer], tiles: int) -> Ints:
    """A number for each tile, which is equal for tiles that have the same of these buffers."""
    numbers = np.zeros(tiles, np.int64)
    for own in {buffer.tiles.tobytes(): buffer.tiles for buffer in buffers}.values():
        numbers[own] += tiles
        numbers = np.unique(numbers, return_inverse=True)[1]
    return numbers


def _code_bytes(overhead: Mapping[str, Ints], steps_before: NDArray[np.float64]) -> NDArray[np.float64]:
    """A language model repeats one layer. So each chip needs the exchange code, and its share of the rest."""
    shared, own = (
        (overhead[a] + overhead[b]).max() for a, b in (("stack", "exchange_code"), ("code", "vertex_state"))
    )
    return shared + own * (steps_before - steps_before[:, None]) / steps_before[-1]  # type: ignore[no-any-return]


def _worth_trying(cuts: list[Cut], working: list[int]) -> list[Cut]:
    """Of cuts with no work between them, the one at the largest module. And then only so many."""
    ordered, best = sorted(working), dict[int, Cut]()
    for cut in cuts[1:]:
        done = int(np.searchsorted(ordered, cut.start))
        if 0 < done < len(ordered) and (done not in best or cut.depth <= best[done].depth):
            best[done] = cut
    kept = [cuts[0]]
    for depth in sorted({cut.depth for cut in best.values()}):
        level, room = [cut for cut in best.values() if cut.depth == depth], _MOST_CUTS - len(kept)
        kept += level[:: -(-len(level) // room)] if room else []
    return sorted(kept, key=lambda cut: cut.start)


def _crossing_bytes(ops: Sequence[Node]) -> Ints:
    """For each op, about how much that was made before it is still needed."""
    made, last_read, fixed = dict[Node, int](), dict[Node, int](), set[Node]()
    for number, node in enumerate(ops):
        passing = [x for x in node.inputs if not isinstance(x.op, Constant | State) and x not in fixed]
        fixed |= set() if passing else {node}
        made[node] = number
        for operand in passing:
            made.setdefault(operand, number)
            last_read[operand] = number
    changes = np.zeros(len(ops) + 1, np.int64)
    for node, last in last_read.items():
        changes[[made[node] + 1]] += node.size_bytes
        changes[[last + 1]] -= node.size_bytes
    return changes.cumsum()
