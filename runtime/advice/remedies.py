"""What an out-of-memory error suggests at once, without planning again.

A remedy is left out if the most that it could free on the fullest tile is too little.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ...compiler.frontend import CapturedModel
from ...compiler.ir.ops import Constant, Input, State
from ...compiler.passes.large_weights import LARGEST_PIECE
from ...compiler.settings import Settings, proportion_code
from ...reports.categories import PER_SAMPLE, RESIDENT
from ...reports.ops import rows
from ...reports.stages import chip_count
from ...reports.text import Data, micro_batch, oversized_weight, size
from ...tiles.numbers import FLOAT, round_up
from .changes import held
from .systems import STREAMING_CODE, may_stream, optimizer_location_code, optimizer_locations
from .training import accumulation_code, float_states

_WEIGHTS = ("weight", "state")
_LOWEST_PROPORTION = 0.01
_WORTHWHILE_SHARE = 0.1  # of the excess, for a remedy that needs others


@dataclass(frozen=True)
class _Remedy:
    text: str
    freed: float


def remedies(captured: CapturedModel, settings: Settings, data: Data) -> list[str]:
    """The most promising first."""
    fullest = data["memory"]["fullest_tile"]["bytes"]
    excess = fullest - data["memory"]["tile_bytes"]
    possible = [
        *_half(captured, settings, data),
        *_proportion(settings, data),
        *_forced_plans(data),
        *_batch(settings, data),
        *_training(settings, data),
        *_chips(settings, data),
        *_state_elsewhere(settings, data),
    ]
    possible.sort(key=lambda remedy: -remedy.freed)
    possible += _streaming(settings, data)  # the slowest
    chosen = [remedy.text for remedy in possible if remedy.freed >= excess]
    partial = [remedy for remedy in possible if remedy.freed >= _WORTHWHILE_SHARE * excess]
    if not chosen and sum(remedy.freed for remedy in partial) >= excess:
        chosen = ["together: " + "; and ".join(remedy.text for remedy in partial)]
    if (weight := oversized_weight(data)) and settings.chips != "auto":
        chosen.append(
            f"a group of chips for {weight['name']}, with options.setTensorParallel(n), or with "
            'options.setChips("auto"), which finds its size'
        )
    larger = f"options.target.replace(tile_bytes={round_up(fullest, 2**14)})"
    return [*chosen, f"a larger target: {larger} or more, as plans take more of larger tiles"]


def _half(captured: CapturedModel, settings: Settings, data: Data) -> Iterator[_Remedy]:
    given = [
        x
        for x in captured.graph.all_nodes()
        if isinstance(x.op, Constant | Input | State) and x.dtype.kind == "f"
    ]
    # A half model may keep a few small tensors in float.
    is_float = 2 * sum(x.size for x in given if x.dtype == FLOAT) > sum(x.size for x in given)
    if not is_float or captured.is_quantized or settings.computes_in_half:
        return
    memory, text = data["memory"], "float16, with model.half() and half inputs"
    weights = sum(buffer["bytes"] for buffer in memory["buffers"] if buffer["category"] in _WEIGHTS)
    capacity = memory["tile_bytes"] * data["target"]["tiles"] * chip_count(data)
    if weights > capacity:
        text += f" (the weights alone take {size(weights)}, and the tiles have {size(capacity)})"
    yield _Remedy(text, held(data, *_WEIGHTS, *PER_SAMPLE, "temporary") / 2)


def _proportion(settings: Settings, data: Data) -> Iterator[_Remedy]:
    fullest, tile_bytes = data["memory"]["fullest_tile"], data["memory"]["tile_bytes"]
    chip = fullest["tile"] // data["target"]["tiles"]
    limit = int(settings.for_planning(chip).memory_proportion * tile_bytes)
    # An op above its limit already has the plan with least memory. One with another limit has its own hint.
    needs = [
        op["plan"]["predicted"]["temp_bytes"]
        for op in _at_peak(data)
        if not op.get("is_forced")
        and op["plan"].get("temp_limit_bytes") == limit
        and op["plan"]["predicted"]["temp_bytes"] <= limit
    ]
    share = round(max(needs, default=0) / tile_bytes / 3, 2)
    if share >= _LOWEST_PROPORTION:
        code = proportion_code(share, chip_count(data))
        yield _Remedy(f"a lower memory proportion, as in {code}", held(data, "temporary"))


def _at_peak(data: Data) -> list[Data]:
    step = data["memory"]["fullest_tile"]["step"]
    return [row.op for row in rows(data) if row.op["steps"][0] <= step <= row.op["steps"][1]]


def _forced_plans(data: Data) -> Iterator[_Remedy]:
    for op in (op for op in _at_peak(data) if op.get("is_forced")):
        text = f"another plan for {op['name']}, as the forced one takes {size(op['temp_bytes'])} of a tile"
        yield _Remedy(text, data["memory"]["fullest_tile"]["bytes"])


def _batch(settings: Settings, data: Data) -> Iterator[_Remedy]:
    batch = micro_batch(data)
    text = f"a smaller batch than {batch}, or more deviceIterations" if batch > 1 else "smaller inputs"
    if settings.generation:
        text = "a smaller batch, fewer tokens, or a lower prefill_chunk_size"
    if settings.training and batch > 1:
        factor = next(n for n in range(2, batch + 1) if batch % n == 0)
        code = accumulation_code(factor * settings.accumulation)
        text = f"smaller micro-batches than {batch} for the same step, with {code} or more"
    yield _Remedy(text, held(data, *PER_SAMPLE, "temporary", *["state"] * bool(settings.generation)))


def _training(settings: Settings, data: Data) -> Iterator[_Remedy]:
    if not (training := settings.training):
        return
    if training.recomputation != "checkpoints":
        text = "recomputation, with options.Training.enableRecomputation(True)"
        yield _Remedy(text, held(data, "kept_activation"))
    if names := float_states(training.optimizer, training.accumulation).values():
        text = f"half optimizer state, with torch.half for {' and '.join(names)} in tilesim.optim"
        yield _Remedy(text, held(data, "optimizer_state", "accumulator") / 2)


def _chips(settings: Settings, data: Data) -> Iterator[_Remedy]:
    if settings.chips == "auto" or oversized_weight(data):
        return
    freed = held(data, *RESIDENT, "code", "exchange_code", "vertex_state") - _largest_weight(data)
    if len(data["ops"]) > 1:
        yield _Remedy('more chips, with options.setChips("auto")', freed)


def _state_elsewhere(settings: Settings, data: Data) -> Iterator[_Remedy]:
    for location in optimizer_locations(settings)[-1:] if settings.training else ():
        text = f"less optimizer state on the chip, with {optimizer_location_code(location)}"
        yield _Remedy(text, held(data, "optimizer_state"))


def _streaming(settings: Settings, data: Data) -> Iterator[_Remedy]:
    if may_stream(settings, data):
        staying = min(_largest_weight(data), int(LARGEST_PIECE * data["memory"]["tile_bytes"]))
        yield _Remedy(f"streamed weights, with {STREAMING_CODE}", held(data, *RESIDENT) - staying)


def _largest_weight(data: Data) -> int:
    """On the fullest tile. Only the other layers' weights can leave."""
    buffers = (data["memory"]["buffers"][number] for number in data["memory"]["fullest_tile"]["buffers"])
    return max((own["bytes_per_tile"] for own in buffers if own["category"] in _WEIGHTS), default=0)
