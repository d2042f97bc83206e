"""What a profile says of how far it can be trusted."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.ao.nn import quantized

import tilesim
from support import chip, chip_cycles, figures, sharded, small_cnn, stack
from tilesim.reports.accuracy import percent
from tilesim.reports.diff import Comparison
from tilesim.reports.evidence import BY_KIND
from tilesim.reports.page import report_page

POOL, IMAGE = nn.MaxPool2d(2), torch.ones(1, 8, 32, 32)


def cycles_by_kind(data):
    return {own["kind"]: own["cycles"] for own in data["accuracy"]["kinds"]}


def summary(data):
    return " ".join(str(tilesim.Profile(data)).split())


def test_each_cycle_counts_once_for_its_innermost_op(data):
    cycles = cycles_by_kind(data)
    (loop,) = [op for op in data["ops"] if op["kind"] == "loop"]
    assert sum(cycles.values()) == chip_cycles(data)
    assert cycles["loop"] == loop["cycles"] - sum(member["cycles"] for member in loop["members"])
    assert cycles["multiconv"] == data["ops"][0]["cycles"]
    share = data["accuracy"]["backed_share"]
    assert share == (cycles["multiconv"] + cycles["matmul"]) / chip_cycles(data)
    assert f"{share:.0%} of the on-chip cycles" in summary(data)
    assert f"matmul {BY_KIND['matmul'].median_error:.0%}" in summary(data)
    assert "elementwise" in summary(data).partition("Without figures: ")[2].partition(".")[0]
    assert f"{share:.0%} of the on-chip cycles" in report_page(data)
    assert BY_KIND["multiconv"].reference in report_page(data)


def test_only_the_costlier_side_of_a_branch_counts():
    model, x = small_cnn()
    data = figures(
        lambda x: tilesim.cond(x[0, 0, 0, 0] > 0, model, [x], lambda: x[:, 0, 0, :5].cumsum(1), []), x
    )
    assert sum(cycles_by_kind(data).values()) == chip_cycles(data)
    assert "conv" in cycles_by_kind(data)
    assert "scan" not in cycles_by_kind(data)


def test_links_have_no_figures():
    data = figures(stack(chips=2), torch.ones(4, 32), options=sharded().deviceIterations(2))
    assert sum(cycles_by_kind(data).values()) == sum(op["cycles"] for op in data["ops"])
    assert [own["evidence"] for own in data["accuracy"]["kinds"] if own["kind"] == "link"] == [None]


@pytest.mark.filterwarnings("ignore")
def test_integer_products_have_no_figures():
    data = figures(quantized.Linear(8, 8), torch.quantize_per_tensor(torch.ones(2, 8), 0.1, 3, torch.quint8))
    assert "matmul" not in cycles_by_kind(data)
    assert "integer matmul" in summary(data).partition("Without figures: ")[2]


def test_a_share_is_not_rounded_to_none_or_all():
    assert [*map(percent, (0, 0.001, 0.5, 0.999, 1))] == ["0%", "<1%", "50%", ">99%", "100%"]


@pytest.mark.parametrize(
    ("preset", "changes", "listed"),
    [
        ("c600", {"name": "mine"}, {}),
        ("mk1", {"tiles": 8, "sync_cycles": 1}, {"tiles": 8, "sync_cycles": 1}),
        ("bow", {"clock_mhz": 900}, {"clock_mhz": 900}),
        ("mk2", {"clock_mhz": 1850}, {"clock_mhz": 1850}),
        ("mk2", {"element_cycles": {"exp": (7, 9)}}, {"element_cycles.exp": [7, 9]}),
    ],
)
def test_a_changed_chip_is_named_with_its_changes(preset, changes, listed):
    data = figures(
        POOL, IMAGE, options=tilesim.Options().setTarget(tilesim.Target.load(preset).replace(**changes))
    )
    assert (data["target"]["preset"], data["target"]["changes"]) == (preset, listed)
    assert (f"changes to {preset}: {' and '.join(listed)}" in summary(data)) == bool(listed)


def test_every_report_names_all_changes_with_their_values():
    names = "sync_cycles", "amp_units_mixed", "amp_units_half", "slic_taps", "stack_bytes", "workers"
    profile = tilesim.estimate(POOL, IMAGE, options=chip(**dict.fromkeys(names, 64)))
    data = profile.to_dict()
    comparison = Comparison("ab", figures(POOL, IMAGE), data)
    for text in (str(profile), repr(profile), report_page(data), comparison.text(), comparison.page()):
        assert [name for name in names if f"{name}=64" not in text] == []


@pytest.mark.parametrize(
    ("fullness", "fits", "is_close"),
    [(0.89, True, False), (0.91, True, True), (1.09, False, True), (1.11, False, False)],
)
def test_a_verdict_near_the_limit_is_close(fullness, fits, is_close, monkeypatch):
    monkeypatch.setattr("tilesim.reports.accuracy.MEMORY_MARGIN", 0.1)
    peak = max(figures(POOL, IMAGE, options=chip(1))["memory"]["peak_by_tile"])
    options = chip(1, tile_bytes=int(peak / fullness))
    data = figures(POOL, IMAGE, options=options)
    assert (data["fits"], data["close_to_limit"]) == (fits, is_close)
    assert summary(data).startswith("Fits on" if fits else "Does not fit on")
    texts = [
        str(tilesim.Profile(data)).splitlines()[0],
        report_page(data),
        Comparison("ab", data, data).text(),
    ]
    assert all(("but it is close" in text) == is_close for text in texts)
    assert summary(data).count("within 10% of the limit") == is_close
    sweep = tilesim.sweep(POOL, IMAGE, vary={"tiles": [1]}, options=options, workers=0, progress=False)
    assert (sweep.rows[0]["close_to_limit"], "(close)" in repr(sweep)) == (is_close, is_close)
    if not fits:
        with pytest.raises(tilesim.OutOfMemoryError) as caught:
            tilesim.inferenceModel(POOL, options)(IMAGE)
        assert ("the model may fit" in str(caught.value)) == is_close


def test_an_older_profile_claims_nothing(data):
    old = tilesim.Profile.load(Path(__file__).parents[1] / "formats" / "one_chip.json").to_dict()
    assert "published" not in summary(old) + report_page(old)
    assert "Fits" in Comparison("ab", old, data).page()


def test_what_a_file_says_stays_text(data, tmp_path):
    odd = "<blink>\x1b"
    data["target"] |= {"preset": odd, "changes": {odd: 1}}
    data["accuracy"]["kinds"][0] |= {
        "kind": odd,
        "evidence": {"median_error": 1.0, "rows": 1, "reference": odd},
    }
    (tmp_path / "profile.json").write_text(json.dumps(data))
    profile = tilesim.Profile.load(tmp_path)
    assert "\x1b" not in str(profile)
    assert "<blink>" not in report_page(profile.to_dict())
