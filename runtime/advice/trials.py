"""Tries changes, alone and together, and words what came of the best."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from ...compiler.frontend import CapturedModel, is_from_forward
from ...compiler.request import CompileRequest
from ...reports.text import Data, rate
from ...tiles.errors import Error, InvalidProgramError
from .changes import (
    WORTHWHILE_GAIN,
    Change,
    larger_tiles,
    lower_proportions,
    more_iterations,
    to_half,
    ways_to_speed,
)
from .multiconv import parallel_scopes, serial_change, slower_than, with_loss
from .observations import observations
from .systems import more_chips, state_elsewhere, streaming, ways_to_wait_less
from .training import half_state, more_accumulation, recomputation, ways_to_train_faster

Replan: TypeAlias = Callable[[CompileRequest], tuple[CapturedModel, Data]]


@dataclass(frozen=True)
class _Trial:
    changes: tuple[Change, ...]
    request: CompileRequest
    data: Data


def advise(request: CompileRequest, replan: Replan, data: Data) -> list[Data]:
    """The best first."""
    start, attempt = _Trial((), request, data), partial(_attempt, replan)
    trials = _faster(start, attempt) if data["fits"] else _smaller(start, attempt)
    trials += _serial(start, attempt)
    trials.sort(key=lambda trial: (not trial.data["fits"], -trial.data["samples_per_second"]))
    return [*(_entry(data, trial) for trial in trials), *observations(request.settings.target, data)]


def _attempt(replan: Replan, start: _Trial, change: Change) -> _Trial | None:
    try:
        request = change.apply(start.request)
        captured, data = replan(request)
    except InvalidProgramError:
        raise
    except Exception as error:
        # The model's own code may object, in any way, to another type or batch. Any other fault is ours.
        if isinstance(error, Error) or is_from_forward(error):
            return None
        raise
    return _Trial((*start.changes, change), replace(request, captured=captured), data)


_Attempt: TypeAlias = Callable[[_Trial, Change], _Trial | None]


def _faster(start: _Trial, attempt: _Attempt) -> list[_Trial]:
    enough = WORTHWHILE_GAIN * start.data["samples_per_second"]
    ways = (ways_to_speed, ways_to_train_faster, ways_to_wait_less)
    trials = (attempt(start, change) for way in ways for change in way(start.request, start.data))
    return [t for t in trials if t and t.data["fits"] and t.data["samples_per_second"] > enough]


def _serial(start: _Trial, attempt: _Attempt) -> Iterator[_Trial]:
    """The user chose a parallel plan for speed, so any loss is worth telling, however small."""
    for scopes in parallel_scopes(start.request, start.data):
        if not (whole := attempt(start, serial_change(scopes, scopes, start.data))):
            continue
        # One line may serve several layers, of which only some lose.
        losers = slower_than(scopes, start.data, whole.data)
        part = (
            attempt(start, serial_change(losers, scopes, start.data))
            if 0 < len(losers) < len(scopes)
            else None
        )
        fitting = [trial for trial in (whole, part) if trial and trial.data["fits"]]
        best = min([start, *fitting], key=lambda trial: trial.data["cycles"]["total"])
        if best is not start:
            yield replace(best, changes=(with_loss(best.changes[0], start.data, best.data),))


def _smaller(start: _Trial, attempt: _Attempt) -> list[_Trial]:
    """Each remedy alone. If none is enough, all together; then more chips or streaming; then larger tiles."""
    # More device iterations would change the batch of a training step.
    own = (
        [recomputation, more_accumulation, half_state, state_elsewhere]
        if start.request.settings.training
        else [more_iterations]
    )
    remedies = [to_half, lower_proportions, *own]
    alone = [_until_it_fits(start, remedy(start.request, start.data), attempt) for remedy in remedies]
    if fitting := [trial for trial in alone if trial.data["fits"]]:
        return fitting
    first = min(range(len(alone)), key=lambda number: _fullest(alone[number]))
    best = alone[first]
    for remedy in remedies[:first] + remedies[first + 1 :]:
        best = best if best.data["fits"] else _until_it_fits(best, remedy(best.request, best.data), attempt)
    if best.data["fits"]:
        return [best]
    wider = [
        _until_it_fits(start, way(start.request, start.data), attempt) for way in (more_chips, streaming)
    ]
    if fitting := [trial for trial in wider if trial.data["fits"]]:
        return fitting
    larger = _until_it_fits(start, larger_tiles(start.data), attempt)
    return [trial for trial in (larger, best) if trial.changes]


def _until_it_fits(start: _Trial, changes: Iterable[Change], attempt: _Attempt) -> _Trial:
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


def _entry(before: Data, trial: _Trial) -> Data:
    after, memory = trial.data, trial.data["memory"]
    speed = f"{rate(after['samples_per_second'])} samples/s"
    gain = after["samples_per_second"] / before["samples_per_second"] if before["samples_per_second"] else 1
    chips = [len(own["cycles"]["chips"]) for own in (before, after)]
    on_chips = f" on {chips[1]} chips" if chips[0] != chips[1] else ""
    outcome = (
        f"It then runs {speed}{on_chips}, {gain:.2f} times as many"
        if before["fits"]
        else f"It then fits{on_chips}, and runs {speed}"
        if after["fits"]
        else "That helps, but it still does not fit"
    )
    close = ", which is close to the limit" if after["close_to_limit"] else ""
    titles = [
        change.title if not n else change.title[0].lower() + change.title[1:]
        for n, change in enumerate(trial.changes)
    ]
    return {
        "title": ", and ".join(titles),
        "text": " ".join(
            [
                *(change.reason for change in trial.changes),
                f"{outcome}, with the fullest tile at {_fullest(trial):.0%}{close}.",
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
