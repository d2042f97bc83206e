"""Where the bytes of each tile go."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..simulator.counting.trace import Trace
from ..tiles.costs.scratch import vertex_scratch_bytes
from ..tiles.numbers import Ints, round_up
from ..tiles.origin import Origins
from ..tiles.program.liveness import Lifetime
from ..tiles.program.steps import ALIGNMENT_BYTES, Buffer, Compute, Leaf, Op, buffers_of, leaves
from ..tiles.program.vertices import Contract
from ..tiles.target import Target
from .categories import training_categories


def origin_entries(origins: Origins) -> list[dict[str, str]]:
    return [{"op": origin.op, "source": origin.source, "module": origin.module} for origin in origins]


def tile_range_entries(tiles: Ints) -> list[list[int]]:
    """Inclusive, of ascending tiles."""
    if len(tiles) and tiles[-1] - tiles[0] < len(tiles):
        return [[int(tiles[0]), int(tiles[-1])]]
    firsts, lasts = np.diff(tiles, prepend=-2) > 1, np.diff(tiles, append=2**62) > 1
    return np.column_stack([tiles[firsts], tiles[lasts]]).tolist()  # type: ignore[no-any-return]


def memory_section(trace: Trace, spans: dict[Buffer, Lifetime], trains: bool) -> dict[str, Any]:
    """The bytes by tile cover every replica and shard. The steps and the buffers are those of one."""
    program, peaks, tiles = trace.program, trace.peak_bytes(), trace.program.target.tiles
    moments, finer = trace.peaks.moments, training_categories(program) if trains else {}
    categories: dict[str, Ints] = defaultdict(lambda: np.zeros_like(peaks))
    for buffer, span in spans.items():
        on_chip = slice(buffer.chip * tiles, (buffer.chip + 1) * tiles)
        own, sizes = (
            moments[on_chip][buffer.tile_index],
            categories[finer.get(buffer, buffer.category)][on_chip],
        )
        sizes[buffer.tile_index] += buffer.tile_bytes * ((span.first <= own) & (own <= span.last))
    categories |= {"scratch": trace.peaks.scratch_bytes, **trace.overhead_bytes}
    categories["gaps"] = peaks - sum(categories.values())
    tile = int(peaks.argmax())
    held = {buffer for buffer in spans if buffer.chip == tile // tiles and tile % tiles in buffer.tiles}
    live = [b for b, span in spans.items() if b in held and span.first <= moments[tile] <= span.last]
    numbers = {buffer: number for number, buffer in enumerate(spans)}
    return {
        "tile_bytes": program.target.tile_bytes,
        "peak_by_tile": peaks.tolist() * program.copies,
        "by_category": {kind: sizes.tolist() * program.copies for kind, sizes in categories.items()},
        "step_by_tile": moments.tolist(),
        "fullest_tile": {
            "tile": tile,
            "bytes": int(peaks[tile]),
            "step": int(moments[tile]),
            "by_category": {kind: int(sizes[tile]) for kind, sizes in categories.items()},
            "scratch_by_step": [
                int(step.scratch[tile % tiles])
                if step.scratch is not None and stage.chip == tile // tiles
                else 0
                for stage in program.stages
                for op in (*stage.links, *stage.ops)
                for step in trace.steps[op]
            ],
            "buffers": [numbers[buffer] for buffer in sorted(live, key=lambda b: -b.tile_bytes)],
        },
        "buffers": [
            {
                "name": buffer.name,
                "category": finer.get(buffer, buffer.category),
                "bytes": buffer.tile_bytes * len(buffer.tiles),
                "bytes_per_tile": buffer.tile_bytes,
                "chip": buffer.chip,
                "tile_count": len(buffer.tiles),
                "tiles": tile_range_entries(buffer.chip * tiles + buffer.tiles),
                "on_fullest_tile": buffer in held,
                "live": [span.first, span.last],
                "origins": origin_entries(buffer.origins),
            }
            for buffer, span in spans.items()
        ],
    }


def temp_bytes(op: Op, timeline: Mapping[int, Leaf], spans: dict[Buffer, Lifetime], target: Target) -> int:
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
        held = np.zeros(target.tiles, np.int64)
        for buffer in temporaries:
            if spans[buffer].first <= moment <= spans[buffer].last:
                held[buffer.tile_index] += buffer.tile_bytes
        for vertices in step.sets if isinstance(step, Compute) else ():
            if vertices in contractions:
                held[vertices.layout.tiles] += vertex_scratch_bytes(target, vertices.vertex)
            for port in (vertices.inputs[0], vertices.output):
                if vertices in contractions and port.buffer not in temporaries:
                    held[vertices.layout.tiles] += round_up(port.buffer.piece_bytes, ALIGNMENT_BYTES)
        peak = max(peak, int(held.max()))
    return peak
