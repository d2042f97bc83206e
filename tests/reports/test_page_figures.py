"""Figures that the page and the summary derive from a profile."""

import html
import re

import numpy as np
import pytest
import torch

import tilesim
from browser_support import RUNS
from support import chip, figures, stack
from tilesim.reports.diff import Comparison
from tilesim.reports.energy import energy_by_kind
from tilesim.reports.liveness import OVERHEADS, live_bytes, overflowing_ops
from tilesim.reports.memory import tile_range_entries
from tilesim.reports.ops import mean_cycles, shares
from tilesim.reports.page import report_page
from tilesim.reports.perfetto import trace_json
from tilesim.reports.stages import slowest_text, stage_rows
from tilesim.reports.summary import summary
from tilesim.runtime.commands.models.loading import load_model


def words(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page.partition("<script")[0])).split())


@pytest.mark.parametrize("run", RUNS)
def test_each_tiles_buffers_at_its_step_make_its_peak(profiles, run):
    memory = profiles[run]["memory"]
    steps = np.array(memory["step_by_tile"])
    held = sum(
        np.array(memory["by_category"][kind][: len(steps)]) for kind in (*OVERHEADS, "scratch", "gaps")
    )
    for buffer in memory["buffers"]:
        tiles = [tile for first, last in buffer["tiles"] for tile in range(first, last + 1)]
        assert len(tiles) == buffer["tile_count"]
        held[tiles] += buffer["bytes_per_tile"] * np.isin(
            steps[tiles], range(buffer["live"][0], buffer["live"][1] + 1)
        )
    assert held.tolist() == memory["peak_by_tile"][: len(steps)]


def test_tiles_as_ranges():
    assert tile_range_entries(np.array([0, 2, 3, 4, 9])) == [[0, 0], [2, 4], [9, 9]]
    assert tile_range_entries(np.array([], np.int64)) == []


def test_liveness_counts_scratch():
    data = figures(lambda x: x.sort()[0], torch.ones(6, 64), options=chip(3))
    fullest, held = data["memory"]["fullest_tile"], live_bytes(data, on_fullest_tile=True)
    assert held["scratch"][fullest["step"]] == fullest["by_category"]["scratch"] > 0
    assert sum(held.values()).max() == fullest["bytes"] - fullest["by_category"]["gaps"]


def test_every_op_that_crosses_the_limit_is_named():
    model = torch.nn.Sequential(*(torch.nn.Linear(*own) for own in [(8, 900), (900, 8), (8, 8), (8, 700)]))
    data = figures(model, torch.ones(256, 8), options=chip(1))
    held = sum(live_bytes(data, on_fullest_tile=True).values())[1:-1]
    assert [step["peak_bytes"] for step in data["steps"]] == held.tolist()
    assert {name for name, _ in overflowing_ops(data)} == {"0/matmul", "1/matmul", "3/matmul"}
    assert re.search(r"Over the limit in 3 ops: .*3/matmul \(by ", " ".join(summary(data).split()))
    assert "It is over the limit in 3 ops" in words(report_page(data))


def test_no_step_holds_more_than_its_chips_peak(profiles):
    data = profiles["system"]
    peaks = np.reshape(data["memory"]["peak_by_tile"], (-1, data["target"]["tiles"])).max(axis=1)
    assert all(0 < step["peak_bytes"] <= peaks[data["ops"][step["op"]]["chip"]] for step in data["steps"])
    assert overflowing_ops(data) == []


@pytest.mark.parametrize(
    ("waiting", "text"),
    [
        (0, "Stage 1 is the slowest and sets the pace: 200 cycles of work."),
        (
            150,
            "Stage 0 is the slowest and sets the pace: 100 cycles of work and 150 of waiting for the host "
            "make 250. Waiting for the host is the cause: without it, stage 1 would be the slowest.",
        ),
    ],
)
def test_the_slowest_stage_has_its_sum_and_its_cause(profiles, waiting, text):
    data, times = profiles["pipeline"], [(100, waiting), (200, 0), (50, 0)]
    stages = [
        {**stage, "cycles": work, "host_cycles": waits}
        for stage, (work, waits) in zip(data["system"]["stages"], times, strict=True)
    ]
    data = {**data, "system": {**data["system"], "stages": stages}}
    assert text in words(report_page(data))
    assert text in " ".join(summary(data).split())
    assert re.findall(r'"n"><b>(\d+)</b>', report_page(data)) == [str(max(200, 100 + waiting))]


def test_the_stages_of_one_chip_are_slow_together(profiles):
    listed = stage_rows(profiles["system"])
    slowest = [row for row in listed if row["is_slowest"]]
    total = sum(row["cycles"] + row["host_cycles"] for row in slowest)
    assert total == max(row["turn_cycles"] or 0 for row in listed)
    assert f"make {total:,}" in slowest_text(profiles["system"])


def test_the_verdict_counts_the_macs_of_a_whole_call():
    data = figures(stack(2), torch.ones(24, 32), options=chip().deviceIterations(4).replicationFactor(2))
    assert f"A call has {2 * 24 * 32 * 32:,} MACs" in words(report_page(data))


@pytest.mark.parametrize("run", RUNS)
def test_shares_and_energies_add_up(profiles, run):
    data = profiles[run]
    assert sum(part.cycles for part in shares(data)) == mean_cycles(data["ops"])
    active = data["energy"]["joules"] - data["energy"]["joules_by_part"]["idle"]
    assert sum(joules for _, joules in energy_by_kind(data)) == pytest.approx(active)


def test_a_comparison_keeps_links_and_sums_among_replicas_out_of_the_layers(profiles):
    layers = {own.cycles.name for own in Comparison("ab", profiles["empty"], profiles["system"]).layers}
    assert {"(links between chips)", "(collectives among replicas)"} <= layers


def test_a_printed_comparison_has_room_for_slower_and_faster_layers():
    a, b = (figures(stack(24, 4), torch.ones(2, 4), options=chip(1)) for _ in range(2))
    for number, op in enumerate(op for op in b["ops"] if op["kind"] == "matmul"):
        op["cycles_by_phase"]["compute"] += 1 if number >= 22 else -5
    changes = re.findall(r"(?m)^\d+\.0 +\S+ +\S+ +(\S+)", Comparison("ab", a, b).text())
    assert changes == ["+1"] * 2 + ["-5"] * 18
    changes = re.findall(r"(?m)^\d+\.0 +\S+ +\S+ +(\S+)", Comparison("ab", b, a).text())
    assert changes == ["+5"] * 18 + ["-1"] * 2


@pytest.mark.parametrize("trains", [False, True])
def test_built_in_models_have_their_own_names(trains):
    found = [type(load_model(name, (), None, False, trains)[0]).__name__ for name in ("cnn", "resnet18")]
    assert found == ["SmallCNN", "ResNet18"]


@pytest.mark.long
def test_the_page_of_256_chips_stays_under_5_megabytes():
    options = tilesim.Options().deviceIterations(1024)
    data = figures(stack(256, 512, chips=256), torch.ones(1024 * 16, 512), options=options)
    assert len(report_page(data).encode()) < 5e6


def test_an_overflow_that_no_op_causes_says_what_does():
    heavy = figures(stack(3, 256), torch.ones(1, 256), options=chip(1))
    assert overflowing_ops(heavy) == []
    for text in (words(report_page(heavy)), summary(heavy)):
        assert "Weights, state and code alone take" in text
    memory = (data := figures(stack(), torch.ones(1, 32)))["memory"]
    memory["fullest_tile"]["by_category"]["gaps"] += 2**20
    memory["fullest_tile"]["bytes"] += 2**20
    assert "would have room but for 1 MiB of gaps" in words(report_page({**data, "fits": False}))


def test_a_trace_holds_names_as_letters(profiles, odd_name):
    assert odd_name.encode() in trace_json(profiles["plain"])
