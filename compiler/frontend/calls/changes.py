"""Notes what `forward` does to the objects among its arguments, and does the same to the caller's.

The result of a call that changes some is a dict: the model's own result, and each one's new members by place.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from ....tiles.errors import Error
from ..frames import current_line
from .arguments import Arguments
from .objects import KeyPath, Members, members, set_members, walk
from .structure import TreeSpec, flatten

_RESULT = "output"


def observed_call(
    model: Callable[..., Any],
    arguments: Arguments,
    tensors: Iterable[torch.Tensor],
    is_models_own: Callable[[Any], bool] = lambda value: False,
) -> tuple[TreeSpec, dict[str, torch.Tensor]]:
    """Call the model with other tensors, and flatten its result and its changes, which are then undone."""
    values = arguments.spec.fill(iter(tensors))
    objects: dict[int, tuple[KeyPath, Any, Members]] = {}
    held: dict[int, KeyPath] = {}
    for place, value, inside in walk(values):
        if inside is None:
            held |= {id(value): place} if isinstance(value, torch.Tensor) else {}
        elif not isinstance(value, tuple | frozenset):
            objects.setdefault(id(value), (place, value, inside))
    try:
        args, kwargs = arguments.as_call(values)
        result = model(*args, **kwargs)
        # A tensor that merely stays or moves among the arguments need not come back from the tiles.
        changes: dict[str | KeyPath, Members] = {
            place: {key: held.get(id(item), item) for key, item in now.items()}
            for place, value, before in objects.values()
            if _differ(before, now := members(value) or {})
        }
        places = {identity: place for identity, (place, _, _) in objects.items()}
        whole, name = ({_RESULT: result, **changes}, "") if changes else (result, _RESULT)
        return flatten(whole, name, places, is_models_own)
    finally:
        # Objects without tensors are the caller's own, and no copies.
        for _, value, before in objects.values():
            if _differ(before, members(value) or {}):
                set_members(value, before)


def _differ(before: Members, after: Members) -> bool:
    return [*before] != [*after] or any(item is not after[key] for key, item in before.items())


def changed_places(result: TreeSpec) -> list[KeyPath]:
    return [key for key in result.keys if isinstance(key, KeyPath)]


def require_independent(result: TreeSpec) -> None:
    """A file keeps no classes, so its program cannot reach the objects of a later caller."""
    if changed := changed_places(result):
        does = f"changes its argument {changed[0]}"
    elif result.holds(KeyPath):
        does = "returns an object that is among its arguments"
    else:
        return
    raise Error(
        f"{current_line()} saves a model that {does}, which a saved program cannot do. "
        "Wrap the model in a function that takes and returns the tensors."
    )


class Delivery:
    """Hands one call's result and changes to the caller. Make it before the run, since it may refuse."""

    def __init__(self, result: TreeSpec, values: Mapping[str, Any], iterations: int = 1) -> None:
        self._result, self._changed = result, changed_places(result)
        self._values = (
            {place: x for place, x, _ in walk(values)} if self._changed or result.holds(KeyPath) else {}
        )
        if self._changed and iterations > 1:
            raise Error(
                f"The model called at {current_line()} changes its argument {self._changed[0]}, which "
                "device iterations cannot pass on to one another. Change its tensors in place, or use "
                "one iteration."
            )
        places = defaultdict(list)
        for place, value in self._values.items():
            places[id(value)].append(place)
        # The trace saw a copy in each place, so a change to one did not show through the other.
        for place in self._changed:
            for prefix in (KeyPath(place.keys[:length]) for length in range(1, len(place.keys) + 1)):
                if others := [other for other in places[id(self._at(prefix))] if other != prefix]:
                    raise Error(
                        f"The model called at {current_line()} changes {place}, and {others[0]} is the "
                        f"same object as {prefix}. Pass it once, or pass a copy."
                    )

    def _at(self, place: KeyPath) -> Any:
        if place not in self._values:
            raise Error(
                f"The model called at {current_line()} changes or returns {place}, which its arguments "
                "do not have in a place of its own. Pass each object once."
            )
        return self._values[place]

    def finish(self, tensors: Iterable[torch.Tensor]) -> Any:
        whole = self._result.fill(iter(tensors), self._at)
        for place in self._changed:
            set_members(self._at(place), whole[place])
        return whole[_RESULT] if self._changed else whole
