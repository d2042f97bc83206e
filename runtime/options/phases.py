"""Phased execution: blocks take turns on the same chips, and keep their tensors off the chip meanwhile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Self, TypeVar

from ...compiler.frontend import current_line
from ...compiler.settings import StageRules
from ...tiles.errors import SettingError
from .enums import Liveness
from .group import require_type
from .strategies import ExecutionStrategy, Stage

_Part = TypeVar("_Part")


class MissingPartError(SettingError, IndexError):
    pass


def _numbered(parts: Sequence[_Part], number: int, kind: str) -> _Part:
    if number not in range(-len(parts), len(parts)):
        raise MissingPartError(
            f"{current_line()}: there is no {kind} {number!r}. Give a number from 0 to {len(parts) - 1}."
        )
    return parts[int(number)]


class Phase:
    """Stages that work side by side. Ids of blocks, in place of stages, make up a single stage."""

    def __init__(self, *arg: Stage | str) -> None:
        stages = [stage for stage in arg if isinstance(stage, Stage)]
        if not arg or 0 < len(stages) < len(arg):
            raise SettingError(f"{current_line()}: a Phase takes one or more Stages, or else ids of blocks.")
        self.stages = stages or [Stage(*(name for name in arg if not isinstance(name, Stage)))]

    def stage(self, idx: int) -> Stage:
        return _numbered(self.stages, idx, "stage")

    def ipus(self, *ipus: int) -> Self:
        """A chip for each stage."""
        if len(ipus) != len(self.stages):
            raise SettingError(
                f"{current_line()}: the Phase contains {len(self.stages)} stages but you provided "
                f"{len(ipus)} ipus. Give one for each stage."
            )
        for stage, chip in zip(self.stages, ipus, strict=True):
            stage.ipu(chip)
        return self

    def __repr__(self) -> str:
        return f"Phase({', '.join(map(repr, self.stages))})"


class PhasedExecution(ExecutionStrategy):
    _overlaps_stages = False

    def __init__(self, *phases: Phase | Stage | str | Sequence[Stage | str]) -> None:
        if not phases:
            raise SettingError(f"{current_line()}: phased execution needs at least one phase.")
        self._phases = [
            own if isinstance(own, Phase) else Phase(*own if isinstance(own, list | tuple) else [own])
            for own in phases
        ]
        super().__init__(*(stage for phase in self._phases for stage in phase.stages))

    def phase(self, phase: int) -> Phase:
        return _numbered(self._phases, phase, "phase")

    def useSeparateBackwardPhase(self, use: bool = True) -> Self:
        return self._ignore("useSeparateBackwardPhase", use, bool, False)

    def _ignore(self, name: str, value: object, kind: type, default: object) -> Self:
        """Here each tensor leaves the chip after its last use, whatever the phases."""
        require_type(name, value, kind)
        self._ignored = (*(own for own in self._ignored if own != name), *[name] * (value != default))
        return self

    def _default_chip(self, phase: int, position: int) -> int:
        return position

    def _rules(self) -> StageRules:
        rules = super()._rules()
        places = ((number, n) for number, phase in enumerate(self._phases) for n in range(len(phase.stages)))
        named = (
            stage._replace(default_chip=self._default_chip(*place))
            for stage, place in zip(rules.named, places, strict=True)
        )
        return replace(rules, named=tuple(named))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._phases))})"


class SerialPhasedExecution(PhasedExecution):
    """All phases use the same chips. A phase is a `Phase`, a list of its arguments, or a block's id."""

    def setTensorsLiveness(self, liveness: Liveness) -> Self:
        return self._ignore("setTensorsLiveness", liveness, Liveness, Liveness.AlwaysLive)


class ParallelPhasedExecution(PhasedExecution):
    """Even phases use the even chips, and odd phases the odd ones."""

    def sendTensorsOffChipAfterFwd(self, off_chip: bool = True) -> Self:
        return self._ignore("sendTensorsOffChipAfterFwd", off_chip, bool, False)

    def _default_chip(self, phase: int, position: int) -> int:
        return 2 * position + phase % 2

    def _rules(self) -> StageRules:
        for number, phase in enumerate(self._phases):
            if wrong := [s for s in phase.stages if s._chip is not None and (s._chip - number) % 2]:
                raise SettingError(
                    f"Phase {number} has {wrong[0]}, but with ParallelPhasedExecution even phases must run "
                    "on even IPUs and odd phases on odd IPUs."
                )
        return super()._rules()
