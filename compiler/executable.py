"""Executable: a program, and what a call needs to know about it. It is plain data, and can be saved."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..tiles.numbers import Shape
from ..tiles.program.program import Program
from ..tiles.program.steps import HostCopy
from .ir.printer import Printer
from .ir.recipe import Recipe
from .ir.training import Training
from .settings import Batching


@dataclass(frozen=True)
class Output:
    shape: Shape
    period: int  # after every how many iterations it is copied to the host


@dataclass(frozen=True)
class Split:
    """What the automatic split chose."""

    starts: tuple[int, ...]  # for each chip but the first, the number of its first captured op
    memory_proportion: float | None  # if it had to lower that
    is_pipelined: bool
    lines: tuple[str, ...]  # Python that gives the same by hand
    shards: int = 1


@dataclass(frozen=True)
class Executable:
    """The outputs are the tensors of the result, the inputs that a call changes, and then the anchors."""

    program: Program
    outputs: tuple[Output, ...]
    result_types: tuple[str, ...]  # torch's names
    changed_inputs: tuple[int, ...]
    anchors: tuple[str, ...]
    state_names: tuple[str | None, ...]  # for each weight, its name if it is a state
    states: Mapping[str, HostCopy]  # reads back those that calls change
    # The states in which outputs or micro-batches add up, which each call starts at zero.
    totals: tuple[str, ...]
    printers: tuple[Printer | None, ...]  # for each host function; None where it is Python code of the user's
    model_name: str
    samples: int
    notes: tuple[str, ...]
    model_digest: str
    split: Split | None = None
    input_groups: tuple[int, ...] = ()  # see `Batching`
    recipes: tuple[Recipe, ...] | None = None  # for each weight; files of format 1 have none
    training: Training | None = None
    resident_bytes: int | None = None  # see `Settings`

    @property
    def batching(self) -> Batching:
        return Batching(self.program.iterations, self.program.replicas, self.input_groups)
