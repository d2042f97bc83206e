"""Vector programs: the short, straight runs of arithmetic that elementwise vertices execute."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..numbers import BOOL, INT, DType

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# For the ops that do not give the type of their arguments. "order" gives integers that sort as its floats do.
RESULT_TYPES: dict[str, DType] = {**dict.fromkeys(COMPARISONS, BOOL), "order": INT}


@dataclass(frozen=True)
class Instruction:
    """Computes one register from earlier ones, and rounds it to `dtype`."""

    op: str  # "scalar" gives `value`, unrounded; "random" has its key there, if it has one
    dtype: DType
    args: tuple[int, ...] = ()
    value: float = 0
    rounds: bool = True  # False between the steps of one torch op on halves, which rounds only once


@dataclass(frozen=True)
class VectorProgram:
    """Registers are numbered inputs first, then instructions. The last is the result."""

    inputs: tuple[DType, ...]
    instructions: tuple[Instruction, ...] = ()

    @cached_property
    def dtypes(self) -> tuple[DType, ...]:
        return (*self.inputs, *(instruction.dtype for instruction in self.instructions))

    @property
    def result(self) -> DType:
        return self.dtypes[-1]

    @property
    def random_keys(self) -> list[float]:
        """Within an iteration, equal keys draw equal numbers in equal layouts."""
        return [own.value for own in self.instructions if own.op == "random" and own.value]

    def inline(self, program: VectorProgram, args: Sequence[int]) -> VectorProgram:
        """Append another program, which takes its inputs from the registers `args`."""
        first = len(self.dtypes)
        registers = [*args, *range(first, first + len(program.instructions))]
        added = (replace(i, args=tuple(registers[arg] for arg in i.args)) for i in program.instructions)
        return VectorProgram(self.inputs, (*self.instructions, *added))

    def with_first_input(self, dtype: DType) -> VectorProgram:
        """The same program for a first input of another float type, which it reads unrounded."""
        cast = Instruction("cast", self.result, (0,))
        instructions = self.instructions or ((cast,) if dtype != self.result else ())
        return VectorProgram((dtype, *self.inputs[1:]), instructions)

    def describe(self, inputs: Sequence[str]) -> str:
        """As nested calls. A value that is used more than once gets a name."""
        uses = [arg for instruction in self.instructions for arg in instruction.args]
        texts, named = list(inputs), list[str]()
        for instruction in self.instructions:
            args = ", ".join(texts[arg] for arg in instruction.args)
            text = f"{instruction.dtype if instruction.op == 'cast' else instruction.op}({args})"
            if instruction.op == "scalar":
                text = f"{instruction.value:g}"
            elif uses.count(len(texts)) > 1:
                named.append(f"t{len(named)} = {text}")
                text = f"t{len(named) - 1}"
            texts.append(text)
        return "; ".join([*named, texts[-1]])
