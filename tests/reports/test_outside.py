"""Reports of links, off-chip memory, groups, and pipelines that train."""

import json

import pytest
import torch

import tilesim
from support import chip, figures, stack
from system_support import location, system


def test_the_summary_names_each_part(everything):
    text = " ".join(str(everything).split())
    for part in (
        "on 12 chips",
        "5 stages work at once, as a pipeline, each on a group of 2 chips",
        "recomputation of each stage",
        "(forward and backward",
        "Links ",
        "Off-chip ",
        "Bound by",
        "Tensor parallelism is not validated",
        "latency of off-chip memory is not validated",
    ):
        assert part in text
    assert text.count("(the update, once in 6 iterations)") == 3


def test_the_phases_add_up(everything):
    data = everything.to_dict()
    cycles = data["cycles"]
    assert sum(cycles[phase] for phase in ("compute", "exchange", "sync", "host")) == cycles["total"]
    assert 0 < data["links"]["cycles"] < cycles["exchange"]
    assert 0 < data["offchip"]["cycles"] < cycles["host"]
    assert all(0 < data[part]["use"] < 1 for part in ("links", "offchip"))


def test_the_files(everything, tmp_path):
    without_advice = tilesim.Profile(everything.to_dict())
    page = without_advice.save(tmp_path).read_text()
    assert "What leaves the chip?" in page
    assert str(tilesim.Profile.load(tmp_path)) == str(everything)
    events = [e for e in json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"] if e["ph"] == "X"]
    assert any(event["args"].get("kind") == "collective" for event in events)
    ends = {}
    for event in sorted(events, key=lambda event: (event["ts"], event["dur"])):
        assert event["ts"] >= ends.get(event["tid"], 0) - 2e-3, event
        ends[event["tid"]] = event["ts"] + event["dur"]


@pytest.mark.parametrize(
    ("options", "bound"),
    [
        (chip().enableSyntheticData(True), "chip"),
        (chip(), "host"),
        (chip(link_gigabytes_per_second=0.01).setTensorParallel(2).enableSyntheticData(True), "links"),
        (system(Weight=location()).enableSyntheticData(True), "offchip"),
    ],
)
def test_what_bounds_a_call(options, bound):
    assert figures(stack(2), torch.ones(1, 32), options=options)["bound"] == bound


def test_one_plain_chip_says_nothing_of_these():
    text = str(tilesim.estimate(stack(), torch.ones(1, 32), options=chip()))
    assert not any(word in text for word in ("Links", "Off-chip", "Bound", "validated"))


def test_a_sweep_varies_groups_streaming_and_topology(tmp_path):
    axes = {"tensor_parallel": [1, 4], "weight_streaming": ["off", "on"], "topology": ["Torus"]}
    options = chip(2, tile_bytes=2**17)
    rows = tilesim.sweep(stack(8, 128), torch.ones(1, 128), options=options, vary=axes, workers=0).rows
    assert [(row["fits"], row["chips_used"]) for row in rows] == [(False, 1), (True, 1), (True, 4), (True, 4)]
