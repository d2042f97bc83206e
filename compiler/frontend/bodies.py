"""Sorts the nodes of a flat capture into the bodies of its loops and branches."""

from collections import defaultdict
from collections.abc import Sequence

from ...tiles.errors import Error
from ..graph import Graph, Node
from ..ops import Parameter
from .recording import Scope


class Bodies:
    """The graph itself is the body of the empty scope."""

    def __init__(self) -> None:
        self._scopes: dict[Node, Scope] = {}
        self._nodes: dict[Scope, list[Node]] = defaultdict(list)
        self._checks: dict[Scope, list[Node]] = defaultdict(list)
        self._parameters: dict[tuple[Scope, Node], Node] = {}
        self._borrowed: dict[int, list[Node]] = defaultdict(list)

    def add(self, node: Node, scope: Scope, is_check: bool = False) -> Node:
        self._scopes[node] = scope
        self._nodes[scope].append(node)
        self._checks[scope] += [node] * is_check
        return node

    def scope_of(self, node: Node) -> Scope:
        return self._scopes[node]

    def reach(self, node: Node, scope: Scope) -> Node:
        """A node as a scope sees it: from further out, it comes in as a parameter."""
        if self._scopes[node] == scope:
            return node
        if not scope:
            raise Error(
                f"The result of {node.origins[0]} is made inside a loop or a branch, and used outside. "
                "Return it from the body, and change no outer tensor there."
            )
        outer, level = self.reach(node, scope[:-1]), scope[-1]
        if (scope, outer) not in self._parameters:
            borrowed = self._borrowed[level.number]
            borrowed += [] if outer in borrowed else [outer]
            op = Parameter(level.own_inputs + borrowed.index(outer))
            self._parameters[scope, outer] = self.add(Node(op, (), outer.shape, outer.dtype), scope)
        return self._parameters[scope, outer]

    def borrowed(self, number: int) -> list[Node]:
        """What the bodies of one loop or branch read from outside."""
        return self._borrowed[number]

    def carried(self, scope: Scope, index: int, new: Node) -> Node:
        """Export drops the parameter if the body never reads it."""
        found = (node for node in self._nodes[scope] if node.op == Parameter(index))
        return next(found, None) or self.add(Node(Parameter(index), (), new.shape, new.dtype), scope)

    def graph(
        self, scope: Scope, outputs: Sequence[Node], updates: Sequence[tuple[Node, Node]] = ()
    ) -> Graph:
        results = tuple(self.reach(node, scope) for node in outputs)
        changes = tuple((state, self.reach(value, scope)) for state, value in updates)
        return Graph(tuple(self._nodes[scope]), results, changes, tuple(self._checks[scope]))
