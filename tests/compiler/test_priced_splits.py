"""Ops other than contractions choose their tiles by price."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import tilesim
from support import check, chip, chip_cycles, figures, kinds, tile_counts


def cycles(function, *inputs, tiles=1472):
    profile = figures(function, *inputs, options=chip(tiles))
    assert profile["fits"]
    return chip_cycles(profile)


@pytest.mark.parametrize("reduce", ["sum", "amax", "amin", "prod", "mean"])
def test_a_scatter_into_few_rows_shares_out_its_indices(reduce):
    def scatter(x, indices, updates):
        return x.scatter_reduce(0, indices, updates, reduce)

    inputs = torch.randn(5), torch.randint(4, (3001,)), 1 + torch.randn(3001) / 100
    ops = check(scatter, *inputs, options=chip(16)).profile().to_dict()["ops"]
    assert {op["plan"]["split"]["picks"] > 1 for op in ops if op["kind"] == "scatter"} == {True}


@given(tile_counts, st.integers(1, 9), st.integers(500, 3000))
def test_the_last_write_wins_however_the_writes_are_shared(tiles, rows, picks):
    indices, updates = torch.randint(rows, (picks,)), torch.arange(picks)
    last = torch.full((rows + 1,), -1).scatter_reduce(0, indices, updates, "amax")
    executor = tilesim.inferenceModel(lambda x, i, new: x.scatter(0, i, new), chip(min(tiles, 64)))
    assert executor(torch.full((rows + 1,), -1), indices, updates).equal(last)


def test_a_few_rows_of_a_half_buffer_are_updated_in_place():
    model = nn.Module()
    model.register_buffer("table", torch.zeros(4000, 64).half())
    model.forward = lambda indices, rows: model.table.index_add_(0, indices, rows)[3]
    executor = tilesim.inferenceModel(model, chip(8))
    assert executor(torch.tensor([3, 9, 3]), torch.ones(3, 64).half()).tolist() == [2] * 64
    assert sum(executor.profile().to_dict()["memory"]["peak_by_tile"]) < 1.5 * model.table.nbytes


@pytest.mark.parametrize(
    "histogram",
    [
        lambda x, indices: x.new_zeros(2).scatter_add(0, indices, x),
        lambda x, indices: x.new_zeros(2).index_put((indices,), x, accumulate=True),
        lambda x, indices: x.new_zeros(2).put(indices, x, accumulate=True),
    ],
)
def test_a_long_sum_of_halves_does_not_stall(histogram):
    executor = tilesim.inferenceModel(histogram, chip(1))
    assert executor(torch.ones(4096).half(), torch.zeros(4096, dtype=torch.long)).tolist() == [4096, 0]


@pytest.mark.parametrize(
    ("norm", "shape"),
    [
        (lambda: nn.LayerNorm(50), (3, 50)),
        (lambda: nn.GroupNorm(2, 6), (3, 6, 11)),
        (lambda: nn.BatchNorm1d(6).train(), (3, 6, 11)),
        (lambda: nn.InstanceNorm1d(6, affine=True), (3, 6, 11)),
    ],
)
def test_a_norm_takes_one_mean_and_one_variance(norm, shape):
    assert kinds(check(norm(), torch.randn(shape) + 30, tolerance=1e-3)).count("reduce") == 2


@pytest.mark.usefixtures("_without_audit")
def test_a_short_norm_needs_few_barriers():
    profile = figures(nn.LayerNorm(1600).half(), torch.ones(1, 1600).half(), options=chip(1472))
    assert profile["cycles"]["sync"] <= 3 * tilesim.Target.load().sync_cycles
    assert chip_cycles(profile) < 5000


def test_a_long_sum_goes_in_stages_and_a_short_one_does_not():
    long, short = (check(torch.sum, torch.rand(n), options=chip(200)) for n in (200_000, 30))
    assert [len(own.profile().to_dict()["ops"][0]["plan"]["stages"]) > 1 for own in (long, short)] == [
        True,
        False,
    ]


def test_squares_are_summed_in_one_op():
    assert kinds(check(lambda x: (x * x).sum(1), torch.randn(9, 70))) == ["reduce"]


@pytest.mark.usefixtures("_without_audit")
def test_costly_elements_are_spread_and_cheap_ones_are_not():
    def tiles(function):
        (op,) = figures(function, torch.ones(96), options=chip(1472))["ops"]
        return sum(last + 1 - first for first, last in op["tiles"])

    assert (tiles(torch.sin), tiles(torch.neg)) == (16, 3)


def test_a_slightly_finer_split_is_not_worth_an_exchange():
    def function(x):
        return x.relu().roll(3, 1) + x

    profile = figures(function, torch.ones(128, 2048).half(), options=chip(126))
    assert profile["cycles"]["sync"] == tilesim.Target.load().sync_cycles


@pytest.mark.parametrize("dtype", [torch.half, torch.float])
def test_a_scaled_addition_is_one_instruction(dtype):
    def step(x, y):
        return x.sub(y, alpha=0.3)

    x, y = torch.randn(2, 960, dtype=dtype)
    check(step, x, y, tolerance=torch.finfo(dtype).eps)
    assert cycles(step, x, y, tiles=2) == cycles(torch.sub, x, y, tiles=2)


@pytest.mark.usefixtures("_without_audit")
def test_codes_are_pooled_nearly_as_fast_as_halves():
    x, pool = torch.randn(2, 32, 56, 56), lambda x: F.max_pool2d(x, 3, 2)
    codes = torch.quantize_per_tensor(x, 0.1, 64, torch.quint8)
    assert cycles(pool, codes, tiles=16) < 2.5 * cycles(pool, x.half(), tiles=16)


def test_intermediate_values_take_memory():
    def scratch(function):
        memory = figures(function, *torch.ones(2, 4096), options=chip(1))["memory"]
        return memory["by_category"].get("scratch", [0])

    assert scratch(lambda x, y: (x + y).exp()) == [0]
    assert scratch(lambda x, y: (x + y) * (x - y)) == [4 * 4096]


def test_the_slabs_of_the_hosts_threads_cut_no_run():
    def exchange(function, x):
        slow_runs = chip(2, exchange_run_cycles=100, copy_run_cycles=100, exchange_shortest_run_bytes=0)
        return figures(function, x, options=slow_runs)["cycles"]["exchange"]

    assert exchange(lambda x: x + x.view(2, -1).flip(0).view(-1), torch.ones(128)) < 800
    assert exchange(lambda x: x.relu()[:, None] + x.exp(), torch.ones(64)) < 1000
