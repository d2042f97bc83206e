"""The changes that are worth trying for a profile, each with its reason and its line of Python."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch

from ...compiler.request import CompileRequest
from ...compiler.settings import proportion_code
from ...reports.categories import PER_SAMPLE, RESIDENT
from ...reports.ops import mean_cycles, rows, shares
from ...reports.stages import chip_count
from ...reports.text import Data, micro_batch
from ...tiles.numbers import HALF, round_up

WORTHWHILE_GAIN = 1.03
LOW_UTILISATION = 0.4
_LOWER_PROPORTIONS = (0.3, 0.15, 0.05)
IO_TILES = 32
_NAMED_LAYERS = 3
_NAMED_INPUTS = 3


@dataclass(frozen=True)
class Change:
    title: str
    code: str
    apply: Callable[[CompileRequest], CompileRequest]
    reason: str = ""
    layers: tuple[str, ...] = ()


def ways_to_speed(request: CompileRequest, data: Data) -> Iterator[Change]:
    planned, settings = _contractions(data), request.settings
    if not planned:
        return
    yield from to_half(request, data)
    yield from _overlap(request, data)
    if mixed := [
        op for op in planned if (op["plan"]["dtype"], op["plan"]["partials"]) == ("float16", "float32")
    ]:
        yield Change(
            "Accumulate in float16",
            "options.Precision.setPartialsType(torch.half)",
            lambda own: own.with_settings(partials=HALF),
            "Half partial sums are smaller and faster than float ones, but less accurate.",
            costliest(mixed),
        )
    looped = [op for op in planned if op["plan"]["serial"]["trips"] > 1]
    if looped and settings.memory_proportion < 0.9:
        reason = f"{len(looped)} of {len(planned)} contractions run as loops, to keep within the proportion."
        yield _proportion(
            data, min(0.9, round(settings.memory_proportion + 0.3, 2)), "Raise", reason, costliest(looped)
        )
    if sum(op["kind"] == "conv" for op in data["ops"]) > 1 and not settings.groups_convolutions:
        yield Change(
            "Run independent convolutions side by side",
            "options.enableAutoMultiConv(True)",
            lambda own: own.with_settings(groups_convolutions=True),
            "Small convolutions cannot fill the chip, and each pays for its own barriers.",
        )
    if (use := utilisation(data)) < LOW_UTILISATION:
        batch = 4 * request.arguments.samples
        cost = "each step has more samples, which may need another learning rate"
        yield Change(
            f"Use a {'micro-' if settings.training else ''}batch of {4 * micro_batch(data)}",
            repeated_inputs(request, 4),
            lambda own: own.with_batch(batch),
            f"Convolutions and matrix products reach {use:.0%} of the peak rate. A larger batch shares "
            f"out their fixed costs, but {cost if settings.training else 'each call takes longer'}.",
            costliest(planned),
        )


def repeated_inputs(request: CompileRequest, times: int) -> str:
    """The line for a call with so many times the samples."""
    samples = request.arguments.samples
    names = [name for name, x in request.arguments.batched.items() if x.shape[:1] == (samples,)]
    if repeated := _assignments(names, f"torch.cat([{{}}] * {times})"):
        return f"{repeated}  # {times * samples} samples in a call"
    return f"# give the inputs a first axis of {times * samples}"


def utilisation(data: Data) -> float:
    """Of the products. A parallel group counts whole, since its members share their cycles."""
    parts = [part for part in shares(data, opens_groups=False) if part.macs]
    at_full_rate = sum(part.macs / peak for part in parts if (peak := part.op["peak_macs_per_cycle"]))
    return float(at_full_rate / max(1, sum(part.cycles for part in parts)))


def to_half(request: CompileRequest, data: Data) -> Iterator[Change]:
    if request.float_type or not isinstance(request.model, torch.nn.Module):
        return
    tensors = (*request.model.parameters(), *request.arguments.tensors.values())
    if any(x.is_floating_point() and x.dtype != torch.half for x in tensors):
        names = [name for name, x in request.arguments.tensors.items() if x.is_floating_point()]
        halved = _assignments(names, "{}.half()")
        inputs = f"; {halved}" if halved else "  # and each floating-point input" if names else ""
        care = (
            "Give the optimizer a loss_scaling, and check that the model still learns."
            if request.settings.training
            else "Check that the accuracy is enough."
        )
        kinds = "weight", "activation", "kept_activation", "gradient"
        yield Change(
            "Use float16",
            f"model.half(){inputs}",
            lambda own: own.with_float_type(torch.half),
            f"It halves the bytes, and speeds up the matrix unit. {care}",
            costliest(_contractions(data)) if data["fits"] else largest_buffers(data, *kinds),
        )


def _assignments(names: list[str], change: str) -> str:
    """Empty for inputs that are many, or inside containers."""
    if len(names) > _NAMED_INPUTS or not all(name.isidentifier() for name in names):
        return ""
    return "; ".join(f"{name} = {change.format(name)}" for name in names)


def lower_proportions(request: CompileRequest, data: Data) -> Iterator[Change]:
    largest = max((op["temp_bytes"] for op in _all(data) if "serial" in op["plan"]), default=0)
    reason = f"Temporaries take up to {largest:,} bytes of a tile. Loops need fewer."
    for share in _LOWER_PROPORTIONS:
        if share < request.settings.memory_proportion and share * data["memory"]["tile_bytes"] < largest:
            yield _proportion(data, share, "Lower", reason, largest_buffers(data, "temporary"))
            if held(data, *RESIDENT) > data["memory"]["tile_bytes"]:
                break  # nothing of this kind will do


def _proportion(data: Data, share: float, verb: str, reason: str, layers: tuple[str, ...]) -> Change:
    code = proportion_code(share, chip_count(data))
    title = f"{verb} the memory proportion to {share}"
    return Change(
        title,
        code,
        lambda own: own.with_settings(memory_proportion=share, later_proportions=()),
        reason,
        layers,
    )


def more_iterations(request: CompileRequest, data: Data) -> Iterator[Change]:
    samples, now, kinds = (
        request.arguments.samples // request.settings.batching.groups,
        request.settings.batching.iterations,
        ("input", "activation", "temporary"),
    )
    room = data["memory"]["tile_bytes"] - held(data, *RESIDENT)
    fewest = now * held(data, "input", "activation") / room if room > 0 else math.inf
    for count in part_counts(samples, now, fewest):
        yield Change(
            f"Run the batch of {samples} in parts of {samples // count}",
            f"options.deviceIterations({count})",
            partial(CompileRequest.with_iterations, count=count),
            f"Inputs, activations and temporaries take {held(data, *kinds):,} bytes of the fullest tile. "
            "The parts run apart, so the results change unless the first axis holds independent samples.",
            largest_buffers(data, *kinds),
        )


def part_counts(samples: int, now: int, fewest: float) -> list[int]:
    """A few ever finer ways to cut a batch. None, if no number of parts can be enough."""
    counts = [n for n in range(now + 1, samples + 1) if samples % n == 0 and (n >= fewest or n == samples)]
    return list(dict.fromkeys([*counts[:2], *counts[3:4], *counts[-1:]])) if fewest < math.inf else []


def _overlap(request: CompileRequest, data: Data) -> Iterator[Change]:
    settings, cycles = request.settings, data["cycles"]
    waits = (cycles["host"] - data["offchip"]["cycles"]) / (cycles["total"] or 1)
    if (
        waits > WORTHWHILE_GAIN - 1
        and settings.batching.iterations > 1
        and not settings.io_tiles
        and settings.target.tiles > IO_TILES
    ):
        yield Change(
            "Overlap the host's transfers with the work",
            f"options.enableOverlappedIO(True).TensorLocations.numIOTiles({IO_TILES})",
            lambda own: own.with_settings(overlaps_all=True, io_tiles=IO_TILES),
            f"The chip waits for the host for {waits:.0%} of a call.",
        )


def larger_tiles(data: Data) -> Iterator[Change]:
    lasting, passing = (
        ("weights and the optimizer", "activations, gradients")
        if data.get("training")
        else ("weights", "inputs, activations")
    )
    reason = (
        f"No setting is enough. On the fullest tile, {lasting} take {held(data, *RESIDENT):,} bytes, "
        f"and {passing} and temporaries {held(data, *PER_SAMPLE, 'temporary'):,}."
    )
    # Larger tiles let the planner take more for temporaries, so the present peak may not be enough.
    for factor in (1, 1.25, 2.5):
        size = round_up(int(factor * data["memory"]["fullest_tile"]["bytes"]), 2**14)

        def enlarged(request: CompileRequest, size: int = size) -> CompileRequest:
            return request.with_settings(target=request.settings.target.replace(tile_bytes=size))

        yield Change(
            f"Model a chip with {size // 2**10:,} KiB on each tile",
            f"options.setTarget(options.target.replace(tile_bytes={size}))",
            enlarged,
            reason,
            largest_buffers(data, *RESIDENT, *PER_SAMPLE, "temporary"),
        )


def _all(data: Data) -> list[Data]:
    return [row.op for row in rows(data)]


def _contractions(data: Data) -> list[Data]:
    return [op for op in _all(data) if op["kind"] in ("conv", "matmul")]


def costliest(ops: list[Data]) -> tuple[str, ...]:
    return tuple(op["name"] for op in sorted(ops, key=lambda op: -mean_cycles([op]))[:_NAMED_LAYERS])


def held(data: Data, *categories: str) -> int:
    return sum(data["memory"]["fullest_tile"]["by_category"].get(category, 0) for category in categories)


def largest_buffers(data: Data, *categories: str) -> tuple[str, ...]:
    buffers = (data["memory"]["buffers"][number] for number in data["memory"]["fullest_tile"]["buffers"])
    largest = [buffer for buffer in buffers if buffer["category"] in categories][:_NAMED_LAYERS]
    return tuple(own["name"] for own in largest if 10 * own["bytes_per_tile"] >= largest[0]["bytes_per_tile"])
