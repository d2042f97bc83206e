"""What elementwise, reducing and pooling vertices cost."""

from math import prod

from ..numbers import HALF, Count, DType, ceil_div, round_up
from ..program.vector_program import Instruction, VectorProgram
from ..program.vertices import Map, MaxPoolIndices, Pool, Reduce, Unpool
from ..target import Target

# Each of the target's element rates, and the instructions that run at it.
_INSTRUCTIONS = {
    "arithmetic": "add sub mul fma",
    "scalar": "neg abs floor ceil round trunc copysign logb ldexp",
    "select": "max min fmax fmin clamp where",
    "compare": "eq ne lt le gt ge and or xor shift_left shift_right nextafter",
    "divide": "div floor_divide fmod remainder",
    "relu": "relu",
    "random": "random",
    "integer_cast": "order",
    "exp": "exp expm1 exp2",
    "log": "log log1p log2 log10 tanh",
    "sigmoid": "sigmoid",
    "swish": "silu gelu_tanh",
    "erf": "erf erfc",
    "gelu": "gelu",
    "reciprocal": "reciprocal",
    "rsqrt": "rsqrt",
    "sqrt": "sqrt",
    "power": "pow hypot asin acos atan atan2 sinh cosh asinh acosh atanh",
    "sine": "sin cos tan",
    "special": "lgamma digamma erfcx erfinv ndtri i0e i1e k0e k1e j0 j1 y0 y1 zeta igamma igammac gcd",
}
RATE_OF = {op: rate for rate, ops in _INSTRUCTIONS.items() for op in ops.split()}


def lanes(target: Target, dtype: DType) -> int:
    return max(1, target.vector_bytes // dtype.itemsize)


def element_cycles(target: Target, rate: str, dtype: DType) -> float:
    if dtype.kind != "f" and rate == "divide":
        return target.integer_divide_cycles
    if dtype.kind != "f" and rate not in ("power", "special"):
        return target.int64_cycles if dtype.itemsize > 4 else target.int32_cycles
    half, single = target.element_cycles[rate]
    return half if dtype == HALF else single


def map_cycles(target: Target, vertex: Map) -> Count:
    """Fusion saves launches and exchanges. Each op still runs as a loop of its own."""
    program = vertex.program
    rate = sum(_instruction_cycles(target, program, i) for i in program.instructions)
    rate = (
        rate
        if any(i.op != "bitcast" for i in program.instructions)
        else program.result.itemsize / target.copy_bytes_per_cycle
    )
    elements = round_up(vertex.chunk, target.workers * lanes(target, program.result))
    loops = sum(instruction.op not in ("scalar", "cast", "bitcast") for instruction in program.instructions)
    return target.vector_setup_cycles + max(0, loops - 1) * target.vector_instruction_cycles + rate * elements


def _instruction_cycles(target: Target, program: VectorProgram, instruction: Instruction) -> float:
    if instruction.op in ("scalar", "bitcast"):
        return 0
    dtype = program.dtypes[instruction.args[-1]]
    if instruction.op == "cast":
        if dtype == instruction.dtype and instruction.args[0] < len(program.inputs):
            return 0  # as for sums that are halves already
        floats = [side for side in (dtype, instruction.dtype) if side.kind == "f"]
        return element_cycles(target, "cast" if len(floats) == 2 else "integer_cast", (*floats, dtype)[0])
    dtype = instruction.dtype if instruction.dtype.kind == "f" else dtype
    computed = [program.instructions[i] for a in instruction.args if (i := a - len(program.inputs)) >= 0]
    rate = RATE_OF[instruction.op]
    if rate == "arithmetic" and any(arg.op == "scalar" for arg in computed):
        rate = "scalar"
    return element_cycles(target, rate, dtype)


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
    positions = round_up(vertex.batch * prod(vertex.positions), target.workers)
    elements = positions * round_up(vertex.channels, lanes(target, vertex.dtype)) * vertex.window.taps
    work = elements * element_cycles(
        target, "compare" if isinstance(vertex, MaxPoolIndices) else "pool", vertex.dtype
    )
    if isinstance(vertex, Unpool):
        # Clear the pixels. Then each value takes an integer op for its address, and one addition.
        each = target.int32_cycles + element_cycles(target, "arithmetic", vertex.dtype)
        work = vertex.operand_bytes[-1] / target.copy_bytes_per_cycle + each * prod(vertex.blocks[0])
    return target.pool_setup_cycles + target.pool_row_cycles * rows + work
