"""The engine's transfers, against a twin that moves and counts one element at a time."""

from math import prod

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tilesim.simulator import _engine
from tilesim.simulator.routes import Routes, fills
from tilesim.tiles.costs.exchange import Traffic
from tilesim.tiles.numbers import INT, ceil_div
from tilesim.tiles.program.layout import Layout
from views import shapes, view_chains

UNTOUCHED = -99


@st.composite
def layouts(draw, shape, stored):
    step = tuple(draw(st.integers(ceil_div(size, 3), size + 1)) for size in shape)
    grid = tuple(map(ceil_div, shape, step))
    ways = draw(st.integers(1, 4))
    is_cut = stored or draw(st.booleans())
    block = step if is_cut else tuple(max(1, size + draw(st.integers(-1, 2))) for size in step)
    tiles = np.random.default_rng(draw(st.integers(0, 9))).permutation(ways * prod(grid)).reshape(ways, *grid)
    layout = Layout.of(shape, block, tiles, step)
    return layout.cut(ceil_div(prod(block), ways)) if is_cut else layout


def pieces(layout, tensor, padding=0):
    """What each piece of a layout holds, as `[way, block, element]`."""
    held = np.full((layout.shards, prod(layout.grid), layout.chunk), padding, INT.storage)
    for number, position in enumerate(np.ndindex(layout.grid)):
        part = tensor[
            tuple(
                slice(p * s, p * s + b) for p, s, b in zip(position, layout.step, layout.block, strict=True)
            )
        ]
        widths = [(0, b - n) for b, n in zip(layout.block, part.shape, strict=True)]
        flat = np.pad(part, widths, constant_values=padding).ravel()
        if layout.is_cut:
            flat = np.pad(flat, (0, layout.shards * layout.chunk - flat.size), constant_values=padding)
        held[:, number] = flat.reshape(-1, layout.chunk)
    return held


def addresses(held):
    return held.ctypes.data + np.arange(prod(held.shape[:2])).reshape(held.shape[:2]) * held.strides[1]


@settings(max_examples=settings().max_examples * 12)
@given(st.data(), shapes, st.integers(1, 3))
def test_transfers_move_and_count_the_right_elements(data, shape, threads):
    index, twin = data.draw(view_chains(shape))
    source, destination = (
        data.draw(layouts(shape, stored=True)),
        data.draw(layouts(index.shape, stored=False)),
    )
    route, fill = Routes().between(source, destination, index), fills(index, INT)

    numbers = np.arange(prod(shape)).reshape(shape)
    sent, expected = pieces(source, numbers, UNTOUCHED), pieces(destination, twin)
    # The first move walks the route, and the second finds cached as much of it as there was room for.
    cache = _engine.RouteCache(route, np.array([data.draw(st.sampled_from([2**20, 2**20, 200]))]))
    for _ in range(2):
        received = np.full_like(expected, UNTOUCHED)
        move = _engine.Move(route, fill, 4, addresses(sent).ravel(), addresses(received), cache)
        _engine.run([(move, 0)], threads)
        np.testing.assert_array_equal(received, expected)

    holder = np.empty(numbers.size + 1, int)
    holder[sent.clip(-1)] = source.tiles.reshape(source.shards, -1, 1)
    holder[-1] = -1
    senders = holder[pieces(destination, twin, padding=-1).clip(-1)]
    receivers = destination.tiles.reshape(destination.shards, -1)
    is_remote = (senders >= 0) & (senders != receivers[..., None])
    tiles = max(source.tiles.max(), receivers.max()) + 1
    no_bus = np.zeros(receivers.shape, np.uint8)
    traffic = Traffic(
        *_engine.count_traffic(route, fill, 4, source.tiles.ravel(), receivers.copy(), no_bus, tiles)
    )
    np.testing.assert_array_equal(traffic.received_bytes[receivers], 4 * is_remote.sum(axis=2))
    np.testing.assert_array_equal(traffic.copied_bytes[receivers], 4 * (~is_remote).sum(axis=2))
    on_the_wire = senders[is_remote] if destination.is_cut else senders[0][is_remote.any(axis=0)]
    np.testing.assert_array_equal(traffic.sent_bytes, 4 * np.bincount(on_the_wire, minlength=tiles))
