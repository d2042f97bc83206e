import numpy as np
import pytest

from tilesim import Target
from tilesim.tiles.costs.contraction import methods, peak_macs_per_cycle
from tilesim.tiles.costs.exchange import Traffic, exchange_cycles
from tilesim.tiles.costs.vertex import vertex_cycles
from tilesim.tiles.numbers import FLOAT, HALF
from tilesim.tiles.program.vertices import Contract, Method, Window

MK2 = Target.load()
THREE_BY_THREE = Window((3, 3), (1, 1), (1, 1))


def product(positions, inputs=16, outputs=16):
    return Contract(Method("amp", 1, 16, 16), positions, (), 1, inputs, outputs, Window(), HALF, HALF)


# Timed on a Bow in the "IPU Peak Flops" notebook of graphcore-research/tessellate-ipu.
@pytest.mark.parametrize(("positions", "measured"), [(16, 402), (96, 716), (512, 2381), (2048, 8525)])
def test_one_pass_of_the_matrix_unit_takes_the_measured_time(positions, measured):
    assert vertex_cycles(MK2, product(positions)) == pytest.approx(measured, abs=20)


def test_channels_are_padded_to_panels_and_positions_to_workers():
    assert vertex_cycles(MK2, product(60, inputs=17)) == vertex_cycles(MK2, product(60, inputs=32))
    assert (
        vertex_cycles(MK2, product(55)) == vertex_cycles(MK2, product(60)) < vertex_cycles(MK2, product(61))
    )


def test_arrays_are_priced_as_single_vertices_are():
    counts = np.array([1, 7, 500])
    assert vertex_cycles(MK2, product(counts)).tolist() == [
        vertex_cycles(MK2, product(int(n))) for n in counts
    ]


@pytest.mark.parametrize("dtypes", [(FLOAT, FLOAT), (HALF, FLOAT), (HALF, HALF)])
@pytest.mark.parametrize("channels", [(1, 64, 64), (32, 1, 1), (8, 4, 4), (1, 1, 64)])
@pytest.mark.parametrize("window", [Window(), THREE_BY_THREE])
def test_no_method_beats_the_peak(dtypes, channels, window):
    positions = (60,) * len(window.size)
    macs = 60 * np.prod(positions) * window.taps * np.prod(channels)
    for method in methods(MK2, *dtypes, (1, *channels), window):
        cycles = vertex_cycles(MK2, Contract(method, 60, positions, *channels, window, *dtypes))
        assert macs / cycles < peak_macs_per_cycle(MK2, *dtypes), method


def test_slic_is_the_fastest_method_for_depthwise_halves():
    def cycles(method):
        return vertex_cycles(MK2, Contract(method, 1, (6, 56), 16, 1, 1, THREE_BY_THREE, HALF, HALF))

    assert min(methods(MK2, HALF, HALF, (1, 16, 1, 1), THREE_BY_THREE), key=cycles) == Method("slic", 4, 1, 1)


def test_exchange_rules():
    def cycles(**counts):
        return exchange_cycles(MK2, [Traffic(**counts)]) - MK2.exchange_latency_cycles

    assert cycles(received_bytes=4000) == cycles(received_bytes=4000, sent_bytes=4000) == 1000
    assert cycles(received_bytes=4000, shared_bytes=4000) == 500
    assert cycles(received_bytes=4000, received_runs=100) == 1000 + 300
    assert cycles(received_bytes=4000, copied_bytes=80, copied_runs=1) == 1000 + 288 + 10
    assert cycles(received_bytes=4000, received_runs=1000) == 1000 + 1700 + 2 * 288
    assert cycles(received_bytes=4000, received_runs=500) == 1000 + 1500 + 2 * 288
