"""What moving bytes costs: between tiles, and inside one."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..numbers import Count
from ..program.layout import Layout
from ..program.steps import Transfer
from ..target import Target


@dataclass(frozen=True)
class Traffic:
    """What one transfer asks of each tile. A run is contiguous at both of its ends."""

    sent_bytes: Count = 0
    sent_runs: Count = 0
    received_bytes: Count = 0
    received_runs: Count = 0
    shared_bytes: Count = 0  # those of the received bytes that all tiles of the bus want
    copied_bytes: Count = 0  # already on the tile, or filled with a constant
    copied_runs: Count = 0
    received_messages: Count = 0  # the tiles that it receives from
    sent_messages: Count = 0  # the blocks that it sends to


def multicast(traffic: Traffic, held_bytes: Count) -> Traffic:
    """Any number of tiles may receive one send, so no tile sends more than it holds."""
    sent = np.minimum(traffic.sent_bytes, held_bytes)
    share = sent / np.maximum(traffic.sent_bytes, 1)
    runs, messages = (np.ceil(n * share).astype(np.int64) for n in (traffic.sent_runs, traffic.sent_messages))
    return replace(traffic, sent_bytes=sent, sent_runs=runs, sent_messages=messages)


def shares_bus(target: Target, layout: Layout) -> NDArray[np.uint8]:
    """For each copy of each block, whether the other tiles on its bus want that block or none."""
    width = target.tiles_per_bus
    tiles = layout.tiles.reshape(layout.shards, -1)
    wanted = np.full((target.tiles // width + 1, width), -1)
    wanted[tiles // width, tiles % width] = np.arange(tiles.shape[1])
    is_multicast = layout.shards > 1 and not layout.is_cut
    agree = ((wanted == wanted.max(axis=1, keepdims=True)) | (wanted < 0)).all(axis=1) & is_multicast
    return np.ascontiguousarray(agree[tiles // width], np.uint8)


def neighbours_share_buses(target: Target, neighbours: Count) -> Count:
    """`shares_bus` before there is a layout, if each block has so many consecutive tiles to itself."""
    return neighbours % target.tiles_per_bus == 0


def send_cycles(target: Target, traffic: Traffic) -> Count:
    return _wire_cycles(target, traffic.sent_bytes, traffic.sent_runs)


def receive_cycles(target: Target, traffic: Traffic) -> Count:
    saved = traffic.shared_bytes * (1 - 1 / target.tiles_per_bus)
    return _wire_cycles(target, traffic.received_bytes - saved, traffic.received_runs)


def copy_cycles(target: Target, traffic: Traffic) -> Count:
    streaming = traffic.copied_bytes / target.copy_bytes_per_cycle
    return np.maximum(streaming, traffic.copied_runs * target.copy_run_cycles)


def _wire_cycles(target: Target, size: Count, runs: Count) -> Count:
    """Where runs are shortest, it is cheaper to pack them word by word than to turn to each."""
    packing = np.maximum(runs, size / target.exchange_word_bytes) * target.copy_run_cycles
    return size / target.exchange_bytes_per_cycle + np.minimum(runs * target.exchange_run_cycles, packing)


def barrier_cycles(target: Target) -> int:
    """The signal has to cross the chip, whose side grows with the root of its tiles."""
    return math.ceil(target.sync_cycles * math.sqrt(max(1, target.tiles / target.sync_tiles)))


def chip_limit_cycles(target: Target, chip_bytes: Count) -> Count:
    """The least time in which all tiles together can receive so many bytes."""
    return chip_bytes / (target.exchange_chip_bytes_per_cycle or math.inf)


def exchange_cycles(target: Target, transfers: list[Traffic], chip_bytes: Count = 0) -> Count:
    """A tile sends and receives at once. Copy vertices pack short runs first, and do the local part last.

    `chip_bytes` is what all tiles receive together.
    """
    sending = sum(send_cycles(target, traffic) for traffic in transfers)
    receiving = sum(receive_cycles(target, traffic) for traffic in transfers)
    copying = sum(copy_cycles(target, traffic) for traffic in transfers)
    packs = sum(has_short_runs(target, t.received_bytes, t.received_runs) for t in transfers) > 0
    copy_vertices = 1 * packs + (packs | (sum(traffic.copied_runs for traffic in transfers) > 0))
    fixed = target.exchange_latency_cycles + copy_vertices * target.copy_setup_cycles
    moving = np.maximum(sending, receiving)
    if target.exchange_chip_bytes_per_cycle:
        moving = np.maximum(moving, (moving > 0) * chip_limit_cycles(target, chip_bytes))
    return np.ceil(fixed + moving + copying)


def has_short_runs(target: Target, size: Count, runs: Count) -> Count:
    return runs * target.exchange_shortest_run_bytes > size


def local_copy_cycles(target: Target, transfers: list[Traffic]) -> Count:
    """Where no byte leaves its tile, a copy vertex does the work and nobody waits at a barrier."""
    copying = sum(copy_cycles(target, traffic) for traffic in transfers)
    return np.ceil(target.copy_setup_cycles + copying)


def exchange_code_bytes(target: Target, transfers: list[Traffic]) -> Count:
    messages = sum(traffic.received_messages + traffic.sent_messages for traffic in transfers)
    return (messages > 0) * target.exchange_step_code_bytes + messages * target.exchange_message_code_bytes


def copy_state_bytes(target: Target, transfers: list[Traffic], new: list[Traffic]) -> Count:
    """A copy vertex has a pointer to each end. Transfers that repeat share the descriptor of their runs."""
    uses, descriptors = (sum(traffic.copied_runs > 0 for traffic in own) for own in (transfers, new))
    return uses * 2 * target.vertex_pointer_bytes + descriptors * target.vertex_state_bytes


def transfer_code_key(transfer: Transfer) -> tuple[object, ...]:
    """Transfers that differ only in their addresses share their exchange code and descriptors."""
    source, destination = transfer.source, transfer.destination
    return source.layout.key, destination.layout.key, transfer.index, transfer.pads, source.dtype
