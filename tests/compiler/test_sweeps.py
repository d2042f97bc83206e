"""Sorts and scans, whose runs are chosen by price."""

from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import check, chip, chip_cycles, figures

SWEEPS = {"sort": torch.argsort, "top_k": lambda x: x.topk(10).indices, "sum": lambda x: x.cumsum(-1)}


@given(st.integers(1, 4), st.integers(1, 700), st.floats(0, 1), st.integers(1, 40))
def test_sorts_of_any_shape(rows, length, share, tiles):
    count = max(1, int(length * share**3))
    x = torch.randn(rows, length).round(decimals=1)
    check(lambda x: (x.argsort(stable=True), x.topk(count).values), x, options=chip(tiles))


@given(st.integers(1, 4), st.integers(1, 1200), st.integers(1, 9), st.integers(1, 40))
def test_scans_of_any_shape(outer, depth, inner, tiles):
    x = torch.randint(-3, 4, (outer, depth, inner)).float()
    check(lambda x: (x.cumsum(1), x.half().cumsum(1), *x.cummax(1)), x, options=chip(tiles), tolerance=0)


@pytest.mark.parametrize("tiles", [4, 64])
@pytest.mark.parametrize("name", ["sort", "top_k"])
def test_one_more_key_costs_about_the_same(name, tiles):
    for size in (256, 512, 4096):
        profiles = (figures(SWEEPS[name], torch.empty(n), options=chip(tiles)) for n in (size, size + 1))
        even, odd = map(chip_cycles, profiles)
        assert 0.95 * even < odd < 1.2 * even


@pytest.mark.parametrize("name", SWEEPS)
def test_more_tiles_shorten_one_row(name):
    profiles = [figures(SWEEPS[name], torch.empty(4096), options=chip(tiles)) for tiles in (1, 4, 64)]
    assert all(more < 0.7 * fewer for fewer, more in pairwise(map(chip_cycles, profiles)))


@pytest.mark.parametrize("name", SWEEPS)
def test_runs_fit_small_tiles(name):
    check(SWEEPS[name], torch.randperm(512).float(), options=chip(16, tile_bytes=10 * 1024))
