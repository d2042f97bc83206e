"""The memory that a step needs only while it runs, besides its operands."""

from functools import lru_cache
from math import prod

from ..numbers import HALF, Count
from ..program.vector_program import VectorProgram
from ..program.vertices import Contract, Map, Pool, Sort, Vertex
from ..target import Target
from .exchange import Traffic, has_short_runs
from .vector import pools_as_halves


def vertex_scratch_bytes(target: Target, vertex: Vertex) -> Count:
    match vertex:
        case Contract(method=method) if method.name == "vmac":
            return target.workers * vertex.operand_bytes[-1]  # a copy of the sums for each worker
        case Contract(method=method) if method.name == "swapped":
            return (vertex.batch > 1) * vertex.operand_bytes[-1]  # the sums before they are transposed
        case Map():
            return _intermediate_bytes(vertex.program) * vertex.chunk
        case Pool() if pools_as_halves(vertex):
            return sum(map(prod, vertex.blocks)) * HALF.itemsize
        case Sort():
            return (vertex.depth > 2 * vertex.run) * vertex.operand_bytes[-1]  # passes merge to and fro
    return 0


def packing_bytes(target: Target, transfers: list[Traffic]) -> Count:
    """Short runs are packed before they are sent. Parts of words cannot be received in place either."""
    return sum(
        has_short_runs(target, t.sent_bytes, t.sent_runs) * t.sent_bytes
        + (t.received_runs * target.exchange_word_bytes > t.received_bytes) * t.received_bytes
        for t in transfers
    )


@lru_cache(maxsize=1024)
def _intermediate_bytes(program: VectorProgram) -> int:
    """For each element, between the loops of a fused vertex. One value may wait where the result will be."""
    first = len(program.inputs)
    last_use = {arg: at for at, own in enumerate(program.instructions, first) for arg in own.args}
    held = [r for r in last_use if r >= first and program.instructions[r - first].op != "scalar"]
    most = 0
    for at in range(first, len(program.dtypes)):
        sizes = [program.dtypes[r].itemsize for r in held if r <= at < last_use[r]]
        most = max(most, sum(sizes) - max((s for s in sizes if s <= program.result.itemsize), default=0))
    return most
