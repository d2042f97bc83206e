"""The cycles and the bytes of any vertex."""

from math import prod

import numpy as np

from ..numbers import Count
from ..program.vertices import Contract, Custom, Gather, Map, Pool, Reduce, Scan, Scatter, Sort, Vertex
from ..target import Target
from .contraction import contract_cycles
from .lookup import lookup_cycles, scan_cycles, sort_cycles
from .vector import map_cycles, pool_cycles, reduce_cycles


def vertex_cycles(target: Target, vertex: Vertex) -> Count:
    match vertex:
        case Contract():
            cycles = contract_cycles(target, vertex)
        case Map():
            cycles = map_cycles(target, vertex)
        case Reduce():
            cycles = reduce_cycles(target, vertex)
        case Pool():
            cycles = pool_cycles(target, vertex)
        case Gather() | Scatter():
            cycles = lookup_cycles(target, vertex)
        case Scan():
            cycles = scan_cycles(target, vertex)
        case Sort():
            cycles = sort_cycles(target, vertex)
        case Custom():
            cycles = vertex.cycles
    return target.vertex_launch_cycles + np.ceil(cycles)


def vertex_state_bytes(target: Target, vertex: Vertex, is_first_use: bool = True) -> int:
    """Its sizes and pointers. The first use of a sliding window adds each worker's list of rows."""
    state = target.vertex_state_bytes + target.vertex_pointer_bytes * len(vertex.operand_bytes)
    if is_first_use and isinstance(vertex, Contract | Pool):
        rows = vertex.batch * prod(vertex.positions[:-1]) if vertex.positions else 1
        state += target.worklist_entry_bytes * max(rows, target.workers) * vertex.window.taps
    return state


def kernel_code(target: Target, vertex: Vertex) -> dict[object, int]:
    """The kernels that a vertex needs, with their bytes. A tile holds each kernel once."""
    match vertex:
        case Contract(method=method, dtype=dtype, partials=partials):
            kernel = (method.name, bool(vertex.window.size), dtype, partials)
            return {kernel: target.contraction_code_bytes}
        case Map(program=program):
            kernels = [(i.op, i.dtype) for i in program.instructions if i.op != "scalar"]
            return dict.fromkeys(kernels, target.kernel_code_bytes)
        case Custom():
            return {vertex.name: target.kernel_code_bytes}
        case _:
            return {(type(vertex), getattr(vertex, "combine", None), vertex.dtype): target.kernel_code_bytes}
