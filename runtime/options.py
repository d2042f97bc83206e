"""Options: the chip to compile for, and how."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Mapping

from ..compiler.settings import Settings
from ..tiles.errors import Error
from ..tiles.target import Target


class Options:
    """Setters return the options, so that calls chain."""

    def __init__(self) -> None:
        self._target = Target.load()
        self._memory_proportions: dict[int, float] = {}

    @property
    def target(self) -> Target:
        return self._target

    def setTarget(self, target: Target | str | os.PathLike[str]) -> Options:
        """A `Target`, a preset's name (mk1, mk2, bow, c600), or the path of a TOML file."""
        self._target = target if isinstance(target, Target) else Target.load(target)
        return self

    def setAvailableMemoryProportion(self, available_memory_proportion: Mapping[str, float]) -> Options:
        """The share of a tile that one convolution or matmul may use for temporaries, as `{"IPU0": 0.6}`."""
        example = 'as in setAvailableMemoryProportion({"IPU0": 0.3})'
        if not isinstance(available_memory_proportion, Mapping):
            raise Error(f"Give a memory proportion for each chip, {example}.")
        proportions: dict[int, float] = {}
        for key, share in available_memory_proportion.items():
            if not (chip := re.fullmatch(r"IPU(\d+)", str(key))):
                raise Error(f"Invalid key {key!r}: name a chip, {example}.")
            if not isinstance(share, numbers.Real) or not 0 <= float(share) <= 1:
                raise Error(f"The memory proportion of {key} must be a number from 0 to 1, not {share!r}.")
            proportions[int(chip[1])] = float(share)
        self._memory_proportions = proportions
        return self

    def _settings(self) -> Settings:
        return Settings(self._target, self._memory_proportions.get(0, Settings.memory_proportion))

    def __repr__(self) -> str:
        return (
            f"Options(target={self._target.name!r}, memory_proportion={self._settings().memory_proportion})"
        )


def settings_of(options: Options | None) -> Settings:
    if options is not None and not isinstance(options, Options):
        raise Error(f"Expected tilesim.Options as the options, not {type(options).__name__}.")
    return (options or Options())._settings()
