import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from support import line_of
from tilesim import Profile, load
from tilesim.runtime.cli import main

SOURCE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.drop = nn.Linear(6, 3), nn.Dropout()

    def forward(self, x, gain=None):
        print("chatter")
        return self.drop(self.fc(x)) * (1 if gain is None else gain)

class TwoFaced(nn.Module):
    def forward(self, x):
        return x + torch.compiler.is_exporting()

def with_example():
    return Net(), torch.randn(4, 6)

net = Net()
plain = nn.Sequential(nn.Linear(6, 3), nn.Unfold(1))
"""
LEARNERS = """
class Learner(Net):
    def forward(self, x, target):
        return nn.functional.mse_loss(super().forward(x), target)

class Noisy(Learner):
    def forward(self, x, target):
        return super().forward(x + torch.rand_like(x), target)

blank = nn.Linear(6, 3, device="meta")
"""


@pytest.fixture
def tilesim(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "nets.py").write_text(SOURCE)
    (tmp_path / "learners.py").write_text(SOURCE + LEARNERS)
    (tmp_path / "tiny.toml").write_text("tiles = 2\ntile_bytes = 16384")
    (tmp_path / "broken.py").write_text("import torch\nnet = = 1")
    np.save(tmp_path / "x.npy", np.ones((2, 6), np.float32))
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    (tmp_path / "cut.pt2").write_bytes(b"PK\x03\x04")

    def command(line):
        monkeypatch.setattr(sys, "argv", ["tilesim", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return command


def test_help_and_targets_start_without_torch():
    for args in (["--help"], ["run", "--help"], ["targets"]):
        result = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "tilesim", *args],
            capture_output=True,
            text=True,
            check=True,
        )
        assert "tilesim" in result.stdout or "c600" in result.stdout
        assert " torch\n" not in result.stderr


@pytest.mark.parametrize("command", ["", "run", "generate", "sweep", "plans", "report", "diff"])
def test_help_names_what_each_flag_takes(tilesim, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "300")
    assert not re.findall(r"<(?:bool|int|float|str|list|path)\b", tilesim(f"{command} --help")[1])


def test_run_prints_a_summary_and_the_verdict(tilesim):
    code, out, _ = tilesim("run cnn --batch 3 --target MK1")
    assert code == 0
    assert out.startswith("Fits on mk1 (1216 tiles")
    assert all(
        text in out for text in ("at batch 3", "features.stage2.0.conv", "builtin.py:", "Outputs match")
    )


@pytest.mark.parametrize(
    ("line", "samples"),
    [
        ("nets.py:Net --input 5x6", 5),
        ("nets.py:net --input 5,6 --input gain=5x1:int32 --batch 2", 2),
        ("nets.py:with_example", 4),
        ("nets.py:Net --input x.npy --batch 3", 3),
    ],
)
def test_models_from_a_file(tilesim, line, samples):
    code, out, _ = tilesim(f"run {line} --json")
    profile = json.loads(out)
    assert (code, profile["samples"], profile["verification"]["ok"]) == (0, samples, True)


class Exportable(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))

    def forward(self, x, *, gain):
        return {"y": self.inner(x) * gain}


def test_an_exported_program_keeps_its_lines(tilesim):
    program = torch.export.export(
        Exportable().eval(), (torch.randn(2, 3, 8, 8),), {"gain": torch.tensor(2.0)}
    )
    torch.export.save(program, "model.pt2")
    code, out, _ = tilesim("run model.pt2 --json")
    origin = json.loads(out)["ops"][0]["origins"][0]
    assert code == 0
    assert origin == {
        "op": "aten::conv2d",
        "source": line_of(Exportable.forward, "inner"),
        "module": "inner.0",
    }
    assert "fixed shapes" in tilesim("run model.pt2 --batch 5")[2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compile_a_script_and_load_it(tilesim):
    layer, x = nn.Linear(6, 3), torch.randn(2, 6)
    torch.jit.save(torch.jit.trace(layer, x), "layer.pt")
    assert tilesim("compile layer.pt --input 2x6 -o out/layer.tilesim")[0] == 0
    torch.testing.assert_close(load("out/layer.tilesim")(x), layer(x))
    assert "needs --output" in tilesim("compile cnn")[2]


def test_half_precision(tilesim):
    code, out, _ = tilesim("run cnn --dtype float16 --partials FLOAT16 --auto-multiconv --json")
    assert (code, json.loads(out)["ops"][0]["plan"]["partials"]) == (0, "float16")


def test_a_mismatch_exits_with_one(tilesim):
    code, out, _ = tilesim("run nets.py:TwoFaced --input 3")
    assert code == 1
    assert "Outputs differ" in out


def test_a_model_that_does_not_fit_is_estimated_but_not_run(tilesim):
    code, out, _ = tilesim("estimate cnn --target tiny.toml")
    assert code == 0
    assert out.startswith("Does not fit on tiny")
    assert "It then fits" in " ".join(out.split())
    assert "What to try" not in out
    code, _, err = tilesim("run cnn --target tiny.toml --report out")
    assert code == 2
    assert all(text in err for text in ("Out of memory on tile", "Advice", "Report: out/report.html"))
    assert not Profile.load("out").fits


def test_budgets(tilesim):
    command = "estimate nets.py:Net --input 2x6"
    data = json.loads(tilesim(f"{command} --json")[1])
    cycles, peak = data["cycles"]["total"], max(data["memory"]["peak_by_tile"])
    assert tilesim(f"{command} --max-cycles {cycles} --max-tile-bytes {peak}")[0] == 0
    code, out, err = tilesim(f"{command} --json --max-cycles {cycles - 1} --max-tile-bytes {peak - 1}")
    assert (code, json.loads(out), err.count("Over budget")) == (3, data, 2)
    code, _, err = tilesim("estimate nets.py:Net --input 2000x6 --target tiny.toml --max-cycles 1000000000")
    assert (code, "Over budget: the model does not fit" in err) == (3, True)


def test_report_and_diff_need_neither_the_model_nor_torch(tilesim, tmp_path):
    (tmp_path / "a.json").write_text(tilesim("estimate nets.py:Net --input 2x6 --json")[1])
    (tmp_path / "b.json").write_text(tilesim("run nets.py:Net --input 64x6 --json")[1])
    for line, text in (("report a.json", "Fits on mk2"), ("diff a-report b.json --html d.html", "\nfc ")):
        command = [sys.executable, "-X", "importtime", "-m", "tilesim", *line.split()]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        assert text in result.stdout
        assert " torch\n" not in result.stderr
        assert "pyplot" not in result.stderr
    assert "holds no advice" in (tmp_path / "a-report" / "report.html").read_text(encoding="utf-8")
    assert "Layer by layer" in (tmp_path / "d.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run resnet51", "Give one of cnn, resnet18, resnet50"),
        ("run nets.py", "nets.py:MyModel"),
        ("run absent.py:Net", "no file absent.py"),
        ("run nets.py:Nut", "It defines: Net, TwoFaced, with_example, net"),
        ("run nets.py:Net", "--input"),
        ("run nets.py:Net --input 2x7", "nets.py:12: RuntimeError"),
        ("run nets.py:Net --input 1 --input 1 --input 1", "too many positional"),
        ("run cnn --input 3by4", "Cannot read --input 3by4"),
        ("run cnn --input 3x4:float7", "Unknown type 'float7'"),
        ("run cnn --input pickled.npy", "Cannot read pickled.npy"),
        ("run cnn --batch 1000000000", "too large"),
        ("run nets.py:plain --input 2x7", "The model fails on these inputs: RuntimeError"),
        ("run broken.py:net", "broken.py:2: SyntaxError"),
        ("run cnn --input 1x3x8x8:float16", "mixes float16 and float32"),
        ("run cut.pt2", "Cannot read cut.pt2"),
        ("compile learners.py:blank --input 2x6 -o blank.tilesim", "no weights to save"),
        ("report absent", "Cannot read the profile absent: No such file"),
        ("diff tiny.toml tiny.toml", "tiny.toml: it is cut short, or not JSON"),
        ("estimate nets.py:Net --input 1x6 --report tiny.toml", "Cannot write tiny.toml/profile.json"),
        ("estimate cnn --target mk9", "Unknown target 'mk9'"),
        ("estimate cnn --chips 3 --tensor-parallel 2", "--chips 3 cannot be divided into groups of --tensor"),
        ("estimate cnn --io-tiles 7", "--io-tiles must be an even number"),
        ("estimate cnn --train --weights int8", "--dtype float8 and --weights are for inference"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(tilesim, line, message):
    code, out, err = tilesim(line)
    assert (code, out) == (2, "")
    assert message in err
    assert "Traceback" not in err


def test_a_printed_preset_is_a_valid_target_file(tilesim, tmp_path):
    (tmp_path / "copy.toml").write_text(tilesim("targets mk2")[1].replace("1472", "100"))
    assert tilesim("targets copy.toml")[1].split()[-7:-4] == ["mk2", "100", "624"]


def test_the_flags_for_groups_streaming_and_pipelines_that_train(tilesim):
    (tiny := Path("small.toml")).write_text("tiles = 8")
    code, out, _ = tilesim(f"run cnn --target {tiny} --tensor-parallel 2 --stream-weights")
    assert (code, "2 chips share each layer" in out, "Outputs match" in out) == (0, True, True)
    code, out, _ = tilesim(f"run cnn --target {tiny} --train --chips 2 --accumulate 3 --replicas 2")
    assert (code, "recomputation of each stage" in " ".join(out.split())) == (0, True)
    code, _, err = tilesim("estimate cnn --chips 3 --tensor-parallel 2")
    assert (code, "would work: 1, 3" in err) == (2, True)


def test_the_flags_for_several_chips(tilesim):
    code, out, _ = tilesim("run cnn --chips 2 --iterations 3 --replicas 2 --io-tiles 32 --batch 2 --json")
    data = json.loads(out)
    assert (code, data["samples"], len(data["cycles"]["chips"])) == (0, 12, 4)
    assert (data["system"]["is_pipelined"], data["ops"][0]["kind"]) == (True, "io_input")
    code, out, _ = tilesim("estimate cnn --chips AUTO --synthetic-data --json")
    assert (code, json.loads(out)["cycles"]["host"]) == (0, 0)
    code, _, err = tilesim("estimate cnn --chips lots")
    assert (code, 'or "auto"' in err) == (2, True)


def in_a_process(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **how):
    command = [sys.executable, "-m", "tilesim", *line.split()]
    return subprocess.run(command, stdout=stdout, stderr=stderr, text=True, **how)


# A table is flushed at once, a short file only at the end, and help is printed by the library.
PRINTING = ["targets", "targets bow", "--help"]


@pytest.mark.parametrize("line", PRINTING)
def test_a_full_disk_under_standard_output(line):
    with open("/dev/full", "w") as full:
        result = in_a_process(line, stdout=full)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert result.stderr.startswith("Error: Cannot write to standard output: No space left on device.")


@pytest.mark.parametrize("line", ["targets", "targets mk9", "walk"])
def test_a_full_disk_under_both_streams(line):
    with open("/dev/full", "w") as full:
        assert in_a_process(line, stdout=full, stderr=full).returncode == 2


@pytest.mark.parametrize("line", PRINTING)
def test_a_closed_pipe_ends_quietly(line):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        result = in_a_process(line, stdout=pipe)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_closed_standard_error_keeps_messages_out_of_the_result():
    result = in_a_process("targets mk9", preexec_fn=lambda: os.close(2))
    assert (result.returncode, result.stdout) == (2, "")


@pytest.mark.usefixtures("_without_audit")
def test_run_trains_a_built_in_model(tilesim, tmp_path):
    (tmp_path / "small.toml").write_text("tiles = 8")
    flags = "--train --optimizer AdamW --accumulate 2 --recompute --input 2x3x8x8 --target small.toml --json"
    code, out, _ = tilesim(f"run cnn {flags}")
    data = json.loads(out)
    assert (code, data["verification"]["ok"], data["samples"]) == (0, True, 4)
    assert 1 < data["loss"] < 5
    assert [data["training"][key] for key in ("optimizer", "accumulation", "recomputation")] == [
        "adamw",
        2,
        "checkpoints",
    ]
    assert any((op["module"], op["role"]) == ("head", "backward") for op in data["ops"])


@pytest.mark.parametrize(
    ("name", "text"), [("Learner", "Dropout was off"), ("Noisy", "Not checked against CPU")]
)
def test_run_shows_the_loss_of_a_model_that_draws_numbers(tilesim, name, text):
    code, out, _ = tilesim(f"run learners.py:{name} --train --input 2x6 --input 2x3 --target tiny.toml")
    assert (code, "\nLoss: " in out, text in out) == (0, True, True), out


def test_a_compiled_step_trains_and_equals_its_sweep(tilesim):
    flags = "learners.py:Learner --input 2x6 --input 2x3 --target tiny.toml"
    flags += " --train --state-type float16 --accumulate 2"
    data = json.loads(tilesim(f"compile {flags} --optimizer momentum -o step.tsx --json")[1])
    rows = json.loads(tilesim(f"sweep {flags} --optimizer sgd,momentum --workers 0 --json")[1])["rows"]
    assert rows[0]["cycles"] < rows[1]["cycles"] == data["cycles"]["total"]
    executor = load("step.tsx")
    losses = [float(executor(torch.ones(4, 6), torch.zeros(4, 3))) for _ in range(40)]
    assert sum(losses[-10:]) < sum(losses[:10]) / 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run cnn --optimizer adam", "--optimizer is for training. Add --train"),
        ("estimate cnn --accumulate 1", "--accumulate is for training"),
        ("sweep cnn --recompute", "recomputation is for training"),
        ("estimate nets.py:with_example --train", "Couldn't find a loss"),
        ("estimate nets.py:TwoFaced --train --input 2", "no parameters to train"),
    ],
)
def test_mistakes_in_training(tilesim, line, message):
    code, _, err = tilesim(line)
    assert (code, message in err) == (2, True), err
