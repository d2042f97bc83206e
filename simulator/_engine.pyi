from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..tiles.numbers import DType, Ints
from ..tiles.program.vertices import Vertex
from .routes import RoutePlan

RANK_LIMIT: int
MAP_NORESERVE: int

class Task:
    bad_index: int

class Route:
    def __init__(self, plan: RoutePlan) -> None: ...

class Fills:
    def __init__(self, patterns: NDArray[np.uint8], is_written: NDArray[np.uint8]) -> None: ...

class RouteCache:
    def __init__(self, route: Route, allowance: Ints) -> None: ...

class Move(Task):
    def __init__(
        self,
        route: Route,
        fills: Fills,
        itemsize: int,
        sources: Ints,
        destinations: Ints,
        cache: RouteCache | None = None,
    ) -> None: ...

class RunTransfer(Task):
    def __init__(
        self, runs: Ints, source: tuple[int, int], destination: tuple[int, int], dtype: DType, adds: bool
    ) -> None: ...

class Vertices(Task):
    def __init__(self, vertex: Vertex, addresses: Ints, trip_strides: Ints, blocks: int) -> None: ...

class LateMulticast(Task):
    def __init__(self, vertices: Vertices, blocks: Ints) -> None: ...

class MapVertices(Vertices): ...
class ReduceVertices(Vertices): ...
class PoolVertices(Vertices): ...
class ContractVertices(Vertices): ...
class MaxPoolIndicesVertices(Vertices): ...
class UnpoolVertices(Vertices): ...
class GatherVertices(Vertices): ...
class ScatterVertices(Vertices): ...
class ScanVertices(Vertices): ...
class SortVertices(Vertices): ...

def run(
    tasks: list[tuple[Task, int]],
    threads: int,
    seed: int = 0,
    rounds_stochastically: bool = False,
    iteration_seed: int = 0,
) -> Task | None: ...
def count_traffic(
    route: Route,
    fills: Fills,
    itemsize: int,
    sources: Ints,
    destinations: Ints,
    shares_bus: NDArray[np.uint8],
    tiles: int,
) -> Ints: ...
def audit(
    route: Route, fills: Fills, trip: int, writes: NDArray[np.uint8], reads: NDArray[np.uint8]
) -> bool: ...
def stamp(writers: Ints, edges: Ints, pieces: Ints, writer: int) -> None: ...
def other_writer(writers: Ints, edges: Ints, pieces: Ints, writer: int) -> int | None: ...
def encoded(values: Sequence[float], dtype: DType) -> NDArray[np.uint8]: ...
def use_portable_kernels(portable: bool) -> None: ...
