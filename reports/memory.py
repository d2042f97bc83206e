"""Where the bytes of each tile go."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..simulator.trace import Trace
from ..tiles.check import data_bytes_by_tile
from ..tiles.liveness import Lifetime
from ..tiles.numbers import round_up
from ..tiles.origin import Origins
from ..tiles.program import ALIGNMENT_BYTES, Buffer, Compute, Leaf, Op, buffers_of, leaves
from ..tiles.vertices import Contract


def origin_entries(origins: Origins) -> list[dict[str, str]]:
    return [{"op": origin.op, "source": origin.source, "module": origin.module} for origin in origins]


def memory_section(trace: Trace, spans: dict[Buffer, Lifetime]) -> dict[str, Any]:
    """A tile's peak is its highest address in use, so it includes the gaps between buffers."""
    program = trace.program
    peaks = data_bytes_by_tile(program) + sum(trace.overhead_bytes.values())
    tile = int(peaks.argmax())
    live = _live_at_peak([buffer for buffer in spans if tile in buffer.tiles], spans)

    categories: dict[str, int] = defaultdict(int)
    for buffer in live:
        categories[buffer.category] += buffer.tile_bytes
    categories |= {kind: int(sizes[tile]) for kind, sizes in trace.overhead_bytes.items()}
    categories["gaps"] = int(peaks[tile]) - sum(categories.values())
    numbers = {buffer: number for number, buffer in enumerate(spans)}
    return {
        "tile_bytes": program.target.tile_bytes,
        "peak_by_tile": peaks.tolist(),
        "fullest_tile": {
            "tile": tile,
            "bytes": int(peaks[tile]),
            "by_category": dict(categories),
            "buffers": [numbers[buffer] for buffer in sorted(live, key=lambda b: -b.tile_bytes)],
        },
        "buffers": [
            {
                "name": buffer.name,
                "category": buffer.category,
                "bytes": buffer.tile_bytes * len(buffer.tiles),
                "bytes_per_tile": buffer.tile_bytes,
                "tile_count": len(buffer.tiles),
                "live": [span.first, span.last],
                "origins": origin_entries(buffer.origins),
            }
            for buffer, span in spans.items()
        ],
    }


def _live_at_peak(buffers: list[Buffer], spans: dict[Buffer, Lifetime]) -> list[Buffer]:
    changes = np.zeros(max((span.last for span in spans.values()), default=0) + 2, np.int64)
    for buffer in buffers:
        changes[spans[buffer].first] += buffer.tile_bytes
        changes[spans[buffer].last + 1] -= buffer.tile_bytes
    moment = changes.cumsum().argmax()
    return [buffer for buffer in buffers if spans[buffer].first <= moment <= spans[buffer].last]


def temp_bytes(op: Op, timeline: Mapping[int, Leaf], spans: dict[Buffer, Lifetime], tiles: int) -> int:
    """An op's working memory on its fullest tile, which is what the memory proportion limits.

    A contraction's block of activations and its partial sums count even where they need no copy.
    `timeline` has the op's steps by moment, or those of the group that it is a member of.
    """
    steps = [step for step, _ in leaves(op.steps)]
    temporaries = {b for step in steps for b in buffers_of(step) if b.category == "temporary"}
    contractions = {
        v for step in steps if isinstance(step, Compute) for v in step.sets if isinstance(v.vertex, Contract)
    }
    peak = 0
    for moment, step in timeline.items():
        held = np.zeros(tiles, np.int64)
        for buffer in temporaries:
            if spans[buffer].first <= moment <= spans[buffer].last:
                held[buffer.tiles] += buffer.tile_bytes
        for vertices in step.sets if isinstance(step, Compute) else ():
            for port in (vertices.inputs[0], vertices.output):
                if vertices in contractions and port.buffer not in temporaries:
                    held[vertices.layout.tiles] += round_up(port.buffer.piece_bytes, ALIGNMENT_BYTES)
        peak = max(peak, int(held.max()))
    return peak
