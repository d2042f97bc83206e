"""What moving bytes off a chip costs: to another chip, to its off-chip memory, and to the host."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ..numbers import Count
from ..target import Target
from ..topology import Wire
from .exchange import Traffic, chip_limit_cycles, receive_cycles, send_cycles


def _cycles(target: Target, size: Count, gigabytes_per_second: float) -> Count:
    return size * target.clock_mhz / (1000 * gigabytes_per_second)


def host_latency_cycles(target: Target) -> int:
    return math.ceil(target.host_latency_microseconds * target.clock_mhz)


def host_stream_cycles(target: Target, size: int) -> int:
    return math.ceil(float(_cycles(target, size, target.host_gigabytes_per_second)))


def host_trip_cycles(target: Target, sizes: list[int]) -> int:
    """Some copies in one direction, on an idle link."""
    return host_latency_cycles(target) * bool(sizes) + sum(host_stream_cycles(target, size) for size in sizes)


def offchip_latency_cycles(target: Target) -> int:
    if not target.offchip_bytes:
        return host_latency_cycles(target)
    return math.ceil(target.offchip_latency_microseconds * target.clock_mhz)


def offchip_stream_cycles(target: Target, size: int, tile_bytes: int) -> int:
    """The memory sets the pace, unless the exchange is slower, where one tile takes `tile_bytes` of them."""
    rate = target.offchip_gigabytes_per_second if target.offchip_bytes else target.host_gigabytes_per_second
    on_chip = max(tile_bytes / target.exchange_bytes_per_cycle, chip_limit_cycles(target, size))
    return math.ceil(max(_cycles(target, size, rate), on_chip))


def link_latency_cycles(target: Target, routes: Iterable[Sequence[Wire]]) -> int:
    """Of the longest. The measured time of the smallest transfer includes its barrier, counted apart."""
    hop = {False: target.link_hop_microseconds, True: target.gateway_hop_microseconds}
    longest = max(sum(hop[wire.is_gateway] for wire in route) for route in routes)
    microseconds = target.link_latency_microseconds - target.link_hop_microseconds + longest
    return max(0, math.ceil(round(microseconds * target.clock_mhz, 6)) - target.sync_cycles)


def link_wire_cycles(
    target: Target, size: Count, routes: Iterable[Sequence[Wire]] = ([Wire(0, 1)],)
) -> Count:
    """For so many bytes along each route at once. The most crowded wire sets the pace."""
    rate = {False: target.link_gigabytes_per_second, True: target.gateway_gigabytes_per_second}
    users = Counter(wire for route in routes for wire in route)
    return _cycles(target, size, min(rate[wire.is_gateway] / count for wire, count in users.items()))


def link_stream_cycles(target: Target, transfers: list[Traffic], routes: Iterable[Sequence[Wire]]) -> int:
    """The links set the pace, unless the bytes start or end on few tiles."""
    size = sum(int(np.sum(traffic.received_bytes)) for traffic in transfers)
    at_ends = (sum(cycles(target, t) for t in transfers) for cycles in (send_cycles, receive_cycles))
    return math.ceil(float(max(link_wire_cycles(target, size, routes), *map(np.max, at_ends))))
