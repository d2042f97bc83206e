"""The bytes that are in use at each step, from the lifetimes in a profile."""

import numpy as np
from numpy.typing import NDArray

from .categories import RESIDENT
from .ops import row_by_step, rows, step_name
from .text import Data, size

OVERHEADS = ("stack", "code", "exchange_code", "vertex_state")


def live_bytes(data: Data, on_fullest_tile: bool) -> dict[str, NDArray[np.float64]]:
    """By category, on the fullest tile with all but its gaps, or else in the buffers of all tiles."""
    memory, moments = data["memory"], len(data["steps"]) + 2
    changes: dict[str, NDArray[np.float64]] = {}

    def hold(category: str, count: int, first: int, last: int) -> None:
        own = changes.setdefault(category, np.zeros(moments + 1))
        own[first] += count
        own[last + 1] -= count

    for buffer in memory["buffers"]:
        if not on_fullest_tile:
            hold(buffer["category"], buffer["bytes"], *buffer["live"])
        elif buffer["on_fullest_tile"]:
            hold(buffer["category"], buffer["bytes_per_tile"], *buffer["live"])
    if on_fullest_tile:
        for category in OVERHEADS:
            hold(category, memory["fullest_tile"]["by_category"].get(category, 0), 0, moments - 1)
        for step, count in enumerate(memory["fullest_tile"].get("scratch_by_step", ()), 1):
            if count:
                hold("scratch", count, step, step)
    return {category: own.cumsum()[:-1] for category, own in changes.items()}


def overflowing_ops(data: Data) -> list[tuple[str, int]]:
    """The ops in which some tile needs more than it has, and by how much. The worst comes first.

    None is to blame if what stays on the tile is too much already.
    """
    if _staying_bytes(data) > data["memory"]["tile_bytes"]:
        return []
    found, excess = rows(data), dict[str, int]()
    for step, owner in zip(data["steps"], row_by_step(data)[1:], strict=False):
        if (over := step.get("peak_bytes", 0) - data["memory"]["tile_bytes"]) > 0 and owner is not None:
            name = found[owner].op["name"]
            excess[name] = max(over, excess.get(name, 0))
    return sorted(excess.items(), key=lambda item: -item[1])


def overflow_cause(data: Data) -> str:
    """Where that is no op. Else empty."""
    fullest, limit = data["memory"]["fullest_tile"], data["memory"]["tile_bytes"]
    gaps, staying = fullest["by_category"].get("gaps", 0), _staying_bytes(data)
    if staying > limit:
        return f"Weights, state and code alone take {size(staying)} of that tile, whichever op runs."
    if fullest["bytes"] - gaps <= limit < fullest["bytes"]:
        return (
            f"That tile would have room but for {size(gaps)} of gaps between its buffers. It holds most in "
            f"{step_name(data, fullest['step'])}."
        )
    return ""


def _staying_bytes(data: Data) -> int:
    return sum(data["memory"]["fullest_tile"]["by_category"].get(kind, 0) for kind in (*RESIDENT, *OVERHEADS))
