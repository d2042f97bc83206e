"""Advice for a training step must come true when its lines are run."""

import copy
from functools import partial

import pytest
import torch

import tilesim
from support import chip
from training_support import Deep, accumulating, batch

pytestmark = pytest.mark.usefixtures("_without_audit")


def recomputing():
    options = accumulating(2)
    options.Training.enableRecomputation(True)
    return options


def small(kib):
    return chip(4, tile_bytes=kib * 1024)


MOMENTUM = partial(torch.optim.SGD, lr=0.1, momentum=0.9)
CLIPPING = partial(tilesim.optim.AdamW, max_grad_norm=1.0, loss_scaling=8)
CASES = {
    "slow": (
        4,
        32,
        32,
        recomputing(),
        CLIPPING,
        ["Accumulate 8", "batch of 32 at once", "Keep the activations"],
    ),
    "activations": (
        8,
        16,
        2048,
        small(320),
        MOMENTUM,
        ["Recompute", "batch of 2048 in micro-batches", "Use float16"],
    ),
    "velocities": (4, 128, 1, small(160), MOMENTUM, ["state in float16"]),
    "moments": (4, 128, 1, small(192), CLIPPING, ["state off the chip"]),
    "replicas": (
        4,
        128,
        4,
        small(256).replicationFactor(4),
        CLIPPING,
        ["state in float16", "state in shards"],
    ),
    "one layer": (1, 512, 1, small(64), torch.optim.RMSprop, ["Shard the layers"]),
}


def estimated(model, options, optimizer, x, target, **_):
    return tilesim.trainingModel(model, options, optimizer).estimate(x, target)


@pytest.mark.parametrize("name", CASES)
def test_advice_comes_true(name):
    depth, width, samples, options, kind, titles = CASES[name]
    model, (x, target) = Deep(depth, width), batch(samples, width)
    given = {
        "model": model,
        "options": options.clone(),
        "optimizer": kind(model.parameters()),
        "x": x,
        "target": target,
    }
    untouched = copy.deepcopy(given)
    profile = estimated(**given)
    checked = [advice for advice in profile.advice() if advice["result"]]
    assert all(any(title in advice["title"] for advice in checked) for title in titles), checked
    for advice in checked:
        names = copy.deepcopy(untouched)
        exec("\n".join(advice["code"]), {"torch": torch, "tilesim": tilesim}, names)
        after = estimated(**names).to_dict()
        assert advice["result"] == {
            "fits": after["fits"],
            "cycles": after["cycles"]["total"],
            "samples_per_second": after["samples_per_second"],
            "fullest_tile_bytes": after["memory"]["fullest_tile"]["bytes"],
        }, advice
        assert getattr(names["optimizer"], "loss_scaling", 1) == getattr(
            given["optimizer"], "loss_scaling", 1
        )
    assert "deviceIterations" not in f"{profile} {profile.to_dict()['remedies']}"


@pytest.mark.parametrize(
    ("name", "remedies"),
    [
        ("activations", ["enableRecomputation(True)", "gradientAccumulation(2)"]),
        ("velocities", ["velocity_accum_type"]),
    ],
)
def test_the_error_has_the_remedies_of_training(name, remedies):
    depth, width, samples, options, kind, _ = CASES[name]
    model = Deep(depth, width)
    with pytest.raises(tilesim.OutOfMemoryError) as caught:
        tilesim.trainingModel(model, options, kind(model.parameters()))(*batch(samples, width))
    assert all(remedy in str(caught.value) for remedy in remedies), caught.value
