"""Runs the vertices that users write, on one tile after another."""

from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

from ..tiles.program.steps import Compute, Op, VertexSet
from ..tiles.program.vertices import Custom
from .memory import Memory

# From copies of one tile's inputs to its result, all in the types in which they are stored.
Kernels: TypeAlias = Callable[[Op, Custom, list[NDArray[Any]]], NDArray[Any]]


def run_custom(memory: Memory, op: Op, vertices: VertexSet, kernels: Kernels) -> None:
    vertex = vertices.vertex
    assert isinstance(vertex, Custom)
    by_port = (memory.addresses(port.buffer, vertices.layout).ravel().tolist() for port in vertices.ports)
    for first, addresses in zip(
        range(0, vertex.all_rows, vertex.rows), zip(*by_port, strict=True), strict=False
    ):
        rows = min(vertex.rows, vertex.all_rows - first)
        *inputs, result = (
            memory.at(address, rows * width * dtype.itemsize).view(dtype.storage).reshape(rows, width)
            for address, width, dtype in zip(addresses, vertex.widths, vertex.dtypes, strict=True)
        )
        result[...] = kernels(op, vertex, [x.copy() for x in inputs])


def built_in(step: Compute) -> list[VertexSet]:
    """The step's vertices that the engine runs itself."""
    return [own for own in step.sets if not isinstance(own.vertex, Custom)]
