import numpy as np
from numpy.typing import NDArray

from ..tiles.numbers import Ints
from ..tiles.vertices import Vertex
from .routes import RoutePlan

RANK_LIMIT: int

class Task:
    serial: int

class Route:
    def __init__(self, plan: RoutePlan) -> None: ...

class Fills:
    def __init__(self, patterns: NDArray[np.uint8], is_written: NDArray[np.uint8]) -> None: ...

class Move(Task):
    def __init__(
        self, route: Route, fills: Fills, itemsize: int, sources: Ints, destinations: Ints
    ) -> None: ...

class Vertices(Task):
    def __init__(self, vertex: Vertex, addresses: Ints, trip_strides: Ints, blocks: int) -> None: ...

class MapVertices(Vertices): ...
class ReduceVertices(Vertices): ...
class PoolVertices(Vertices): ...
class ContractVertices(Vertices): ...

def run(tasks: list[tuple[Task, int]], threads: int, seed: int | None = None) -> None: ...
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
def use_portable_kernels(portable: bool) -> None: ...
