"""Advice: changes that make a model fit or run faster. Each is tried by planning again."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import torch

from ..compiler.frontend.capture import Captured
from ..reports.ops import shares
from ..reports.stages import chip_count
from ..reports.text import counted, rate
from ..tiles.costs.exchange import host_stream_cycles
from ..tiles.numbers import HALF, round_up
from ..tiles.target import Target
from .setup import Setup
from .stages.automatic import proportion_code

Data: TypeAlias = dict[str, Any]
Replan: TypeAlias = Callable[[Setup], tuple[Captured, Data]]

_WORTHWHILE_GAIN = 1.03
_LOW_UTILISATION = 0.4
_LARGE_SHARE = 0.25
_LOWER_PROPORTIONS = (0.3, 0.15, 0.05)
_IO_TILES = 32
_NAMED_LAYERS = 3
_NAMED_INPUTS = 3


@dataclass(frozen=True)
class _Change:
    title: str
    code: str
    apply: Callable[[Setup], Setup]
    reason: str = ""
    layers: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Trial:
    changes: tuple[_Change, ...]
    setup: Setup
    data: Data


def advise(setup: Setup, replan: Replan, data: Data) -> list[Data]:
    """The best first."""
    start, attempt = _Trial((), setup, data), partial(_attempt, replan)
    trials = _faster(start, attempt) if data["fits"] else _smaller(start, attempt)
    trials.sort(key=lambda trial: (not trial.data["fits"], -trial.data["samples_per_second"]))
    return [*(_entry(data, trial) for trial in trials), *_observations(setup.config.settings.target, data)]


def _attempt(replan: Replan, start: _Trial, change: _Change) -> _Trial | None:
    try:
        setup = change.apply(start.setup)
        captured, data = replan(setup)
    except Exception:  # the model's own code may object, in any way, to another type or batch
        return None
    return _Trial((*start.changes, change), replace(setup, captured=captured), data)


_Attempt: TypeAlias = Callable[[_Trial, _Change], _Trial | None]


def _faster(start: _Trial, attempt: _Attempt) -> list[_Trial]:
    enough = _WORTHWHILE_GAIN * start.data["samples_per_second"]
    trials = (attempt(start, change) for change in _ways_to_speed(start.setup, start.data))
    return [t for t in trials if t and t.data["fits"] and t.data["samples_per_second"] > enough]


def _ways_to_speed(setup: Setup, data: Data) -> Iterator[_Change]:
    planned, settings = _contractions(data["ops"]), setup.config.settings
    if not planned:
        return
    yield from _to_half(setup, data)
    yield from _overlap(setup, data)
    if mixed := [
        op for op in planned if (op["plan"]["dtype"], op["plan"]["partials"]) == ("float16", "float32")
    ]:
        yield _Change(
            "Accumulate in float16",
            "options.Precision.setPartialsType(torch.half)",
            lambda own: own.with_settings(partials=HALF),
            "Half partial sums are smaller and faster than float ones, but less accurate.",
            _dearest(mixed),
        )
    looped = [op for op in planned if op["plan"]["serial"]["trips"] > 1]
    if looped and settings.memory_proportion < 0.9:
        reason = f"{len(looped)} of {len(planned)} contractions run as loops, to keep within the proportion."
        yield _proportion(
            data, min(0.9, round(settings.memory_proportion + 0.3, 2)), "Raise", reason, _dearest(looped)
        )
    if sum(op["kind"] == "conv" for op in data["ops"]) > 1 and not settings.groups_convolutions:
        yield _Change(
            "Run independent convolutions side by side",
            "options.enableAutoMultiConv(True)",
            lambda own: own.with_settings(groups_convolutions=True),
            "Small convolutions cannot fill the chip, and each pays for its own barriers.",
        )
    if (use := _utilisation(data)) < _LOW_UTILISATION:
        samples = setup.arguments.samples
        batch = 4 * samples
        names = [name for name, x in setup.arguments.tensors.items() if x.shape[:1] == (samples,)]
        repeated = _assignments(names, "torch.cat([{}] * 4)")
        yield _Change(
            f"Use a batch of {batch}",
            f"{repeated}  # a batch of {batch}" if repeated else f"# give the inputs a first axis of {batch}",
            lambda own: own.with_batch(batch),
            f"Convolutions and matrix products reach {use:.0%} of the peak rate. A larger batch shares "
            "out their fixed costs, but each call takes longer.",
            _dearest(planned),
        )


def _utilisation(data: Data) -> float:
    """Of the products. A parallel group counts whole, since its members share their cycles."""
    parts = [part for part in shares(data["ops"], opens_groups=False) if part.macs]
    at_full_rate = sum(part.macs / peak for part in parts if (peak := part.op["peak_macs_per_cycle"]))
    return float(at_full_rate / max(1, sum(part.cycles for part in parts)))


def _smaller(start: _Trial, attempt: _Attempt) -> list[_Trial]:
    """Each remedy alone. If none is enough, one on top of the other; then more chips, or larger ones."""
    remedies = (_to_half, _lower_proportions, _more_iterations)
    alone = [_until_it_fits(start, remedy(start.setup, start.data), attempt) for remedy in remedies]
    if fitting := [trial for trial in alone if trial.data["fits"]]:
        return fitting
    first = min(range(len(alone)), key=lambda number: _fullest(alone[number]))
    best = alone[first]
    for remedy in remedies[:first] + remedies[first + 1 :]:
        best = best if best.data["fits"] else _until_it_fits(best, remedy(best.setup, best.data), attempt)
    if best.data["fits"]:
        return [best]
    split = _until_it_fits(start, _more_chips(start.setup, start.data), attempt)
    if split.data["fits"]:
        return [split]
    larger = _until_it_fits(start, _larger_tiles(start.data), attempt)
    return [trial for trial in (larger, best) if trial.changes]


def _until_it_fits(start: _Trial, changes: Iterable[_Change], attempt: _Attempt) -> _Trial:
    """The mildest of some ever stronger changes that is enough, or else the one that helps most."""
    best = start
    for change in changes:
        if (trial := attempt(start, change)) and (
            trial.data["fits"] or _fullest(trial) < 0.97 * _fullest(best)
        ):
            best = trial
        if best.data["fits"]:
            break
    return best


def _fullest(trial: _Trial) -> float:
    memory = trial.data["memory"]
    return float(memory["fullest_tile"]["bytes"] / memory["tile_bytes"])


def _to_half(setup: Setup, data: Data) -> Iterator[_Change]:
    if setup.dtype or not isinstance(setup.model, torch.nn.Module):
        return
    held = setup.model.parameters()
    if any(
        x.is_floating_point() and x.dtype != torch.half for x in (*held, *setup.arguments.tensors.values())
    ):
        names = [name for name, x in setup.arguments.tensors.items() if x.is_floating_point()]
        halved = _assignments(names, "{}.half()")
        inputs = f"; {halved}" if halved else "  # and each floating-point input" if names else ""
        yield _Change(
            "Use float16",
            f"model.half(){inputs}",
            lambda own: own.with_dtype(torch.half),
            "It halves the bytes, and speeds up the matrix unit. Check that the accuracy is enough.",
            _dearest(_contractions(data["ops"])) if data["fits"] else _largest(data, "weight", "activation"),
        )


def _assignments(names: list[str], change: str) -> str:
    """Empty for inputs that are many, or inside containers."""
    if len(names) > _NAMED_INPUTS or not all(name.isidentifier() for name in names):
        return ""
    return "; ".join(f"{name} = {change.format(name)}" for name in names)


def _lower_proportions(setup: Setup, data: Data) -> Iterator[_Change]:
    largest = max((op["temp_bytes"] for op in _all(data["ops"]) if "serial" in op["plan"]), default=0)
    reason = f"Temporaries take up to {largest:,} bytes of a tile. Loops need fewer."
    for share in _LOWER_PROPORTIONS:
        if share < setup.config.settings.memory_proportion and share * data["memory"]["tile_bytes"] < largest:
            yield _proportion(data, share, "Lower", reason, _largest(data, "temporary"))
            if _held(data, "weight", "state") > data["memory"]["tile_bytes"]:
                break  # nothing of this kind will do


def _proportion(data: Data, share: float, verb: str, reason: str, layers: tuple[str, ...]) -> _Change:
    code = proportion_code(share, chip_count(data))
    title = f"{verb} the memory proportion to {share}"
    return _Change(
        title,
        code,
        lambda own: own.with_settings(memory_proportion=share, later_proportions=()),
        reason,
        layers,
    )


def _more_iterations(setup: Setup, data: Data) -> Iterator[_Change]:
    samples, now, kinds = (
        setup.arguments.samples // setup.config.replicas,
        setup.config.iterations,
        ("input", "activation", "temporary"),
    )
    room = data["memory"]["tile_bytes"] - _held(data, "weight", "state")
    fewest = now * _held(data, "input", "activation") / room if room > 0 else math.inf
    counts = [n for n in range(now + 1, samples + 1) if samples % n == 0 and (n >= fewest or n == samples)]
    for count in dict.fromkeys([*counts[:2], *counts[3:4], *counts[-1:]]) if room > 0 else ():
        yield _Change(
            f"Run the batch of {samples} in parts of {samples // count}",
            f"options.deviceIterations({count})",
            partial(Setup.with_iterations, count=count),
            f"Inputs, activations and temporaries take {_held(data, *kinds):,} bytes of the fullest tile. "
            "The parts run apart, so the results change unless the first axis holds independent samples.",
            _largest(data, *kinds),
        )


def _more_chips(setup: Setup, data: Data) -> Iterator[_Change]:
    if setup.config.chips != "auto":
        yield _Change(
            "Split the model among more chips",
            'options.setChips("auto")',
            lambda own: replace(own, config=replace(own.config, chips="auto")),
            f"Weights take {_held(data, 'weight', 'state'):,} bytes of the fullest tile.",
            _largest(data, "weight", "state"),
        )


def _overlap(setup: Setup, data: Data) -> Iterator[_Change]:
    config, cycles = setup.config, data["cycles"]
    waits = cycles["host"] > (_WORTHWHILE_GAIN - 1) * cycles["total"]
    if (
        waits
        and config.iterations > 1
        and not config.settings.io_tiles
        and config.settings.target.tiles > _IO_TILES
    ):
        yield _Change(
            "Overlap the host's transfers with the work",
            f"options.enableOverlappedIO(True).TensorLocations.numIOTiles({_IO_TILES})",
            lambda own: replace(own, config=replace(own.config, overlaps_all=True)).with_settings(
                io_tiles=_IO_TILES
            ),
            f"The chip waits for the host for {cycles['host'] / cycles['total']:.0%} of a call.",
        )


def _larger_tiles(data: Data) -> Iterator[_Change]:
    reason = (
        f"No setting is enough. On the fullest tile, weights take {_held(data, 'weight', 'state'):,} bytes, "
        f"and inputs, activations and temporaries {_held(data, 'input', 'activation', 'temporary'):,}."
    )
    # Larger tiles let the planner take more for temporaries, so the present peak may not be enough.
    for factor in (1, 1.25, 2.5):
        size = round_up(int(factor * data["memory"]["fullest_tile"]["bytes"]), 2**14)

        def enlarged(setup: Setup, size: int = size) -> Setup:
            return setup.with_settings(target=setup.config.settings.target.replace(tile_bytes=size))

        yield _Change(
            f"Model a chip with {size // 2**10:,} KiB on each tile",
            f"options.setTarget(options.target.replace(tile_bytes={size}))",
            enlarged,
            reason,
            _largest(data, "weight", "state", "input", "activation", "temporary"),
        )


def _entry(before: Data, trial: _Trial) -> Data:
    after, memory = trial.data, trial.data["memory"]
    speed = f"{rate(after['samples_per_second'])} samples/s"
    gain = after["samples_per_second"] / before["samples_per_second"] if before["samples_per_second"] else 1
    on_chips = f" on {chip_count(after)} chips" if chip_count(after) != chip_count(before) else ""
    outcome = (
        f"It then runs {speed}, {gain:.2f} times as many"
        if before["fits"]
        else f"It then fits{on_chips}, and runs {speed}"
        if after["fits"]
        else "That helps, but it still does not fit"
    )
    titles = [
        change.title if not n else change.title[0].lower() + change.title[1:]
        for n, change in enumerate(trial.changes)
    ]
    return {
        "title": ", and ".join(titles),
        "text": " ".join(
            [
                *(change.reason for change in trial.changes),
                f"{outcome}, with the fullest tile at {_fullest(trial):.0%}.",
            ]
        ),
        "code": [change.code for change in trial.changes],
        "layers": list(dict.fromkeys(layer for change in trial.changes for layer in change.layers)),
        "result": {
            "fits": after["fits"],
            "cycles": after["cycles"]["total"],
            "samples_per_second": after["samples_per_second"],
            "fullest_tile_bytes": memory["fullest_tile"]["bytes"],
        },
    }


def _observations(target: Target, data: Data) -> Iterator[Data]:
    """Waste that no setting mends. These promise nothing."""

    def observed(title: str, text: str, layers: Iterable[str]) -> Data:
        return {"title": title, "text": text, "code": [], "layers": list(layers), "result": None}

    cycles, transfers = data["cycles"], sorted(data["host_transfers"], key=lambda copy: -copy["bytes"])
    if data["fits"] and transfers and cycles["host"] > _LARGE_SHARE * cycles["total"]:
        streaming = data["iterations"] * sum(host_stream_cycles(target, copy["bytes"]) for copy in transfers)
        remedy = (
            f"The largest is {transfers[0]['name']}, with {transfers[0]['bytes']:,} bytes. Return only what "
            "you need, and send narrow types, such as uint8 images."
            if 2 * streaming > cycles["host"]
            else f"Even the smallest takes {target.host_latency_microseconds:g} microseconds, so fewer bytes "
            "would help little. Do more work for each transfer, as with a larger batch."
        )
        yield observed(
            "The chip waits for the host",
            f"Transfers take {cycles['host'] / cycles['total']:.0%} of a call. {remedy}",
            (),
        )
    others = [op for op in data["ops"] if not op["macs"]]
    on_chip, theirs = (sum(op["cycles"] for op in ops) for ops in (data["ops"], others))
    if data["fits"] and len(others) < len(data["ops"]) and theirs > _LARGE_SHARE * on_chip:
        yield observed(
            "Much of the time is outside the matrix unit",
            f"{theirs / on_chip:.0%} of the chip's cycles go to {counted(len(others), 'op')} "
            "without products.",
            _dearest(others),
        )


def _all(ops: list[Data]) -> Iterator[Data]:
    for op in ops:
        yield op
        yield from _all(op.get("members", []))


def _contractions(ops: list[Data]) -> list[Data]:
    return [op for op in _all(ops) if op["kind"] in ("conv", "matmul")]


def _dearest(ops: list[Data]) -> tuple[str, ...]:
    return tuple(op["name"] for op in sorted(ops, key=lambda op: -op["cycles"])[:_NAMED_LAYERS])


def _held(data: Data, *categories: str) -> int:
    return sum(data["memory"]["fullest_tile"]["by_category"].get(category, 0) for category in categories)


def _largest(data: Data, *categories: str) -> tuple[str, ...]:
    buffers = (data["memory"]["buffers"][number] for number in data["memory"]["fullest_tile"]["buffers"])
    largest = [buffer for buffer in buffers if buffer["category"] in categories][:_NAMED_LAYERS]
    return tuple(own["name"] for own in largest if 10 * own["bytes_per_tile"] >= largest[0]["bytes_per_tile"])
