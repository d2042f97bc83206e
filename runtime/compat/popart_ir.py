"""The final graph as the JSON that PopTorch's back end prints, in which fused ops stand apart."""

import json
from typing import Any

from ...compiler.ir.graph import Graph
from ...compiler.ir.names import op_name, op_type
from ...compiler.ir.ops import Elementwise, MultiConv
from ...tiles.origin import Origin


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
            for origin in node.origins:
                enter(origin, op_type(origin), ":InPlace" * in_place)
    return json.dumps({"maingraph": entries}, separators=(",", ":"))
