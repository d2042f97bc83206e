"""The energy of work and of moving bytes, in joules."""

from math import prod

from ..numbers import FLOAT
from ..program.vertices import Contract, Vertex
from ..target import Target
from .contraction import peak_macs_per_cycle

_PICO = 1e-12
_FLOPS_PER_MAC = 2


def idle_joules(target: Target, cycles: float) -> float:
    """Of one chip. It draws this whether it works or not."""
    return target.tiles * target.idle_tile_milliwatts * 1e-3 * cycles / (target.clock_mhz * 1e6)


def busy_joules(target: Target, tile_cycles: float) -> float:
    """Of any work but the matrix unit's."""
    return tile_cycles * target.busy_tile_picojoules * target.data_activity * _PICO


def vertex_joules(target: Target, vertex: Vertex, cycles: int) -> float:
    """The matrix unit pays for each product, also with padding. In its other cycles the tile is just busy."""
    if not isinstance(vertex, Contract) or vertex.method.name not in ("amp", "swapped", "slic"):
        return busy_joules(target, cycles)
    macs = prod(vertex.blocks[-1]) * vertex.inputs * vertex.window.taps
    streaming = macs / peak_macs_per_cycle(target, vertex.dtype, vertex.partials)
    products = macs * _FLOPS_PER_MAC * _flop_picojoules(target, vertex) * target.data_activity * _PICO
    return float(products + busy_joules(target, max(0, cycles - streaming)))


def _flop_picojoules(target: Target, vertex: Contract) -> float:
    if vertex.dtype.itemsize == 1:
        return target.flop_picojoules_8bit
    if vertex.dtype == FLOAT:
        return target.flop_picojoules_float
    return target.flop_picojoules_half if vertex.partials.is_half else target.flop_picojoules_mixed


def exchange_joules(target: Target, received_bytes: float) -> float:
    return received_bytes * target.exchange_byte_picojoules * _PICO


def link_joules(target: Target, size: float, links: float) -> float:
    """For bytes that each cross so many links."""
    return size * links * target.link_byte_picojoules * _PICO


def offchip_joules(target: Target, size: float) -> float:
    return size * target.offchip_byte_picojoules * _PICO
