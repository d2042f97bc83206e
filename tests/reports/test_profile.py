import json
import pickle
import re
from collections import OrderedDict

import pytest
import torch
from torch import nn

import tilesim
from support import chip, chip_cycles, figures, small_cnn


def test_the_figures_add_up():
    data = figures(*small_cnn(), options=chip(37))
    cycles, memory = data["cycles"], data["memory"]
    assert json.loads(json.dumps(data)) == data
    assert cycles["total"] == cycles["compute"] + cycles["exchange"] + cycles["sync"] + cycles["host"]
    assert sum(op["cycles"] for op in data["ops"]) == chip_cycles(data)
    assert data["seconds"] == cycles["total"] / 1330e6
    assert data["samples_per_second"] == 2 / data["seconds"]
    assert [op["macs"] for op in data["ops"]] == [2 * 100 * 8 * 27, 0, 2 * 9 * 12 * 72, 2 * 5 * 108]
    assert sum(memory["fullest_tile"]["by_category"].values()) == max(memory["peak_by_tile"])
    assert min(memory["fullest_tile"]["by_category"].values()) >= 0
    assert all(0 <= first <= last < 37 for op in data["ops"] for first, last in op["tiles"])


def test_a_model_fits_exactly_when_its_peak_does():
    model, x = nn.MaxPool2d(2), torch.randn(1, 8, 32, 32)
    peak = max(figures(model, x)["memory"]["peak_by_tile"])
    assert torch.equal(tilesim.inferenceModel(model, chip(tile_bytes=peak))(x), model(x))
    assert not figures(model, x, options=chip(tile_bytes=peak - 1))["fits"]


def test_the_summary_has_the_headline_figures():
    profile = tilesim.estimate(*small_cnn(), options=chip(37))
    data, text = profile.to_dict(), str(profile)
    costliest = max(data["ops"], key=lambda op: op["cycles"])
    assert text.startswith("Fits on mk2 (37 tiles of 624 KiB, 1330 MHz)")
    assert f"{data['cycles']['total']:,} (compute" in text
    assert f"tile {data['memory']['fullest_tile']['tile']} with" in text
    assert text.split("Line\n")[1].split()[:2] == [costliest["name"], f"{costliest['cycles']:,}"]


def test_a_call_without_tensors_has_a_profile():
    assert "0 ops" in str(tilesim.estimate(lambda: None, options=chip()))


def test_out_of_memory_says_where_and_what_to_try():
    model = nn.Sequential(OrderedDict(small=nn.Linear(8, 1024), huge=nn.Linear(1024, 1024)))
    with pytest.raises(tilesim.OutOfMemoryError) as caught:
        tilesim.inferenceModel(model, chip(4))(torch.randn(1, 8))
    error = pickle.loads(pickle.dumps(caught.value))
    peaks, lines = error.profile.to_dict()["memory"]["peak_by_tile"], str(error).splitlines()
    assert lines[0].startswith(
        f"Out of memory on tile {peaks.index(max(peaks))}: {max(peaks)} bytes used but tiles only have 638976"
    )
    assert lines[2].split()[:4] == ["huge.weight", "1,048,576", "weight", "huge"]
    assert "weights alone take 4 MiB" in lines[lines.index("What to try:") + 1]


def test_steps_and_categories_add_up():
    model, x = small_cnn()
    data = figures(lambda x: torch.cond(x.sum() > 0, model, lambda x: x[:, 0, 0, :5] * 2, (x,)), x)
    steps, memory = data["steps"], data["memory"]
    for phase in ("compute", "exchange", "sync"):
        assert sum(step[phase] for step in steps) == data["cycles"][phase]
    assert data["host_transfers"][0]["end"] == steps[0]["start"]
    assert data["host_transfers"][-1]["end"] == data["cycles"]["total"]
    assert data["ops"][-1]["steps"][1] == len(steps)
    assert [*map(sum, zip(*memory["by_category"].values(), strict=True))] == memory["peak_by_tile"]
    assert min(memory["by_category"]["gaps"]) >= 0


def test_balance_counts_idle_tiles():
    data = figures(lambda x: x.cumsum(1), torch.ones(2, 16), options=chip(8))
    assert (data["ops"][0]["balance"], data["steps"][0]["busy"]) == (0.25, [100, 100, 0, 0, 0, 0, 0, 0])


def test_the_summary_keeps_sizes_whole_and_counts_one_op():
    text = str(tilesim.estimate(nn.Sequential(nn.Conv2d(3, 64, 3), nn.ReLU()), torch.empty(1, 3, 224, 224)))
    assert " in 1 op\n" in text
    assert text.isascii()
    assert not re.search(r"\n +(KiB|B)\b", text)
