"""The final graph as the JSON that PopTorch's back end prints, in which fused ops stand apart."""

import json
from typing import Any

from ...compiler.ir.graph import Graph
from ...compiler.ir.names import op_name, op_type
from ...compiler.ir.ops import Elementwise, MultiConv, State
from ...compiler.ir.training import OPTIMIZER
from ...tiles.origin import Origin

_UPDATES = {
    "sgd": ("SGD0VarUpdate",),
    "adam": ("AdamUpdater", "AdamVarUpdate"),
    "lamb": ("AdamUpdater", "AdamVarUpdate"),
    "rmsprop": ("RMSPropUpdater", "ScaledVarUpdate"),
}


def popart_ir(graph: Graph) -> str:
    entries: list[dict[str, Any]] = []
    listed: set[int] = set()

    def enter(origin: Origin, kind: str, suffix: str = "", **attributes: int) -> None:
        if id(origin) not in listed:
            listed.add(id(origin))
            values = {key: str(value) for key, value in {"__ipu_number": 0, **attributes}.items()}
            entries.append({"name": op_name(origin, kind) + suffix, "type": kind, "attributes": values})

    for node in graph.all_nodes():
        if isinstance(node.op, MultiConv):
            enter(node.op.members[0].origins[0], "MultiConv", numConvs=len(node.op.members))
            listed.update(id(member.origins[0]) for member in node.op.members)
        elif node.inputs:
            in_place = isinstance(node.op, Elementwise) and node.op.overwrites is not None
            for origin in (origin for origin in node.origins if not origin.op.startswith(OPTIMIZER)):
                enter(origin, op_type(origin), ":InPlace" * in_place)
    for state, value in graph.updates:
        if isinstance(state.op, State) and state.op.category == "weight":
            origin = next(origin for origin in value.origins if origin.op.startswith(OPTIMIZER))
            for kind in _UPDATES[origin.op.rpartition(":")[2]]:
                entries.append(
                    {"name": op_name(origin, kind), "type": kind, "attributes": {"__ipu_number": "0"}}
                )
    return json.dumps({"maingraph": entries}, separators=(",", ":"))
