"""Profile: where the cycles and the bytes of one call went."""

import copy
from typing import Any

from .summary import summary

SCHEMA = 1


class Profile:
    """Print it for a summary. `to_dict` has every figure."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._data = data

    @property
    def fits(self) -> bool:
        """Whether every tile's peak is within its memory."""
        return bool(self._data["fits"])

    def to_dict(self) -> dict[str, Any]:
        """Plain data, ready for JSON."""
        return copy.deepcopy(self._data)

    def __str__(self) -> str:
        return summary(self._data)

    def __repr__(self) -> str:
        data = self._data
        verdict = "fits" if self.fits else "does not fit"
        return f"<Profile on {data['target']['name']}: {verdict}, {data['cycles']['total']:,} cycles>"
