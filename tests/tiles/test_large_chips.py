"""The rules that keep a chip much larger than the presets honest."""

import pytest
import torch
from torch import nn

import tilesim
from support import check, chip, figures
from tilesim.tiles.costs.exchange import barrier_cycles
from tilesim.tiles.target_file import PRESETS

MK2 = tilesim.Target.load()


def test_the_barrier_grows_with_the_side_of_a_chip_larger_than_the_presets():
    assert {barrier_cycles(tilesim.Target.load(name)) for name in PRESETS} == {150}
    assert [barrier_cycles(MK2.replace(tiles=n)) for n in (1, 4 * 1472, 65536)] == [150, 300, 1001]


def test_planner_and_simulator_pay_for_the_same_barrier():
    model, x = nn.Linear(64, 64), torch.ones(64, 64)
    usual, wide = (figures(model, x, options=chip(16, sync_tiles=n))["ops"][0] for n in (16, 1))
    assert wide == figures(model, x, options=chip(16, sync_cycles=600))["ops"][0]
    assert wide["cycles_by_phase"]["sync"] > usual["cycles_by_phase"]["sync"]


@pytest.mark.parametrize("limit", [1, 8, 32])
def test_no_exchange_beats_the_limit_of_the_chip_and_the_planner_knows(limit):
    model, x = nn.Conv2d(16, 32, 3), torch.randn(2, 16, 20, 20)
    options = chip(64, exchange_chip_bytes_per_cycle=limit)
    (op,) = check(model, x, options=options).profile().to_dict()["ops"]
    assert op["cycles_by_phase"]["exchange"] >= op["exchange_bytes"] / limit
    assert op["cycles"] == pytest.approx(op["plan"]["predicted"]["cycles"], rel=0.2)
    assert op["exchange_bytes"] < figures(model, x, options=chip(64))["ops"][0]["exchange_bytes"]


def test_a_limit_that_the_tiles_cannot_reach_costs_nothing():
    model, x = nn.Conv2d(16, 32, 3), torch.randn(2, 16, 20, 20)
    limited = figures(model, x, options=chip(64, exchange_chip_bytes_per_cycle=64 * 8))
    assert limited["cycles"] == figures(model, x, options=chip(64))["cycles"]
    assert MK2.replace(exchange_chip_bytes_per_cycle=None) == MK2


@pytest.mark.parametrize(
    ("model", "shape"), [(nn.Conv2d(64, 128, 3), (1, 64, 9, 9)), (nn.Linear(64, 256), (20, 64))]
)
def test_a_wider_matrix_unit_is_never_slower(model, shape):
    ops = (
        figures(model, torch.ones(shape), options=chip(256, amp_units_float=n))["ops"] for n in (16, 32, 128)
    )
    cycles = [op["plan"]["predicted"]["cycles"] for (op,) in ops]
    assert cycles == sorted(cycles, reverse=True)


def test_under_a_limit_a_larger_chip_leaves_tiles_idle_rather_than_slow_down():
    model, x = nn.Linear(256, 256).half(), torch.ones(512, 256).half()
    small, large = (figures(model, x, options=chip(n, exchange_chip_bytes_per_cycle=64)) for n in (64, 1024))
    assert large["ops"][0]["cycles"] <= small["ops"][0]["cycles"]


def test_the_limit_holds_for_loads_too():
    options = chip(16, exchange_chip_bytes_per_cycle=2, offchip_gigabytes_per_second=1000)
    options.TensorLocations.setWeightLocation(tilesim.TensorLocationSettings().useOnChipStorage(False))
    loads = figures(nn.Linear(256, 256), torch.ones(256), options=options)["offchip"]
    assert loads["cycles"] >= loads["bytes"] / 2 > 0
