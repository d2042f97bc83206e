"""Sweeps of a training step."""

import pytest
import torch

import tilesim
from support import chip
from tilesim.runtime.sweeps import pricing
from tilesim.runtime.trainers import OPTIMIZERS
from training_support import Deep, accumulating, batch, trainer

pytestmark = pytest.mark.usefixtures("_without_audit")
QUIET = {"workers": 0, "progress": False}


def figures_of(executor, samples, dtype=torch.float):
    data = executor.estimate(*(x.to(dtype) for x in batch(samples))).to_dict()
    return data["cycles"]["total"], data["memory"]["fullest_tile"]["bytes"], data["samples_per_second"]


def measured(row):
    return row["cycles"], row["fullest_tile_bytes"], row["samples_per_second"]


def test_each_point_is_the_estimate_of_its_setting():
    given = accumulating(2)
    given._Popart.set("autoRecomputation", 0)
    vary = {"accumulation": [1, 3], "recomputation": ["off", True], "batch": 64, "precision": "half"}
    rows = tilesim.sweep(trainer(Deep(4), given), *batch(8), vary=vary, **QUIET).rows
    assert len(set(map(measured, rows))) == 4
    for row in rows:
        options = accumulating(row["accumulation"])
        options.Training.enableRecomputation(row["recomputation"])
        assert measured(row) == figures_of(
            trainer(Deep(4).half(), options), 64 * row["accumulation"], torch.half
        )


def test_optimizers_from_a_file_resume(tmp_path, monkeypatch):
    (tmp_path / "axes.toml").write_text(f'optimizer = {[*OPTIMIZERS]}\nstate_type = "float16"')
    model, how = Deep(1), {"vary": tmp_path / "axes.toml", "directory": tmp_path, **QUIET}
    executor = trainer(model, accumulating(2), torch.optim.SGD)
    rows = tilesim.sweep(executor, *batch(8), **how).rows
    assert len(set(map(measured, rows))) == len(OPTIMIZERS)
    halves = dict.fromkeys(("accum_type", "velocity_accum_type"), torch.half)
    assert measured(rows[1]) == figures_of(
        trainer(model, accumulating(2), tilesim.optim.SGD, momentum=0.9, **halves), 8
    )

    monkeypatch.delattr(pricing, "figures")
    assert tilesim.sweep(executor, *batch(8), **how).rows == rows
    with pytest.raises(tilesim.Error, match="other options"):
        tilesim.sweep(trainer(model, accumulating(2)), *batch(8), **how)


@pytest.mark.parametrize(
    ("wraps", "arguments", "message"),
    [
        (False, {"vary": {"accumulation": 2}}, "for training. Sweep tilesim.trainingModel"),
        (True, {"vary": {"optimizer": "adagrad"}}, "sgd, momentum, adam"),
        (True, {"vary": {"recomputation": 2}}, "on or off"),
        (True, {"vary": {"batch": 2}, "options": chip()}, "its own options"),
    ],
)
def test_mistakes(wraps, arguments, message):
    with pytest.raises(tilesim.Error, match=message):
        tilesim.sweep(trainer() if wraps else Deep(), *batch(2), **arguments)
