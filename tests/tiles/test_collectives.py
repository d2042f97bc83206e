"""Routes, and the costs of rings against their closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilesim import Target
from tilesim.tiles.costs.collective import collective_cost
from tilesim.tiles.numbers import FLOAT
from tilesim.tiles.program.rings import rounds
from tilesim.tiles.topology import Topology

MK2 = Target.load("mk2")
METHODS = "one-way ring", "opposed rings", "meet in the middle"
ELEMENTS = 2**14  # on each tile
BYTES = 4 * ELEMENTS * MK2.tiles
shapes = st.sampled_from(["ladder", "torus", "row"])


def cost(members, kind="all-reduce", method="one-way ring", chips=1, **changes):
    topology = Topology(MK2.replace(**changes), chips, replicas=members)
    return collective_cost(topology, "replicas", 0, kind, method, FLOAT, np.full(MK2.tiles, ELEMENTS))


def cycles(size, gigabytes_per_second=MK2.link_gigabytes_per_second):
    return size / gigabytes_per_second * MK2.clock_mhz / 1000


@given(shapes, st.integers(2, 256), st.data())
def test_a_route_leads_from_its_sender_to_its_receiver(shape, size, data):
    topology = Topology(MK2.replace(topology=shape), size)
    sender, receiver = data.draw(st.lists(st.integers(0, size - 1), min_size=2, max_size=2, unique=True))
    route = topology.route(sender, receiver)
    links = [wire for wire in route if not wire.is_gateway]
    assert (len(links) < len(route)) == (sender // 64 != receiver // 64)
    assert [wire.receiver for wire in links[:-1]] == [wire.sender for wire in links[1:]]
    assert all(wire.receiver == receiver for wire in links[-1:])
    assert all(wire.sender % 64 == sender % 64 for wire in links[:1])


@pytest.mark.parametrize(("shape", "hops"), [("row", 15), ("ladder", 7), ("torus", 1)])
def test_the_distance_between_the_ends(shape, hops):
    assert len(Topology(MK2.replace(topology=shape), 16).route(0, 15)) == hops


@pytest.mark.parametrize("members", [2, 4, 6, 16, 64])
@pytest.mark.parametrize(("kind", "passes"), [("all-reduce", 2), ("reduce-scatter", 1), ("all-gather", 1)])
def test_a_ring_on_a_ladder(members, kind, passes):
    found, hops = cost(members, kind, topology="ladder"), passes * (members - 1)
    assert found.sent_bytes == pytest.approx(hops * BYTES / members, abs=2)
    assert found.streaming == pytest.approx(cycles(hops * BYTES / members), abs=2)
    latency = MK2.link_latency_microseconds * MK2.clock_mhz
    assert found.sync + found.latency == pytest.approx(hops * latency, abs=hops)


@pytest.mark.parametrize("members", [4, 8, 64])
def test_two_directions_halve_the_bytes_or_the_hops(members):
    one_way, opposed, meeting = (cost(members, method=method) for method in METHODS)
    assert (2 * opposed.streaming, opposed.latency) == (
        pytest.approx(one_way.streaming, abs=4),
        one_way.latency,
    )
    assert meeting.latency == one_way.latency * (members // 2) // (members - 1)
    assert meeting.streaming == pytest.approx(cycles(BYTES), abs=2)


def test_racks_reduce_among_themselves_first():
    within = cycles(2 * 63 / 64 * BYTES)
    # Each gateway carries the fragments of its four chips.
    across = cycles(4 * 2 * 3 / 4 * BYTES / 64, MK2.gateway_gigabytes_per_second)
    assert cost(256).streaming == pytest.approx(within + across, abs=4)
    assert cost(256, chips_per_gateway=2).streaming == pytest.approx(within + across / 2, abs=4)


@given(shapes, st.integers(2, 40), st.integers(1, 6), st.sampled_from(METHODS))
def test_every_member_ends_with_each_term_once(shape, members, chips, method):
    topology = Topology(MK2.replace(topology=shape, chips_per_rack=8), chips, replicas=members)
    held = np.eye(members, dtype=int)[:, None].repeat(2 * members, 1)  # by member, half fragment and term
    for own in rounds(topology, "replicas", 0, "all-reduce", method):
        for hop in range(own.hops):
            before = held.copy()
            for sender, receiver, halves in own.sends(hop):
                held[receiver, halves, :] = before[sender, halves] + own.adds * held[receiver, halves]
    assert (held == 1).all()
