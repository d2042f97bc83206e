"""What elementwise, reducing and pooling vertices cost."""

from functools import lru_cache
from math import prod

import numpy as np

from ..numbers import FLOAT, HALF, INT, Count, DType, ceil_div, round_up
from ..program.vector_program import Instruction, VectorProgram
from ..program.vertices import Map, MaxPoolIndices, Pool, Reduce, Unpool
from ..target import Target

# Each of the target's element rates, and the instructions that run at it.
_INSTRUCTIONS = {
    "arithmetic": "add sub mul fma",
    "scalar": "neg abs floor ceil round trunc copysign logb ldexp",
    "select": "max min fmax fmin clamp where",
    "compare": "eq ne lt le gt ge and or xor shift_left shift_right nextafter",
    "divide": "div floor_divide",
    "remainder": "fmod remainder",
    "relu": "relu",
    "cast": "saturate",
    "random": "random",
    "integer_cast": "order",
    "exp": "exp expm1 exp2",
    "log": "log log2 log10 tanh",
    "log1p": "log1p",
    "sigmoid": "sigmoid",
    "swish": "silu gelu_tanh",
    "erf": "erf erfc",
    "gelu": "gelu",
    "reciprocal": "reciprocal",
    "rsqrt": "rsqrt",
    "sqrt": "sqrt",
    "power": "pow hypot sinh cosh asinh acosh atanh",
    "sine": "sin cos",
    "tangent": "tan",
    "arcsine": "asin acos",
    "arctangent": "atan atan2",
    "special": "lgamma digamma erfcx erfinv ndtri i0e i1e k0e k1e j0 j1 y0 y1 zeta igamma igammac gcd",
}
RATE_OF = {op: rate for rate, ops in _INSTRUCTIONS.items() for op in ops.split()}
# Library routines, which take one element at a time however wide the vectors are. So do ops on integers.
_ROUTINES = ("remainder", "power", "sine", "tangent", "arcsine", "arctangent", "special")
_EXACT_CODE_SUMS = 8  # a half holds every integer up to 2048


def lanes(target: Target, dtype: DType) -> int:
    return max(1, target.vector_bytes // dtype.itemsize)


def issue_interval(target: Target) -> float:
    """The cycles from one instruction of a tile to its next, while all workers are busy."""
    return target.issue_cycles / target.workers


def _takes_vectors(rate: str, dtype: DType) -> bool:
    return dtype.kind == "f" and rate not in _ROUTINES


def element_cycles(target: Target, rate: str, dtype: DType) -> float:
    half, single = target.element_cycles[rate]
    cycles = half if dtype.kind == "f" and dtype != FLOAT else single
    if _takes_vectors(rate, dtype):
        cycles *= target.rated_vector_bytes / target.vector_bytes
    elif dtype.kind != "f" and rate in ("divide", "remainder"):
        cycles = target.integer_divide_cycles
    elif dtype.kind != "f" and rate not in ("power", "special"):
        cycles = target.int64_cycles if dtype.itemsize > 4 else target.int32_cycles
    return cycles * issue_interval(target)


def map_cycles(target: Target, vertex: Map) -> Count:
    """Fusion saves launches and exchanges. Each op still runs as a loop of its own."""
    setup, rates = _loops(target, vertex.program)
    work = sum(rate * round_up(vertex.chunk, target.workers * width) for width, rate in rates.items())
    in_registers = target.broadcast_register_vectors * lanes(target, vertex.program.result)
    rows = sum(
        ceil_div(vertex.chunk, _row(vertex.block, own)) * (prod(own) > in_registers)
        for own in vertex.broadcasts
        if own is not None
    )
    return setup + work + rows * target.vector_row_cycles * issue_interval(target)


def _row(block: tuple[Count, ...], broadcast: tuple[Count, ...]) -> Count:
    """The elements that one loop takes, while a broadcast operand either stands still or keeps step."""
    row: Count = 1
    is_open, stands, steps = True, False, False
    for size, own in zip(block[::-1], broadcast[::-1], strict=True):
        stands, steps = stands | (own < size), steps | (own > 1)
        is_open &= np.logical_not(stands & steps)
        row = row * np.where(is_open, size, 1)
    return row


@lru_cache(maxsize=1024)
def _loops(target: Target, program: VectorProgram) -> tuple[int, dict[int, float]]:
    """Their set-up, and their cycles per element by how many elements a worker takes at once."""
    width, rates = lanes(target, program.result), dict[int, float]()
    for instruction in program.instructions:
        if rate := _rate_of(program, instruction):
            own = width if _takes_vectors(*rate) else 1
            rates[own] = rates.get(own, 0) + element_cycles(target, *rate)
    if all(instruction.op == "bitcast" for instruction in program.instructions):
        rates = {width: program.result.itemsize / target.copy_bytes_per_cycle}
    loops = sum(instruction.op not in ("scalar", "cast", "bitcast") for instruction in program.instructions)
    return target.vector_setup_cycles + max(0, loops - 1) * target.vector_instruction_cycles, rates


def _rate_of(program: VectorProgram, instruction: Instruction) -> tuple[str, DType] | None:
    """None, if it takes no loop."""
    if instruction.op in ("scalar", "bitcast"):
        return None
    dtype = program.dtypes[instruction.args[-1]]
    if instruction.op == "cast":
        if dtype == instruction.dtype and instruction.args[0] < len(program.inputs):
            return None  # as for sums that are halves already
        floats = [side for side in (dtype, instruction.dtype) if side.kind == "f"]
        return "cast" if len(floats) == 2 else "integer_cast", (*floats, dtype)[0]
    dtype = instruction.dtype if instruction.dtype.kind == "f" else dtype
    computed = [program.instructions[i] for a in instruction.args if (i := a - len(program.inputs)) >= 0]
    rate = RATE_OF[instruction.op]
    if rate == "arithmetic" and len(instruction.args) - sum(arg.op == "scalar" for arg in computed) < 2:
        rate = "scalar"
    return rate, dtype


def reduce_cycles(target: Target, vertex: Reduce) -> Count:
    width = lanes(target, vertex.dtype)
    # Vectors run along the inner axis, or along the depth when there is no inner axis.
    is_row = vertex.inner == 1
    row = is_row * round_up(vertex.depth, width) + (1 - is_row) * vertex.depth * round_up(vertex.inner, width)
    elements = round_up(vertex.outer * row, target.workers * width)
    runs = vertex.outer * ceil_div(vertex.inner, target.reduce_run_outputs)
    rate = element_cycles(target, "reduce", vertex.dtype)
    return target.reduce_setup_cycles + rate * elements + target.reduce_output_cycles * runs


def pool_cycles(target: Target, vertex: Pool) -> Count:
    rows = vertex.batch * prod(vertex.positions[:-1])
    if isinstance(vertex, Unpool):
        # Clear the pixels. Then each value takes an integer op for its address, and one addition.
        each = sum(element_cycles(target, "arithmetic", dtype) for dtype in (INT, vertex.dtype))
        work = vertex.operand_bytes[-1] / target.copy_bytes_per_cycle + each * prod(vertex.blocks[0])
    elif pools_as_halves(vertex):
        casts = sum(map(prod, vertex.blocks)) * element_cycles(target, "integer_cast", HALF)
        work = casts + _window_cycles(target, vertex, HALF)
    else:
        work = _window_cycles(target, vertex, vertex.dtype)
    return target.pool_setup_cycles + target.pool_row_cycles * rows + work


def pools_as_halves(vertex: Pool) -> bool:
    """Halves hold every 8-bit code, and the sums of a few, and only floats have vector instructions."""
    return vertex.dtype.itemsize == 1 and (vertex.combine != "add" or vertex.window.taps <= _EXACT_CODE_SUMS)


def _window_cycles(target: Target, vertex: Pool, dtype: DType) -> Count:
    positions = round_up(vertex.batch * prod(vertex.positions), target.workers)
    elements = positions * round_up(vertex.channels, lanes(target, dtype)) * vertex.window.taps
    return elements * element_cycles(
        target, "compare" if isinstance(vertex, MaxPoolIndices) else "pool", dtype
    )
