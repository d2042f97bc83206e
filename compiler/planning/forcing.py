"""Narrows the candidates of a contraction to those that agree with a forced plan."""

from collections.abc import Mapping
from math import prod

import numpy as np

from ...tiles.target import Target
from ..forced import BrokenConstraintError, ForcedPlan
from .candidates import (
    SERIAL_AXES,
    TRIPS,
    Candidates,
    best_of,
    best_with_any_loop,
    grains,
    methods_for,
    parallel_candidates,
    priced,
    unrollings,
)
from .problem import AXIS_NAMES, Candidate, Problem, by_axis


def forced_candidate(target: Target, problem: Problem, limit: int, forced: ForcedPlan) -> Candidate:
    """With the chip to itself."""
    parallel = agreeing(target, problem, forced, sparing=False)
    if forced.serial is None:
        return best_with_any_loop(parallel, limit)
    return best_of(with_trips(parallel, forced.serial[1], forced), limit)


def agreeing(target: Target, problem: Problem, forced: ForcedPlan, sparing: bool) -> list[Candidates]:
    """Without their loops."""
    for name, asked, own in (
        ("dtype", forced.dtype, problem.dtype),
        ("partials", forced.partials, problem.partials),
    ):
        if asked not in (None, own.name):
            raise forced.error(f"it is for {name} of {asked}, and the model and its options give {own.name}")
    forms = {axes: problem.unrolled(axes) for axes in _unrollings(problem, forced)}
    allowed = [(axes, method) for axes, form in forms.items() for method in methods_for(target, form)]
    names = dict.fromkeys(method.name for _, method in allowed)
    if not (allowed := [(axes, method) for axes, method in allowed if forced.method in (None, method.name)]):
        raise forced.error(f"the methods for this op are {', '.join(names)}, and not {forced.method!r}")
    if forced.split is None:
        families = parallel_candidates(target, problem, target.tiles, sparing)
        return [own for own in families if (own.choice.unrolled_axes, own.choice.method) in allowed]

    found, errors = list[Candidates](), dict[int, BrokenConstraintError]()
    for axes, method in allowed:
        form, steps = forms[axes], grains(forms[axes], method)
        try:
            block = np.array(forced.block_of(by_axis(form.sizes), steps, target.tiles))[:, None]
            found.append(priced(target, form, axes, method, block, 0 if sparing else target.tiles))
        except BrokenConstraintError as error:
            errors.setdefault(prod(steps), error)
    if not found:
        raise errors[min(errors)]  # of the method that asks least
    as_listed = (
        own for own in found if forced.has_block(by_axis(_with_loop(own, forced).pick(0).choice.block))
    )
    return list(as_listed) or found


def _unrollings(problem: Problem, forced: ForcedPlan) -> list[tuple[int, ...]]:
    possible, rank = list(unrollings(problem)), len(problem.window.size)
    if forced.unrolled_axes not in (None, *possible):
        raise forced.error(f"unrolled_axes can be {' or '.join(str(list(own)) for own in possible)}")
    possible = [own for own in possible if forced.unrolled_axes in (None, own)]
    positions = forced.split.get("positions") if isinstance(forced.split, Mapping) else None
    if positions is None:
        return possible
    if kept := [own for own in possible if rank - len(own) == len(positions)]:
        return kept
    raise forced.error(
        f"the split of positions needs {' or '.join(str(rank - len(own)) for own in possible)} numbers. An "
        "axis that is unrolled, or along which the kernel has size 1, is part of the batch"
    )


def _with_loop(family: Candidates, forced: ForcedPlan) -> Candidates:
    return with_trips([family], forced.serial[1], forced)[0] if forced.serial else family


def with_trips(families: list[Candidates], trips: int, forced: ForcedPlan | None) -> list[Candidates]:
    """In a loop of exactly so many trips, along the forced axis or else along any."""
    name = forced.serial[0] if forced and forced.serial else None
    axes = [axis for axis in SERIAL_AXES if name in (None, AXIS_NAMES[axis])]
    if forced and not axes:
        raise forced.error(
            f"a loop can run along {', '.join(str(AXIS_NAMES[n]) for n in SERIAL_AXES)}, not {name!r}"
        )
    if forced and trips > (most := max(TRIPS[-1], *(own.problem.sizes[n] for own in families for n in axes))):
        raise forced.error(f"its loop can have at most {most:,} trips")
    if trips == 1:
        return families
    # One that is too small to cut still needs some loop, and idles through its later trips.
    return [
        family.looped(chosen, axis, trips, exactly=True)
        for family in families
        for axis in axes
        if (chosen := family.can_shrink(axis) | (axis == axes[0])).any()
    ]
