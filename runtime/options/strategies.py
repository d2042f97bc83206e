"""Execution strategies: how blocks make up stages, and whether the stages work at once."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from ...compiler.partition.blocks import unknown_block_error
from ...compiler.settings import NamedStage, StageRules
from ...tiles.errors import SettingError
from .enums import AutoStage
from .source import source_line


def checked_name(name: Any) -> str:
    if not isinstance(name, str):
        raise SettingError(
            f"{source_line()}: Block IDs are supposed to be strings, not {name!r}. Give a chip as ipu_id=."
        )
    return name


def checked_chip(chip: Any) -> int:
    if isinstance(chip, bool) or not isinstance(chip, numbers.Integral) or int(chip) < 0:
        raise SettingError(f"{source_line()}: a chip's number is an int of 0 or more, not {chip!r}.")
    return int(chip)


class Stage:
    """Some blocks that run together, on one chip."""

    def __init__(self, *block_ids: str) -> None:
        self._blocks = [checked_name(name) for name in block_ids]
        self._chip: int | None = None

    @property
    def blocks(self) -> list[str]:
        return list(self._blocks)

    def ipu(self, ipu: int) -> Self:
        """Run on this chip, whatever its blocks say."""
        self._chip = checked_chip(ipu)
        return self

    def __repr__(self) -> str:
        chip = "" if self._chip is None else f".ipu({self._chip})"
        return f"Stage({', '.join(map(repr, self._blocks))}){chip}"


class ExecutionStrategy:
    _overlaps_stages: ClassVar[bool]
    _ignored: tuple[str, ...] = ()  # its settings that have no effect here

    def __init__(self, *args: AutoStage | Stage | str | Sequence[str]) -> None:
        self._auto: AutoStage | None = None
        self._stages: list[Stage] = []
        if not args or (len(args) == 1 and isinstance(args[0], AutoStage)):
            self._auto = args[0] if args and isinstance(args[0], AutoStage) else AutoStage.SameAsIpu
            return
        for arg in args:
            names: Any = arg if isinstance(arg, list | tuple) else [arg]
            stage = arg if isinstance(arg, Stage) else Stage(*names)
            for name in stage.blocks:
                if self._find(name):
                    raise SettingError(f"{source_line()}: {name!r} is associated with more than one stage.")
            self._stages.append(stage)

    def stage(self, block_id: str) -> Stage:
        """The stage of a block, as in `strategy.stage("head").ipu(0)`."""
        if self._auto is not None and not self._find(block_id):
            self._stages.append(Stage(block_id))
        if stage := self._find(block_id):
            return stage
        raise unknown_block_error(block_id, source_line(), self._rules())

    def _find(self, name: str) -> Stage | None:
        return next((stage for stage in self._stages if name in stage.blocks), None)

    def _rules(self) -> StageRules:
        named = tuple(NamedStage(tuple(stage.blocks), stage._chip) for stage in self._stages)
        if self._auto is None:
            return StageRules(self._overlaps_stages, "as named", named)
        return StageRules(
            self._overlaps_stages, "by chip" if self._auto == AutoStage.SameAsIpu else "by block", named
        )

    def __repr__(self) -> str:
        parts = self._stages if self._auto is None else [f"AutoStage.{self._auto.name}"]
        return f"{type(self).__name__}({', '.join(map(str, parts))})"


class PipelinedExecution(ExecutionStrategy):
    """All stages work at once, each on another device iteration.

    It takes an `AutoStage`, or the stages in order: each a block's id, a list of ids, or a `Stage`.
    """

    _overlaps_stages = True


class ShardedExecution(ExecutionStrategy):
    """Each stage waits for those whose results it needs. It takes the arguments of `PipelinedExecution`."""

    _overlaps_stages = False
