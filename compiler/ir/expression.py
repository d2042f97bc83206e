"""Elementwise expressions, written as nested calls and turned into one node."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ...tiles.numbers import BOOL, FLOAT, DType, Shape
from ...tiles.origin import Origins
from ...tiles.program.vector_program import RESULT_TYPES, Instruction, VectorProgram
from .graph import Node
from .ops import Elementwise


@dataclass(frozen=True, eq=False)
class Call:
    op: str
    args: tuple[Term, ...]
    dtype: DType | None  # in which it computes; by default that of the call around it
    value: float = 0


Term: TypeAlias = Call | Node | float


def call(op: str, *args: Term, dtype: DType | None = None) -> Call:
    return Call(op, args, dtype)


def elementwise(term: Term, dtype: DType, origins: Origins, shape: Shape | None = None) -> Node:
    """A node that gives `term` as `dtype`. Operands are cast to the type that each call computes in."""
    inputs = list(dict.fromkeys(_nodes(term)))
    dtypes = [node.dtype for node in inputs]
    instructions: list[Instruction] = []
    registers: dict[tuple[Call | Node, DType], int] = {}

    def add(instruction: Instruction) -> int:
        instructions.append(instruction)
        dtypes.append(instruction.dtype)
        return len(dtypes) - 1

    def register(term: Term, wanted: DType) -> int:
        if not isinstance(term, Call | Node):
            return add(Instruction("scalar", wanted, value=_scalar(term, wanted)))
        if (term, wanted) not in registers:
            own = inputs.index(term) if isinstance(term, Node) else evaluate(term, term.dtype or wanted)
            registers[term, wanted] = (
                own if dtypes[own] == wanted else add(Instruction("cast", wanted, (own,)))
            )
        return registers[term, wanted]

    def evaluate(term: Call, computes_in: DType) -> int:
        types = [BOOL if term.op == "where" and n == 0 else computes_in for n in range(len(term.args))]
        args = tuple(map(register, term.args, types))
        if term.op == "cast":
            return args[0]
        return add(Instruction(term.op, RESULT_TYPES.get(term.op, computes_in), args, term.value))

    register(term, dtype)
    shape = np.broadcast_shapes(*(node.shape for node in inputs)) if shape is None else shape
    if not instructions:
        return inputs[0].view(inputs[0].index.broadcast(shape), origins)
    program = VectorProgram(tuple(dtypes[: len(inputs)]), tuple(instructions))
    program = _at_half_rates(program, dtype) if dtype.is_half else program
    return Node(Elementwise(program), tuple(inputs), shape, dtype, origins)


def _scalar(value: float, dtype: DType) -> float:
    """An integer wraps to a narrow type, as in torch. A float stays as it is."""
    return value if dtype.kind == "f" else np.array(value).astype(dtype.storage).item()


def _at_half_rates(program: VectorProgram, half: DType) -> VectorProgram:
    """Steps that torch takes in float on the way to a half are half instructions that do not round."""
    registers, instructions = list(range(len(program.inputs))), list[Instruction]()
    for instruction in program.instructions:
        args = tuple(registers[arg] for arg in instruction.args)
        if instruction.op == "cast" and program.dtypes[instruction.args[0]].kind == "f":
            if instruction.dtype == FLOAT:
                registers.append(args[0])
                continue
            is_last = instruction is program.instructions[-1]
            if is_last and instructions and instructions[-1].dtype == half:
                instructions[-1] = replace(instructions[-1], rounds=True)
                continue
        if instruction.dtype == FLOAT:
            instruction = replace(instruction, dtype=half, rounds=False)
        registers.append(len(program.inputs) + len(instructions))
        instructions.append(replace(instruction, args=args))
    return VectorProgram(program.inputs, tuple(instructions))


def _nodes(term: Term) -> list[Node]:
    if isinstance(term, Call):
        return [node for arg in term.args for node in _nodes(arg)]
    return [term] if isinstance(term, Node) else []
