import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import BertConfig, BertModel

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
@pytest.mark.parametrize("accumulation", [1, 8])
def test_resnet_50_trains_on_one_chip_as_it_did_on_a_real_one(accumulation, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from workloads import build, trainer

    shape = {"batch": 16, "accumulation": accumulation, "replicas": 1}
    model, inputs = build("resnet50_training", "half", shape)
    assert trainer(model, tilesim.Options(), shape).estimate(*inputs).fits
