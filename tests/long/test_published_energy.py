"""The one run whose energy is published. See docs/accuracy.md."""

import importlib
from pathlib import Path

import pytest
import torch

import tilesim


@pytest.mark.long
@pytest.mark.usefixtures("_without_audit")
def test_training_resnet50_takes_about_89_millijoules_an_image(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    options = tilesim.Options().enableSyntheticData(True)
    with torch.device("meta"):
        executor, inputs = importlib.import_module("training_workloads").resnet50_training(options, 16, 8, 1)
    assert executor.estimate(*inputs).to_dict()["energy"]["joules_per_sample"] == pytest.approx(
        0.089, rel=0.3
    )
