"""Works out the origin and the hints of each node of an exported program."""

from dataclasses import replace

import torch
from torch import fx

from ...tiles.origin import Origin, called_from
from ..hints import NO_HINTS, Hints, Mark
from .frames import NO_LINE
from .recording import CALL_KEY, Call

# On a node: the op that the user called, and the origin and the callers that it had in a stored program.
OP_KEY, ORIGIN_KEY, CALLERS_KEY = "tilesim_op", "tilesim_origin", "tilesim_callers"

_MODEL_PREFIX = "model"


def own_name(name: str) -> str:
    """A name as the user's model has it, without our wrapper."""
    first, _, rest = name.partition(".")
    return rest if first == _MODEL_PREFIX else name


def op_name(node: fx.Node) -> str:
    if isinstance(node.target, torch._ops.OpOverload):
        return str(node.target._schema.name)
    return f"{getattr(node.target, 'namespace', 'python')}::{getattr(node.target, '__name__', node.target)}"


class Notes:
    """The nodes that one op of the user's was decomposed into share one Origin object."""

    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls
        self._origins: dict[tuple[int | None, Origin], Origin] = {}

    def hints(self, node: fx.Node) -> Hints:
        number = node.meta.get("custom", {}).get(CALL_KEY)
        return NO_HINTS if number is None else self._calls[number].hints

    def callers(self, node: fx.Node) -> tuple[str, ...]:
        custom = node.meta.get("custom", {})
        return tuple(
            custom.get(CALLERS_KEY, self._calls[custom[CALL_KEY]].callers if CALL_KEY in custom else ())
        )

    def line(self, node: fx.Node) -> str:
        """For a message."""
        return called_from(self.origin(node).source, self.callers(node))

    def block(self, node: fx.Node, before: Mark | None) -> Mark | None:
        """A node that export has made anew stays in the block of the one before it."""
        number = node.meta.get("custom", {}).get(CALL_KEY)
        return before if number is None else self._calls[number].block

    def origin(self, node: fx.Node) -> Origin:
        # Views that export makes anew after an in-place op have no notes, and take those of their input.
        noted = node
        while not {CALL_KEY, ORIGIN_KEY} & set(noted.meta.get("custom", {})) and noted.all_input_nodes:
            noted = noted.all_input_nodes[0]
        custom = noted.meta.get("custom", {})
        call: Call = self._calls[custom[CALL_KEY]] if CALL_KEY in custom else Call(NO_LINE, ())
        if ORIGIN_KEY in custom:
            origin = Origin(*custom[ORIGIN_KEY])
        elif call.replayed and call.replayed.op:
            return call.replayed
        else:
            paths = [path for path, _ in noted.meta.get("nn_module_stack", {}).values()]
            module = next((own_name(path) for path in reversed(paths) if own_name(path) != path), "")
            op = call.op or node.meta.get("custom", {}).get(OP_KEY) or op_name(node)
            origin = Origin(
                "poptorch::nop" if call.hints.is_kept else op, call.source, module, _scoped(module, call)
            )
            origin = replace(call.replayed, op=op) if call.replayed else origin
        return self._origins.setdefault((custom.get(CALL_KEY), origin), origin)


def _scoped(module: str, call: Call) -> str | None:
    """Each name scope goes after the module that opened it."""
    parts, done = list[str](), ""
    for opener, name in call.name_scopes:
        if opener.startswith(done) and f"{module}.".startswith(f"{opener}."):
            parts, done = [*parts, opener.removeprefix(done).lstrip(".")], opener
        parts.append(name)
    return "/".join(filter(None, [*parts, module.removeprefix(done).lstrip(".")])) if parts else None
