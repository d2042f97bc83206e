"""Profile: where the cycles and the bytes of one call went."""

import copy
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

from ..tiles.errors import Error
from .summary import summary
from .text import chip_changes, verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCHEMA = 1

# From a profile's data to its advice. It plans the model again, which only the runtime can do.
Adviser: TypeAlias = Callable[[dict[str, Any]], list[dict[str, Any]]]
# From the data of a model that does not fit to what might help. That depends on the options.
Remedies: TypeAlias = Callable[[dict[str, Any]], list[str]]


class Profile:
    """Print it for a summary, or `save` it as a report. `to_dict` has every figure."""

    # The methods import what they draw and read with, since most profiles are only printed.

    def __init__(self, data: dict[str, Any], adviser: Adviser | None = None) -> None:
        self._data, self._adviser = data, adviser

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile, (self._data,)  # the adviser holds the model

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """From a profile.json, or the folder of a report."""
        from .reading import read_profile

        return cls(read_profile(Path(path), SCHEMA))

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
        return cast(dict[str, Any], pickle.loads(pickle.dumps(self._data)))  # far faster than deepcopy

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Writes report.html, whose path it gives, with the plots, trace.json, ops.csv and profile.json."""
        from .folder import write_report

        self.advice()
        return write_report(self._data, Path(directory))

    def plot(self, name: str) -> "Figure":
        """One of the report's: memory, liveness, cycles, timeline, tiles, roofline, chips or pipeline."""
        from .plots import PLOTS

        if name not in PLOTS:
            raise Error(f"There is no plot {name!r}. They are: {', '.join(PLOTS)}.")
        return PLOTS[name](self._data)

    def _repr_html_(self) -> str:
        from .page import notebook_frame

        return notebook_frame(self._data)

    def __str__(self) -> str:
        return summary(self._data)

    def __repr__(self) -> str:
        data = self._data
        changes = (own := chip_changes(data["target"])) and f" (changed {own})"
        figures = f"{verdict(data)}, {data['cycles']['total']:,} cycles"
        return f"<Profile on {data['target']['name']}{changes}: {figures}>"
