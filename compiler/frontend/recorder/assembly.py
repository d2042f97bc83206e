"""Makes the graph from the entries of the tape that are needed, with a body for each loop and branch."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from ....tiles.errors import Error
from ....tiles.numbers import COMPLEX, FOREIGN, INT
from ....tiles.origin import Origin, Origins
from ...ir.graph import Graph, Node
from ...ir.hints import NO_HINTS, Mark
from ...ir.ops import Aten, Constant, Control, Input, Operation, Parameter, State
from ...ir.recipe import ModelTensor
from ..dtypes import TILE_TYPES
from .indices import known_indices
from .sizes import require_few_elements
from .tape import Body, Call, Entry, RealTensor, Scope, Tape


class Assembly:
    """The graph itself is the body of the empty scope."""

    def __init__(self, tape: Tape, whole: Body) -> None:
        self._tape, self._whole = tape, whole
        self._checks: dict[Scope, list[Entry]] = defaultdict(list)
        for check in tape.checks:
            self._checks[check.scope].append(check)
        self.readers = self._readers()
        self.blocks: dict[Node, Mark] = {}
        self.entry_points: dict[Node, str] = {}
        self._nodes: dict[Entry, Node] = {}
        self._scopes: dict[Node, Scope] = {}
        self._members: dict[Scope, list[Node]] = defaultdict(list)
        self._parameters: dict[tuple[Scope, Node], Node] = {}
        self._borrowed: dict[int, list[Node]] = defaultdict(list)  # by the number of a loop or a branch
        self._origins: dict[tuple[Call, str], Origin] = {}
        self._labels: Counter[str] = Counter()
        self._of_weights: set[Entry] = set()  # those that depend on nothing that changes between calls

    def _readers(self) -> dict[Entry, set[Scope]]:
        """Each entry that is needed, with the scopes that read it."""
        readers: dict[Entry, set[Scope]] = {}
        waiting = list(self._ends(self._whole))
        while waiting:
            entry, scope = waiting.pop()
            if entry not in readers:
                waiting += [(operand, entry.scope) for operand in entry.inputs]
                waiting += [end for body in entry.bodies for end in self._ends(body)]
            readers.setdefault(entry, set()).add(scope)
        return readers

    def _ends(self, body: Body) -> Iterator[tuple[Entry, Scope]]:
        updated = (entry for pair in body.updates for entry in pair)
        return ((entry, body.scope) for entry in (*body.outputs, *updated, *self._checks[body.scope]))

    def graph(self, names: Mapping[Entry, str], inputs: list[Entry]) -> Graph:
        """`names` has the real tensors."""
        states = {state for state, _ in self._whole.updates}
        for entry, name in names.items():
            require_few_elements(name, entry.shape)
            op = State(name) if entry in states else Constant(ModelTensor(name), entry.shape)
            # A weight that only one body reads belongs to it, so that the passes there can fold and pack it.
            scope, *others = self.readers[entry]
            self._add(entry, op, () if others else scope, (), name)
        self._of_weights |= names.keys() - states
        for entry in inputs:
            assert isinstance(entry.op, Input | State)
            self._add(entry, entry.op, (), (), entry.op.name)
        for entry in self._tape.entries:
            if entry in self.readers:
                self._add_op(entry)
        return self._graph(self._whole)

    def labels(self, entries: list[Entry]) -> frozenset[str]:
        """Of those that the graph has."""
        return frozenset(
            filter(None, (self._nodes[entry].label for entry in entries if entry in self._nodes))
        )

    def served(self) -> dict[Node, Node]:
        """For each op of the backward pass, the last forward op up to the call that it serves."""
        numbers, forward, served, number = list[int](), list[Node](), dict[Node, Node](), 0
        for entry, node in self._nodes.items():
            if entry.call and node.origins:
                number = number if entry.call.number is None else entry.call.number
                if forward and (served or entry.call.is_backward):
                    served[node] = forward[max(0, bisect_right(numbers, number) - 1)]
                else:
                    numbers.append(max([number, *numbers[-1:]]))
                    forward.append(node)
        return served

    def _add_op(self, entry: Entry) -> None:
        op, call = entry.op, entry.call
        assert call is not None
        assert not isinstance(op, RealTensor)
        inputs = [self._nodes[operand] for operand in entry.inputs]
        if isinstance(op, Aten):
            if not op.is_random and self._of_weights.issuperset(entry.inputs):
                self._of_weights.add(entry)  # it is folded, whatever its indices are
            elif known := known_indices(self._tape, op, entry.inputs):
                op = replace(op, known=known)
        if isinstance(op, Aten) and call.hints is not NO_HINTS:
            op = replace(op, hints=call.hints)
        elif isinstance(op, Control):
            op = replace(op, bodies=tuple(map(self._graph, entry.bodies)))
            inputs += self._borrowed[entry.bodies[0].scope[-1].number]
        origins = () if isinstance(op, Parameter) else (self._origin(entry, call),)
        if origins:
            require_few_elements(f"The result of {origins[0]}", entry.shape)
        name = op.name.partition(".")[0] if isinstance(op, Aten) else type(op).__name__.lower()
        node = self._add(
            entry, op, entry.scope, tuple(self._reach(x, entry.scope) for x in inputs), name, origins
        )
        if entry.block and origins:
            self.blocks[node] = entry.block
        if entry.entry_point:
            self.entry_points[node] = entry.entry_point

    def _origin(self, entry: Entry, call: Call) -> Origin:
        """The nodes that one op of the user's was decomposed into share one object."""
        assert call.site is not None
        own = f"aten::{entry.op.name.partition('.')[0]}" if isinstance(entry.op, Aten) else ""
        op = call.site.origin.op or entry.outer_op or own
        if (call, op) not in self._origins:
            self._origins[call, op] = replace(
                call.site.origin, op="poptorch::nop" if call.hints.is_kept else op
            )
        return self._origins[call, op]

    def _add(
        self,
        entry: Entry,
        op: Operation,
        scope: Scope,
        inputs: tuple[Node, ...],
        name: str,
        origins: Origins = (),
    ) -> Node:
        dtype, label = INT, None
        if isinstance(entry.dtype, torch.dtype):
            dtype = TILE_TYPES.get(entry.dtype, COMPLEX if entry.dtype == torch.complex64 else FOREIGN)
            dtype = dtype if entry.is_dense else FOREIGN
            label = f"{name}#{self._labels[name]}"
            self._labels[name] += 1
        self._nodes[entry] = self._enter(Node(op, inputs, entry.shape, dtype, origins, label), scope)
        return self._nodes[entry]

    def _enter(self, node: Node, scope: Scope) -> Node:
        self._scopes[node] = scope
        self._members[scope].append(node)
        return node

    def _reach(self, node: Node, scope: Scope) -> Node:
        """A node as a scope sees it: from further out, it comes in as a parameter."""
        if self._scopes[node] == scope:
            return node
        if not scope:
            raise Error(
                f"{f'The result of {node.origins[0]}' if node.origins else 'A tensor'} is made inside a loop "
                "or a branch, and used outside. Return it from the body, and change no outer tensor there."
            )
        outer, level = self._reach(node, scope[:-1]), scope[-1]
        if (scope, outer) not in self._parameters:
            borrowed = self._borrowed[level.number]
            borrowed += [] if outer in borrowed else [outer]
            op = Parameter(level.own_inputs + borrowed.index(outer))
            self._parameters[scope, outer] = self._enter(Node(op, (), outer.shape, outer.dtype), scope)
        return self._parameters[scope, outer]

    def _graph(self, body: Body) -> Graph:
        def seen(entry: Entry) -> Node:
            return self._reach(self._nodes[entry], body.scope)

        outputs = tuple(map(seen, body.outputs))
        updates = tuple((seen(state), seen(value)) for state, value in body.updates)
        return Graph(
            tuple(self._members[body.scope]), outputs, updates, tuple(map(seen, self._checks[body.scope]))
        )
