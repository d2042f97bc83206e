"""Reads the plans that users force: dicts, in the form that a profile has them."""

import difflib
import numbers
from collections.abc import Mapping
from typing import Any

from ...compiler.forced import ForcedPlan
from ...tiles.limits import MOST_ELEMENTS
from ...tiles.numbers import Shape
from .source import source_line

_WORDS = ("method", "dtype", "partials")
_CHOICES = ("split", "serial", "unrolled_axes", *_WORDS)
_CONSEQUENCES = ("block", "predicted", "temp_limit_bytes", "kernel")  # an edited plan may leave them stale


def forced_plan(op: str, plan: Mapping[str, Any]) -> ForcedPlan:
    """Checks its form. Whether it suits the op shows only when that is planned."""
    source = source_line()
    error = ForcedPlan(op, source).error

    def number(name: str, value: Any, least: int = 1) -> int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise error(f"{name} takes whole numbers, not {value!r}")
        if not least <= int(value) <= MOST_ELEMENTS:
            raise error(f"{name} takes numbers from {least} to {MOST_ELEMENTS:,}, not {value}")
        return int(value)

    def listed(name: str, value: Any, least: int = 1) -> Shape:
        return tuple(number(name, n, least) for n in (value if isinstance(value, list | tuple) else [value]))

    def by_axis(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {
                axis: listed(f"the {name} of {axis}", own) for axis, own in sorted(value.items(), key=str)
            }
        return listed(name, value)

    def word(_: str, value: Any) -> str:
        text = str(value).strip().lower().removeprefix("torch.")
        return {"half": "float16", "float": "float32"}.get(text, text)

    def loop(name: str, value: Any) -> tuple[str | None, int]:
        if not isinstance(value, Mapping) or "trips" not in value or value.keys() - {"axis", "trips"}:
            raise error(f'{name} is a loop, as in {{"axis": "outputs", "trips": 4}}, not {value!r}')
        return value.get("axis") and str(value["axis"]), number("trips", value["trips"])

    for key in (key for key in plan if key not in (*_CHOICES, *_CONSEQUENCES)):
        close = "".join(
            f" (did you mean {own!r}?)" for own in difflib.get_close_matches(str(key), _CHOICES, 1)
        )
        raise error(f"a plan has no key {key!r}{close}. It may have {', '.join(_CHOICES)}")
    readers: dict[str, Any] = {"split": by_axis, "block": by_axis, "serial": loop}
    readers["unrolled_axes"] = lambda name, value: tuple(sorted(listed(name, value, least=0)))
    readers |= dict.fromkeys(_WORDS, word)
    given = {key: read(key, plan[key]) for key, read in readers.items() if plan.get(key) is not None}
    if not given.keys() & _CHOICES:
        raise error(
            'it chooses nothing. Give one of executor.plans(op), or one such as {"split": {"batch": 4}}'
        )
    return ForcedPlan(op, source, **given)
