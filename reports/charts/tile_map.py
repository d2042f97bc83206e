"""The colour of each op in the map of its tiles."""

from ..ops import Row, is_multiconv_member

COLOURS = {
    "conv or matmul": "#2f6fd0",
    "MultiConv member": "#2aa581",
    "group or loop": "#4d5766",
    "other op": "#a9c4ea",
}


def row_class(row: Row, found: list[Row]) -> str:
    if is_multiconv_member(row, found):
        return "MultiConv member"
    if row.op.get("members"):
        return "group or loop"
    return "conv or matmul" if row.op["macs"] else "other op"
