"""Profile: where the cycles and the bytes of one call went."""

import copy
from collections.abc import Callable
from typing import Any, TypeAlias

from .summary import summary

SCHEMA = 1

# From a profile's data to its advice. It plans the model again, which only the runtime can do.
Adviser: TypeAlias = Callable[[dict[str, Any]], list[dict[str, Any]]]


class Profile:
    """Print it for a summary. `to_dict` has every figure."""

    def __init__(self, data: dict[str, Any], adviser: Adviser | None = None) -> None:
        self._data, self._adviser = data, adviser

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile, (self._data,)  # the adviser holds the model

    @property
    def fits(self) -> bool:
        """Whether every tile's peak is within its memory."""
        return bool(self._data["fits"])

    def advice(self) -> list[dict[str, Any]]:
        """What to change, and what that gives. The first call plans the model again, several times."""
        if self._adviser is not None:
            self._data["advice"], self._adviser = self._adviser(self._data), None
        return copy.deepcopy(self._data["advice"] or [])

    def to_dict(self) -> dict[str, Any]:
        """Plain data, ready for JSON."""
        return copy.deepcopy(self._data)

    def __str__(self) -> str:
        return summary(self._data)

    def __repr__(self) -> str:
        data = self._data
        verdict = "fits" if self.fits else "does not fit"
        return f"<Profile on {data['target']['name']}: {verdict}, {data['cycles']['total']:,} cycles>"
