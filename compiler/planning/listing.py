"""Lists the plans that an op could have, in the form in which a profile has the chosen one."""

import difflib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from ...tiles.errors import Error
from ...tiles.numbers import Ints, Shape, pareto_front
from ...tiles.program.program import Program
from ...tiles.program.steps import with_members
from ...tiles.target import Target
from ..forced import flattened
from .candidates import SERIAL_AXES, TRIPS, Candidates, parallel_candidates
from .grids import GridSearch
from .plans import ContractionPlan, KernelPlan, MultiConvPlan, Plans
from .problem import Candidate, Choice
from .splits import parts_of

Listed: TypeAlias = dict[str, Any]

PLANNED_KINDS = ("conv", "matmul", "pool", "scan", "sort", "vertex")
_NAMES_SHOWN = 5


def ops_with_plans(program: Program) -> list[str]:
    return [op.name for op in with_members(program.ops) if op.kind in PLANNED_KINDS]


def require_plans(program: Program, name: str, subject: str) -> None:
    """`subject` starts the message."""
    known = ops_with_plans(program)
    if name in known:
        return
    if op := next((op for op in with_members(program.ops) if op.name == name), None):
        members = [member.name for member in op.members if member.name in known]
        others = (
            f"Its members do: {', '.join(members)}" if members else f"These do: {', '.join(PLANNED_KINDS)}"
        )
        raise Error(
            f"{subject} {name}, but an op of the kind {op.kind} has no plans to choose from. {others}."
        )
    close = [own for own in known if own.startswith(f"{name}/")] or difflib.get_close_matches(name, known, 3)
    shown = ", ".join(known[:_NAMES_SHOWN]) + f" and {len(known) - _NAMES_SHOWN} more" * (
        len(known) > _NAMES_SHOWN
    )
    hint = (
        f"Did you mean {' or '.join(close[:3])}?" if close else f"The ops with plans are: {shown or 'none'}."
    )
    raise Error(f"{subject} {name!r}, but the program has no such op. {hint}")


def listed_plans(plans: Plans, name: str, target: Target) -> tuple[list[Listed], Listed]:
    """The cheapest first, and which of them the op has. `target` has only the tiles that compute."""
    (op,) = (op for op in plans.all_ops() if op.site.name == name)
    if isinstance(op, ContractionPlan):
        groups = (own for own in plans.all_ops() if isinstance(own, MultiConvPlan) and op in own.members)
        other_members = sum(len(group.members) - 1 for group in groups if group.back_off is not None)
        # Methods of one name may give the same blocks. Forcing takes the fastest, so only that is listed.
        others = _fastest_by(_key, _candidates(target, op.chosen, other_members))
        others.pop(_key(op.chosen.choice), None)
        found = [op.chosen, *others.values()]
        listed = [own.summary() | {"temp_limit_bytes": op.temp_limit_bytes} for own in found]
    else:
        assert isinstance(op, KernelPlan)
        assert op.search
        listed = [op.summary() | own for own in _splits(op.search, op.search.block(op.site.forced))]
    return sorted(listed, key=lambda plan: plan["predicted"]["cycles"]), listed[0]


def _key(choice: Choice) -> object:
    return (
        choice.method.name,
        choice.unrolled_axes,
        choice.parts,
        choice.block,
        choice.serial_axis,
        choice.trips,
    )


def _candidates(target: Target, chosen: Candidate, other_members: int) -> list[Candidate]:
    """Every split that the planner prices, and those with a loop that no other beats.

    A member of a parallel group has far more, so only the fastest of each kind on so many tiles.
    """
    assert chosen.problem.before_unrolling
    splits, front = list[Candidate](), list[Candidate]()
    tiles = target.tiles - other_members
    for family in parallel_candidates(target, chosen.problem.before_unrolling, tiles, bool(other_members)):
        by_speed = np.argsort(family.cost.cycles, kind="stable")
        if other_members:
            by_speed = by_speed[np.unique(family.choice.tiles[by_speed], return_index=True)[1]]
        splits += family.each(by_speed)
        for own in (family, *_loops(family, by_speed)):
            front += own.each(pareto_front(own.cost.cycles, own.cost.temp_bytes))
    if other_members:
        kinds = _fastest_by(lambda choice: (choice.method.name, choice.unrolled_axes, choice.tiles), splits)
        splits = list(kinds.values())
    costs = np.array([(own.cost.cycles, own.cost.temp_bytes) for own in front])
    return [*splits, *(front[index] for index in pareto_front(*costs.T))]


def _fastest_by(key: Callable[[Choice], object], candidates: list[Candidate]) -> dict[object, Candidate]:
    return {key(own.choice): own for own in sorted(candidates, key=lambda own: -own.cost.cycles)}


def _loops(family: Candidates, splits: Ints) -> Iterator[Candidates]:
    """As in the planner, only of the splits that use most of the tiles."""
    used = family.choice.tiles
    for axis in SERIAL_AXES:
        hopeful = splits[(family.can_shrink(axis) & (2 * used > used.max()))[splits]]
        for trips in TRIPS:
            if hopeful.size:
                yield (looped := family.looped(hopeful, axis, trips))
                hopeful = hopeful[looped.can_shrink(axis)]


def _splits(search: GridSearch, chosen: Shape) -> Iterator[Listed]:
    """The chosen one first."""
    blocks = np.array([*dict.fromkeys([chosen, *map(tuple, search.blocks().T.tolist())])]).T
    costs = search.costs(blocks)
    for number, parts in enumerate(parts_of(flattened(search.sizes), blocks).T.tolist()):
        yield {"split": parts, "predicted": {key: int(own[number]) for key, own in costs.items()}}
