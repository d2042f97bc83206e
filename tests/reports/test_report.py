import csv
import html
import io
import json
import re
from itertools import pairwise

import matplotlib
import pytest
import torch

import tilesim
from support import chip, chip_cycles, figures
from tilesim.reports.diff import Comparison
from tilesim.reports.liveness import live_bytes
from tilesim.reports.ops import repeats, rows, shares
from tilesim.reports.plots.lettering import lettering

PLOTS = ["cycles", "liveness", "memory", "roofline", "tiles", "timeline"]


def test_the_folder_has_every_file_and_no_other(report, data):
    names = {"report.html", "profile.json", "ops.csv", "trace.json", *(f"{name}.png" for name in PLOTS)}
    assert {path.name for path in report.iterdir()} == names
    assert data["advice"]


def test_the_page_stands_alone_and_keeps_names_as_text(report, data):
    page = (report / "report.html").read_text(encoding="utf-8")
    assert page.index("Fits</span>") < page.index("What should I change?") < page.index("<figure")
    assert all(html.escape(tip["title"]) in page for tip in data["advice"])
    assert all(address.startswith("#") for address in re.findall(r' (?:src|href)="(.{5})', page))
    assert "&lt;blink&gt;слой层" in page
    assert "<blink>" not in page
    assert page.count("</script>") == 2


def test_the_table_has_each_op_and_no_formula(report, data, odd_name):
    with open(report / "ops.csv", encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert len(table) == len(rows(data))
    assert sum(int(row["cycles"]) for row in table if not row["member_of"]) == chip_cycles(data)
    assert table[-1]["module"] == f"'{odd_name}"


def test_the_spans_of_a_track_never_overlap_and_cover_the_call(report, data):
    events = json.loads((report / "trace.json").read_bytes())["traceEvents"]
    tracks = {
        track["args"]["name"]: [
            (round(e["ts"] * 1000), round(e["dur"] * 1000))
            for e in events
            if (e["ph"], e.get("tid")) == ("X", track["tid"])
        ]
        for track in events
        if track["name"] == "thread_name"
    }
    assert {"Ops", "Phases", "Members, level 1", "MultiConv member 2"} <= set(tracks)
    assert all(a + length <= b for spans in tracks.values() for (a, length), (b, _) in pairwise(spans))
    assert sum(length for _, length in tracks["Phases"]) == pytest.approx(chip_cycles(data) / 1.33, abs=1)
    assert sum(tracks["Host out: output 0"][0]) == pytest.approx(data["seconds"] * 1e9, abs=1)


def test_shares_count_each_cycle_once(data):
    parts = list(shares(data))
    assert sum(part.cycles for part in parts) == chip_cycles(data)
    assert sum(part.macs for part in parts) == sum(op["macs"] for op in data["ops"])
    assert {"left", "right"} <= {part.op["module"] for part in parts if part.op["kind"] == "conv"}
    assert "blocks.*/matmul (3 ops)" in dict(repeats(parts))


def test_liveness_peaks_where_the_profile_says(data):
    fullest, held = data["memory"]["fullest_tile"], sum(live_bytes(data, on_fullest_tile=True).values())
    assert (held.argmax(), held.max()) == (fullest["step"], fullest["bytes"] - fullest["by_category"]["gaps"])


def test_plots_keep_names_as_text_under_any_style(data):
    with matplotlib.rc_context({"figure.autolayout": True, "svg.fonttype": "none"}):
        figure, drawing = tilesim.Profile(data).plot("tiles"), io.StringIO()
        figure.savefig(drawing, format="svg")
    assert "$x^{$&lt;/script&gt;&lt;blink&gt;слой" in drawing.getvalue()
    assert lettering("a\nb\U00013000", 40)["text"] in ("a\\nb\\U00013000", "a\\nb\U00013000")
    with pytest.raises(tilesim.Error, match="They are: memory, liveness"):
        tilesim.Profile(data).plot("pie")


def test_the_timeline_is_white_where_tiles_wait():
    profile = tilesim.estimate(lambda x: x.cumsum(1), torch.ones(2, 16), options=chip(8))
    picture = profile.plot("timeline").axes[1].images[0].get_array()
    assert (picture == 1).all(axis=(1, 2)).tolist() == [False] * 2 + [True] * 6


def test_a_model_without_ops_shows_itself_in_a_notebook():
    frame = tilesim.estimate(lambda: None, options=chip(4))._repr_html_()
    assert frame.count("<") == 2
    assert "A call has 0 MACs" in html.unescape(frame)


def test_the_summary_shows_stored_advice(data):
    assert data["advice"][0]["title"] in str(tilesim.Profile(data))
    assert "Advice" not in str(tilesim.Profile({**data, "advice": None}))


def test_a_comparison_adds_up_and_names_what_only_one_side_has(data, odd_name):
    other = figures(torch.nn.Sequential(torch.nn.Linear(4, 4)), torch.ones(2, 4))
    comparison = Comparison(("a", "<b>b"), data, other)
    change = sum(layer.cycles.difference for layer in comparison.layers)
    assert change == chip_cycles(other) - chip_cycles(data)
    lines = {line.split()[0]: line for line in comparison.text().splitlines() if line.strip()}
    assert "only in A" in lines[odd_name]
    assert "only in B" in lines["0"]
    assert not re.search("<blink>|<b>b", comparison.page())
    assert Comparison("ab", data, json.loads(json.dumps(data, sort_keys=True))).layers == []


def test_a_slow_model_does_not_run_zero_samples_a_second(data):
    slow = data | {"samples_per_second": 0.25}
    assert "0.25 samples/s" in str(tilesim.Profile(slow))
    assert "<strong>0.25</strong>" in html.unescape(tilesim.Profile(slow)._repr_html_())
    assert Comparison("ab", slow, slow).totals[0].cells[0] == "0.25"


def test_an_overflow_is_drawn_in_the_unit_of_the_limit():
    axes = tilesim.estimate(torch.relu, torch.ones(2**19), options=chip(1)).plot("memory").axes[0]
    assert (axes.get_ylabel(), axes.get_title("right")) == ("KiB", "limit 624 KiB (dashed)")


def test_the_page_says_what_its_figures_mean(report, data):
    page = (report / "report.html").read_text(encoding="utf-8")
    assert "For more samples a second" in page
    assert "more parts than there are samples" in page
    assert "only one runs" in page
    assert tilesim.Profile(data).plot("cycles").axes[1].get_title("left").startswith("Cycles by op")


def test_the_page_names_the_model_and_its_inputs():
    def blend(x, scale, rest):
        return x * scale + sum(rest)

    inputs = torch.ones(2, 3).half(), torch.tensor(2), [torch.ones(3)] * 6
    profile = tilesim.estimate(blend, *inputs, options=chip(2))
    assert profile.to_dict()["model"]["inputs"][0] == {"name": "x", "shape": [2, 3], "dtype": "float16"}
    page = html.unescape(profile._repr_html_())
    assert "blend(x: float16 2x3, scale: int64, " in page
    assert "and 2 more)" in page
    traced = torch.jit.trace(torch.nn.ReLU(), inputs[0])
    assert tilesim.estimate(traced, inputs[0], options=chip(2)).to_dict()["model"]["name"] == "ReLU"
