"""The script that scores a table of published cycles."""

import importlib
import json
import re
import sys
from pathlib import Path

import pytest
import torch

import tilesim

HEADER = "name,target,kind,dtype,shape,cycles,total_bytes"
SHAPE = '"{""m"": 32, ""k"": 16, ""n"": 8}"'


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    monkeypatch.chdir(tmp_path)

    def run(text):
        Path("table.csv").write_bytes(text.encode())
        monkeypatch.setattr(sys, "argv", ["accuracy.py", "table.csv"])
        importlib.import_module("accuracy").main()
        return capsys.readouterr().out

    return run


def test_a_row_at_twice_our_cycles_is_off_by_half(score):
    model, inputs = importlib.import_module("workloads").build("matmul", "half", {"m": 32, "k": 16, "n": 8})
    assert inputs[0].dtype == torch.half
    cycles = tilesim.estimate(model, *inputs).to_dict()["cycles"]
    published = 2 * (cycles["total"] - cycles["host"])
    printed = score(f"\ufeff{HEADER.upper()}\r\na,mk2,MatMul,Half,{SHAPE}, {published},\r\n,,,,,,\r\n")
    assert "| all | 1 | 50.0% | 50.0% | -50.0% |" in printed
    assert "1 of 1 right" in printed
    assert Path("accuracy.png").read_bytes().startswith(b"\x89PNG")


def test_a_multiconv_row_has_its_gain_and_counts_for_its_kind_of_op(score):
    sizes = {
        "batch": 1,
        "side": 4,
        "kernel": 1,
        "stride": 1,
        "padding": 0,
        "in_channels": 4,
        "out_channels": 4,
    }
    shape = json.dumps(sizes | {"alpha_in": 0.5, "alpha_out": 0, "tiles": 8}).replace('"', '""')
    printed = score(f'{HEADER},gain\na,mk2,octave_step,half,"{shape}",1000000000,100,1.25\n')
    assert re.search(r"over serial plans: (?!0\.00)\d\.\d\d, and 1.25 in the table", printed)
    assert "| multiconv | 1.000 | 1 |" in printed


def test_a_run_at_twice_our_rate_takes_twice_as_long_here(score):
    model, inputs = importlib.import_module("workloads").build("matmul", "half", {"m": 32, "k": 16, "n": 8})
    options = tilesim.Options().enableSyntheticData(True)
    rate = 2 * tilesim.estimate(model, *inputs, options=options).to_dict()["samples_per_second"]
    header = "name,target,kind,shape,samples_per_second"
    printed = score(f"{header}\na,mk2,matmul,{SHAPE},{rate}\nb,mk2,other,{{}},1\n")
    assert "| all | 1 | 100.0% | 100.0% | +100.0% |" in printed
    assert "without a workload: other" in printed
    with pytest.raises(SystemExit, match="line 2: samples_per_second is 'nan'"):
        score(f"{header}\na,mk2,matmul,{SHAPE},nan\n")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (f'a,mk2,gemm,half,{SHAPE},"1,234",', "cycles is '1,234'"),
        (f"a,mk2,gemm,half,{SHAPE},100,0", "total_bytes is '0'"),
        (f"a,mk2,build,half,{SHAPE},100,", "kind is 'build'"),
        (f"a,mk2,gemm,int,{SHAPE},100,", "dtype is 'int'"),
        (f"a,mk2,lstm,half,{SHAPE},100,", "the arguments of lstm"),
        ("a,mk2,gemm,half,[1],100,", "JSON object"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(score, row, cause):
    with pytest.raises(SystemExit, match="line 2") as refusal:
        score(f"{HEADER}\n{row}\n")
    assert cause in str(refusal.value)
