import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import BertConfig, BertModel, LlamaConfig, LlamaForCausalLM

import tilesim

pytestmark = pytest.mark.long

DECODER = """
import torch, tilesim
from transformers import LlamaConfig, LlamaForCausalLM
with torch.device("meta"):
    model = LlamaForCausalLM(LlamaConfig(use_cache=False)).half().eval()
options = tilesim.Options().setChips(32).deviceIterations(32)
data = tilesim.estimate(model, torch.zeros(32, 128, dtype=torch.long), options=options).to_dict()
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(sum(x.numel() for x in model.parameters()), int(data["fits"]), len(data["cycles"]["chips"]), peak)
"""


@pytest.mark.usefixtures("_without_audit")
def test_bert_large_runs_on_two_chips():
    config = BertConfig(
        hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
    )
    model, ids = BertModel(config).eval(), torch.randint(0, 30_000, (2, 128))
    result = tilesim.verify(model, ids, options=tilesim.Options().setChips("auto").deviceIterations(2))
    assert result.ok
    assert len(result.profile.to_dict()["cycles"]["chips"]) == 2


@pytest.mark.usefixtures("_without_audit")
def test_a_decoder_of_seven_billion_parameters_is_estimated_in_little_memory():
    printed = subprocess.run(
        [sys.executable, "-c", DECODER], capture_output=True, text=True, check=True
    ).stdout
    parameters, fits, chips, kilobytes = map(int, printed.split())
    assert (parameters // 10**8, fits, chips) == (67, 1, 32)
    assert kilobytes < 4e6


@pytest.mark.usefixtures("_without_audit")
@pytest.mark.parametrize(
    ("sizes", "setting", "chips"),
    [
        ({}, ("enableWeightStreaming", True), 1),
        (
            {"vocab_size": 128_256, "intermediate_size": 14_336, "num_key_value_heads": 8},
            ("setChips", "auto"),
            22,
        ),
    ],
)
def test_a_decoder_that_streams_and_one_in_groups(sizes, setting, chips):
    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(use_cache=False, **sizes)).half().eval()
    options = getattr(tilesim.Options(), setting[0])(setting[1])
    data = tilesim.estimate(model, torch.zeros(1, 128, dtype=torch.long), options=options).to_dict()
    assert (data["fits"], len(data["cycles"]["chips"])) == (True, chips)


@pytest.mark.usefixtures("_without_audit")
@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("resnet50_training", (16, 1, 1)),
        ("resnet50_training", (20, 2, 256)),
        ("bert_pretraining", ("base", 128, 20, 32, 512, 4, [0, 4, 4, 4], 0.25)),
        (
            "bert_squad",
            (384, 4, 32, 2, [2, 3, 3, 3, 3, 3, 3, 4], [0.08, 0.25, 0.32, 0.32, 0.36, 0.38, 0.4, 0.32]),
        ),
        ("gpt2_training", (512, 1)),
    ],
)
def test_a_training_run_fits_as_it_did_on_real_chips(kind, shape, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from training_workloads import TRAINING_KINDS

    with torch.device("meta"):
        executor, inputs = TRAINING_KINDS[kind](tilesim.Options().enableSyntheticData(True), *shape)
    assert executor.estimate(*inputs).fits
