"""What a sweep computes, refuses and writes. Points run in this process."""

import csv
import itertools
import json
import sys
from contextlib import closing

import numpy as np
import pytest
import torch
from torch import nn

import tilesim
from tilesim import Error, Options, Sweep, Target
from tilesim.runtime.cli import main
from tilesim.runtime.sweeps import pools
from tilesim.runtime.sweeps.file import read_axes
from tilesim.runtime.sweeps.journal import Journal

SMALL = Target.load().replace(tiles=8)
X = torch.zeros(2, 32)


def net():
    return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 8)).eval()


def small():
    return Options().setTarget(SMALL)


def sweep(model, *args, **settings):
    return tilesim.sweep(model, *args, **{"options": small(), "workers": 0, "progress": False, **settings})


def assert_estimated(row, model, x, options):
    data = tilesim.estimate(model, x, options=options).to_dict()
    assert row["error"] is None
    assert (row["fits"], row["cycles"], row["samples_per_second"], row["fullest_tile_bytes"]) == (
        data["fits"],
        data["cycles"]["total"],
        data["samples_per_second"],
        max(data["memory"]["peak_by_tile"]),
    )


@pytest.fixture
def evaluated(monkeypatch):
    """The graph that each evaluated point was sent."""
    graphs, evaluate = [], pools.evaluate
    monkeypatch.setattr(
        pools, "evaluate", lambda graph, *rest: graphs.append(graph) or evaluate(graph, *rest)
    )
    return graphs


def test_rows_equal_estimates():
    model = net()
    rows = sweep(model, X, vary={"batch": [1, 16], "precision": [torch.half, "FP32"], "iterations": 3}).rows
    assert [(row["batch"], row["precision"]) for row in rows] == [
        *itertools.product([1, 16], ["float16", "float32"])
    ]
    for row in rows:
        dtype = getattr(torch, row["precision"])
        x = torch.zeros(3 * row["batch"], 32, dtype=dtype)
        assert_estimated(row, net().to(dtype), x, small().deviceIterations(3))
    assert model[0].weight.dtype == torch.float32


def test_options_and_target_fields_apply_on_top_of_the_preset():
    vary = {"Tile-Bytes": "64KiB", "target": "mk1", "tiles": np.array([4]), "memory_proportion": 0.05}
    vary |= {"partials": "half", "clock_mhz": 900, "exchange_bytes_per_cycle": 2}
    model, x = net().half(), torch.zeros(256, 32).half()
    chip = Target.load("mk1").replace(tiles=4, tile_bytes=65536, clock_mhz=900, exchange_bytes_per_cycle=2)
    options = Options().setTarget(chip).setAvailableMemoryProportion({"IPU0": 0.05})
    options.Precision.setPartialsType(torch.half)
    assert_estimated(sweep(model, x, vary=vary).rows[0], model, x, options)


def test_the_inputs_hold_the_iterations_of_the_options():
    model, options = net(), small().deviceIterations(2)
    rows = sweep(model, X, vary={"iterations": [2, 5]}, options=options).rows
    assert_estimated(rows[0], model, X, options)
    assert_estimated(rows[1], model, torch.zeros(5, 32), small().deviceIterations(5))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "wrap",
    [lambda m: lambda x: m(x), torch.jit.script, lambda m: torch.export.export(m, (X,))],
    ids=["lambda", "script", "export"],
)
def test_precision_of_other_kinds_of_model(wrap):
    model = net()
    [row] = sweep(wrap(model), X, vary={"precision": "float16"}).rows
    assert_estimated(row, net().half(), X.half(), small())
    assert model[0].weight.dtype == torch.float32


def test_precision_leaves_tied_weights_tied():
    def tied():
        model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32))
        model[1].weight = model[0].weight
        return model

    assert_estimated(sweep(tied(), X, vary={"precision": "half"}).rows[0], tied().half(), X.half(), small())


def test_chips_and_replicas_equal_estimates():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(128, 128), nn.ReLU()) for _ in range(3)))
    chip, x = SMALL.replace(tiles=2, tile_bytes=96 * 1024), torch.zeros(1, 128)
    vary = {"target": chip, "chips": [1, 3, "Auto"], "replicas": 2, "iterations": 3, "batch": 2}
    rows = sweep(model, x, vary=vary).rows
    assert [(row["chips_used"], row["fits"]) for row in rows] == [(2, False), (6, True), (4, True)]
    for row in rows:
        options = Options().setTarget(chip).setChips(row["chips"]).replicationFactor(2).deviceIterations(3)
        assert_estimated(row, model, torch.zeros(12, 128), options)
        assert row["sram_bytes"] == row["chips_used"] * chip.tiles * chip.tile_bytes


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("wrap", [lambda m: m, torch.jit.script], ids=["module", "with a script"])
def test_blocks_reach_the_workers_and_the_journal(wrap, tmp_path):
    model = net()
    model[0] = wrap(model[0])
    sweep(model, X, vary={"iterations": 2}, directory=tmp_path)
    tilesim.BeginBlock(model[2], ipu_id=1)
    [row] = sweep(model, X, vary={"iterations": 2}).rows
    assert row["chips_used"] == 2
    assert_estimated(row, model, torch.zeros(4, 32), small().deviceIterations(2))
    with pytest.raises(Error, match="another model"):
        sweep(model, X, vary={"iterations": 2}, directory=tmp_path)


def test_updatable_buffers_stay_out_of_folding():
    model, x = nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)).eval(), torch.zeros(1, 4, 8)
    options = small().updatableNamedBuffers(["1.running_mean"])
    assert_estimated(sweep(model, x, vary={"tiles": 8}, options=options).rows[0], model, x, options)


def test_a_graph_is_captured_once_and_sent_without_weights(evaluated):
    batches, layer = [], nn.Linear(32, 4096)

    def model(x):
        batches.append(len(x))
        return layer(x)

    sweep(model, X, vary={"tiles": [4, 8], "batch": [2, 3], "iterations": [1, 2], "precision": "float32"})
    assert batches == [2, 3]
    assert len(evaluated) == 8
    assert max(map(len, evaluated)) < layer.weight.nbytes / 100


def test_a_graph_names_none_of_the_users_modules(evaluated):
    result = sweep(lambda x: x.T.clone(memory_format=torch.contiguous_format) + 1, X, vary={"tiles": 4})
    assert result.best
    assert b"contiguous_format" in evaluated[0]
    assert b"conftest" not in evaluated[0]


def test_failures_are_rows_and_the_best_fits():
    layer = nn.Linear(32, 512)

    def model(x):
        if len(x) == 3:
            raise ValueError("not three")
        return layer(x)

    result = sweep(model, X, vary={"batch": [2, 3, 4096], "tile_bytes": ["128KiB"]})
    assert [row["fits"] for row in result.rows] == [True, None, False]
    assert result.rows[2]["samples_per_second"] > result.best["samples_per_second"]
    assert "#2 failed: " + __file__ in str(result)
    assert "ValueError: not three" in result.rows[1]["error"]
    assert "Fastest that fits: batch=2, tile_bytes=128KiB" in str(result)


def test_a_failure_in_planning_is_a_row(tmp_path):
    options = small().disallowOps("aten::relu")
    result = sweep(net(), X, vary={"tiles": 4}, options=options, directory=tmp_path)
    assert "aten::relu" in result.rows[0]["error"]
    assert "was called at" not in result.rows[0]["error"]
    assert result.best is None
    assert str(result).endswith("Nothing fits, among 1 point.")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vary": {"bacth": [1]}}, "Did you mean 'batch'"),
        ({"vary": {"clock": [1]}}, "Did you mean 'clock_mhz'"),
        ({"vary": {"batch": [1, 0]}}, "Bad value 0 for batch"),
        ({"vary": {"batch": [1.5]}}, "whole number"),
        ({"vary": {"batch": [True]}}, "give a number"),
        ({"vary": {"batch": []}}, "has no values"),
        ({"vary": {"batch": 1, "Batch": 2}}, "given twice"),
        ({"vary": {"memory_proportion": [float("nan")]}}, "from 0 to 1"),
        ({"vary": {"precision": ["int8"]}}, "float16, bfloat16 or float8"),
        ({"vary": {"tiles": [10**6]}}, "between 1 and 65,536"),
        ({"vary": {"tiles": ["1", "024"]}}, "commas separate values"),
        ({"vary": {"tile_bytes": ["64kB"]}}, "256KiB"),
        ({"vary": {"chips": [999]}}, "Bad value 999 for chips"),
        ({"vary": {"replicas": [999]}}, "Bad value 999 for replicas"),
        ({"vary": {"target": ["mk9"]}}, "Unknown target"),
        ({"vary": {"batch": range(1, 999), "tiles": range(1, 999)}}, "996,004 points.*limit is 10,000"),
        ({"vary": {"batch": itertools.count(1)}}, "limit of 10,000"),
        ({"vary": {}}, "varies nothing"),
        ({"vary": ["batch"]}, "must be a dict"),
        ({"vary": "missing.toml"}, "Cannot read"),
        ({"vary": {"batch": 1}, "tiles": [4]}, "axes belong in vary"),
        ({"vary": {"batch": 1}, "scheduler": ""}, "address is empty"),
        ({"vary": {"batch": 1}, "workers": -1}, "number of processes"),
        ({"vary": {"batch": 1}, "scheduler": "unused"}, "either workers or a scheduler"),
    ],
)
def test_bad_settings_are_refused_before_any_work(settings, message, tmp_path):
    with pytest.raises(Error, match=message):
        sweep(lambda x: pytest.fail("captured"), X, directory=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_a_cluster_without_dask_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(Error, match=r"\[cluster\]"):
        sweep(torch.relu, X, vary={"tiles": 4}, workers=None, scheduler="unused")


def test_pareto_front_and_files(tmp_path):
    def row(name, speed, tile, seconds, fits=True):
        figures = {"samples_per_second": speed, "fullest_tile_bytes": tile, "seconds": seconds, "cycles": 1}
        return {"target": name, "fits": fits, "chips_used": 1, "sram_bytes": 100, **figures}

    rows = [row("lean", 10, 10, 5), row("quick", 20, 60, 1), row("beaten", 20, 55, 4), row("=top", 30, 50, 3)]
    result = Sweep(["target"], [*rows, row("over", 99, 101, 1, False), {"target": "层", "error": "-a,\n b"}])
    assert [row["target"] for row in result.rows if row["pareto"]] == ["lean", "quick", "=top"]
    assert result.best["target"] == "=top"
    with result.save(tmp_path).open(encoding="utf-8-sig", newline="") as file:
        saved = list(csv.DictReader(file))
    assert (saved[3]["target"], saved[3]["samples_per_second"]) == ("'=top", "30")
    assert (saved[5]["target"], saved[5]["fits"], saved[5]["error"]) == ("层", "", "'-a,\\n b")
    assert (tmp_path / "pareto.png").read_bytes().startswith(b"\x89PNG")
    assert [axes.lines[0].get_xydata().tolist() for axes in result.plot().axes] == [
        [[10, 10], [50, 30]],
        [[1, 20], [3, 30]],
    ]


def test_rows_have_the_phases_the_energy_and_the_peak_rate(tmp_path):
    vary = {"amp_units_float": [16, 128], "replicas": 2, "batch": 2}
    result = sweep(net(), X, vary=vary, directory=tmp_path)
    data = tilesim.estimate(net(), X.repeat(2, 1), options=small().replicationFactor(2)).to_dict()
    plain, wide = result.rows
    assert all(
        plain[f"cycles_{phase}"] == data["cycles"][phase] for phase in ("compute", "exchange", "sync", "host")
    )
    assert all(plain[key] == data["energy"][key] for key in ("joules", "joules_per_sample", "watts"))
    assert plain["used_bytes"] == sum(data["memory"]["peak_by_tile"])
    assert (
        plain["peak_teraflops"] == wide["peak_teraflops"] / 8 == pytest.approx(2 * 62.6 * 8 / 1472, rel=1e-3)
    )
    assert wide["target_changes"] == "tiles=8 amp_units_float=128"
    assert "Changed from the preset: tiles=8\n" in str(result)
    assert result.plot().axes[-1].get_xlabel() == "Peak rate (TFLOP/s)"
    assert plain["pareto"]
    assert sweep(net(), X, vary=vary, directory=tmp_path).rows == result.rows


def test_no_limit_on_the_exchange_is_not_drawn_as_the_lowest():
    result = sweep(net(), X, vary={"exchange_chip_bytes_per_cycle": [None, 1, 4]})
    assert result.plot("exchange_chip_bytes_per_cycle").axes[0].lines[0].get_xdata().tolist() == [1, 4]


def test_the_plot_takes_any_columns():
    def row(tiles, speed, watts):
        sizes = {"fullest_tile_bytes": 1, "sram_bytes": 1, "seconds": 1}
        return {
            "tiles": tiles,
            "target": "a",
            "fits": True,
            "samples_per_second": speed,
            "watts": watts,
            **sizes,
        }

    result = Sweep(["tiles", "target"], [row(1, 10, 5), row(2, 20, 3), row(3, 15, 4), row(4, 30, 9)])

    def fronts(*columns):
        return [axes.lines[0].get_xydata().tolist() for axes in result.plot(*columns).axes]

    assert fronts("watts") == [[[3, 20], [9, 30]]]
    assert fronts(["tiles", "samples_per_second"], "watts") == [[[1, 5], [2, 3]], [[30, 9], [20, 3]]]
    for name in ("wats", "target", "tokens_per_second"):
        with pytest.raises(Error, match=f"cannot show '{name}'.*It can show tiles, samples_per_second"):
            result.plot(name)


def test_resuming_runs_only_what_is_missing(tmp_path, evaluated):
    journal = tmp_path / "journal.jsonl"
    first = sweep(net(), X, vary={"tiles": [2, 4, 8]}, directory=tmp_path).rows
    journal.write_bytes(b"\xef\xbb\xbf" + journal.read_bytes().replace(b"\n", b"\r\n")[:-20])
    evaluated.clear()
    for _ in range(2):  # the line after the torn one must count too
        rows = sweep(net(), X, vary={"tiles": [2, 4, 8, 16]}, directory=tmp_path).rows
        assert len(evaluated) == 2
    assert [row["cycles"] for row in rows[:3]] == [row["cycles"] for row in first]


def test_chips_of_one_name_are_told_apart(tmp_path):
    sweep(torch.relu, X, vary={"target": SMALL}, directory=tmp_path)
    rows = sweep(torch.relu, X, vary={"target": [SMALL.replace(tiles=2), SMALL]}, directory=tmp_path).rows
    assert [(row["target"], row["sram_bytes"] // SMALL.tile_bytes) for row in rows] == [
        ("mk2 tiles=2", 2),
        ("mk2 tiles=8", 8),
    ]


def test_a_journal_takes_only_its_own_sweep(tmp_path):
    def again(model=lambda x: x + 1, x=X, **settings):
        return sweep(model, x, vary={"tiles": 4}, directory=tmp_path, **settings)

    again()
    journal = tmp_path / "journal.jsonl"
    kept = journal.read_bytes()
    for settings, message in (
        ({"model": lambda x: x + 2}, "another model"),
        ({"x": X.half()}, "other inputs"),
        ({"options": Options().setTarget(SMALL.replace(sync_cycles=1))}, "other options"),
    ):
        with pytest.raises(Error, match=message):
            again(**settings)
        assert journal.read_bytes() == kept
    for data, message in ((b'{"format": 2}\n', "has format 2"), (b"\x80notes", "not the journal")):
        journal.write_bytes(data)
        with pytest.raises(Error, match=message):
            again()
    journal.write_bytes(kept[:20])
    assert again().best["tiles"] == 4
    assert journal.read_bytes() == kept


def test_two_sweeps_cannot_share_a_folder(tmp_path):
    with closing(Journal(tmp_path, {})), pytest.raises(Error, match="Another sweep is writing"):
        sweep(torch.relu, X, vary={"tiles": 4}, directory=tmp_path)


def test_ctrl_c_keeps_what_is_done_even_without_a_directory(tmp_path, monkeypatch, evaluated, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    stops = [KeyboardInterrupt()]

    def model(x):
        if len(x) == 3 and stops:
            raise stops.pop()
        return x + 1

    with pytest.raises(KeyboardInterrupt, match="1 of 2 points"):
        sweep(model, X, vary={"batch": [2, 3]})
    [folder] = tmp_path.glob("tilesim-sweep-*")
    assert len((folder / "sweep.csv").read_text().splitlines()) == 2
    assert sweep(model, X, vary={"batch": [2, 3]}, directory=folder, progress=True).best["batch"] == 3
    assert len(evaluated) == 2
    assert "Resuming: 1 of 2 points are done.\n[2/2] batch=3: " in capsys.readouterr().err
    sweep(model, X, vary={"batch": 2})
    assert list(tmp_path.glob("tilesim-sweep-*")) == [folder]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file(tmp_path, encoding):
    (tmp_path / "mine.toml").write_text("tiles = 3")
    text = 'FORMAT = 1\r\nBatch = [1, 2, 1]\r\nprecision = "Float16"\r\nTarget = ["BOW", "mine.toml"]\r\n'
    (tmp_path / "sweep.toml").write_bytes(text.encode(encoding))
    chips = [Target.load("bow"), Target.load(tmp_path / "mine.toml")]
    assert read_axes(tmp_path / "sweep.toml") == {"batch": [1, 2], "precision": ["float16"], "target": chips}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2\nbatch = [1]", "reads format 1"),
        ("batch = range(4)", "not valid TOML"),
        ("[vary]\nbatch = [1]", r"Remove the line \[vary\]"),
        ("format = 1", "varies nothing"),
        ("batch = [[1]]", "Bad value"),
    ],
)
def test_bad_file(tmp_path, text, message):
    (tmp_path / "sweep.toml").write_text(text)
    with pytest.raises(Error, match=f"sweep.toml: .*{message}"):
        read_axes(tmp_path / "sweep.toml")


def test_command(tmp_path, monkeypatch, capsys):
    def command(line):
        monkeypatch.setattr(sys, "argv", ["tilesim", "sweep", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "loud.py").write_text("def f(x):\n    print('chatter')\n    return x.view(2, -1) + 1")
    (tmp_path / "axes.toml").write_text("format = 1\ntiles = [2, 4]\nbatch = [64]")
    start = "loud.py:f --input 2x3 --workers 0"
    code, out, _ = command(f"{start} --file axes.toml --batch 2,4 --batch 6 --vary sync-cycles=9 --json")
    data = json.loads(out)
    assert (code, data["best"]["batch"]) == (0, 6)
    assert [(row["tiles"], row["batch"], row["sync_cycles"]) for row in data["rows"]] == [
        *itertools.product([2, 4], [2, 4, 6], [9])
    ]
    written = {path.name for path in (tmp_path / "sweep-loud.py-f").iterdir()}
    assert written == {"journal.jsonl", "pareto.png", "sweep.csv"}
    plot = (tmp_path / "sweep-loud.py-f/pareto.png").read_bytes()
    line = f"{start} --file axes.toml --batch 2,4,6 --vary sync-cycles=9 --plot-y Watts --plot-x tiles,"
    drawn, draw = [], tilesim.Sweep.plot
    monkeypatch.setattr(tilesim.Sweep, "plot", lambda self, *axes: drawn.append(axes) or draw(self, *axes))
    assert command(f"{line}cycles_sync")[0] == 0
    assert drawn == [(["tiles", "cycles_sync"], "watts")]
    assert (tmp_path / "sweep-loud.py-f/pareto.png").read_bytes() != plot
    assert "Did you mean joules?" in command(f"{line}joule")[2]
    code, out, _ = command(f"{start} --batch 1")
    assert (code, "#1 failed: " in out) == (2, True)
    code, _, err = command("no-such-model --vary tiles")
    assert (code, "Cannot read --vary tiles" in err) == (2, True)


def test_a_journal_of_another_version_is_kept_and_not_mixed_in(tmp_path):
    def swept():
        vary = {"tiles": [2, 3]}
        return tilesim.sweep(torch.sin, torch.ones(4), vary=vary, directory=tmp_path, workers=0).rows

    rows, journal = swept(), tmp_path / "journal.jsonl"
    fresh = journal.read_text()
    old = fresh.replace('"tilesim": "', '"tilesim": "0').replace('"cycles": ', '"cycles": 1')
    journal.write_text(old)
    assert swept() == rows
    assert (journal.read_text(), [path.read_text() for path in tmp_path.glob("journal-*")]) == (fresh, [old])
