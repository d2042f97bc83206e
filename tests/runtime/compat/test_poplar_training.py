"""Where PopTorch's training executor differs from ours."""

import copy
import json
import logging
import pickle
from functools import partial

import pytest
import torch

import poptorch
from support import chip
from training_support import Twins, accumulating, batches, perceptron

ADAM = partial(poptorch.optim.AdamW, lr=0.02, eps=1e-4)


def twins_of(options=None):
    return Twins(perceptron(), ADAM, options, poptorch.trainingModel)


def test_the_default_optimizer_and_one_signature():
    model = perceptron()
    twins = Twins(model, partial(torch.optim.SGD, lr=0.01), wrap=lambda m, o, _: poptorch.trainingModel(m, o))
    with pytest.raises(poptorch.Error, match="Shape mismatch"):
        twins.train().train(batches(size=2))
    twins.train().check()


def test_a_model_is_wrapped_once_until_it_is_destroyed():
    twins = twins_of().train()
    with pytest.raises(RuntimeError, match="already been wrapped"):
        poptorch.trainingModel(twins.model)
    assert b"tilesim" not in pickle.dumps(twins.model)
    poptorch.trainingModel(copy.deepcopy(twins.model))
    twins.model.destroy()
    twins.executor = poptorch.trainingModel(twins.model, chip(), twins.optimizer)
    twins.train().check()


def test_the_life_cycle_loses_nothing():
    twins = twins_of().train()
    twins.executor.detachFromDevice()
    twins.check().train().executor.destroy()
    twins.train().executor.load_state_dict({}, strict=False)
    twins.train().check()


def test_the_implicit_copy_is_logged(caplog):
    twins = twins_of().train()
    with caplog.at_level(logging.DEBUG, "poptorch"):
        twins.check()
    assert caplog.messages == ["Implicit copyWeightsToHost()"]


def test_ipu_state_comes_with_the_compile_and_can_be_edited():
    twins = twins_of()
    assert twins.optimizer.state_dict()["ipu_state"] is None
    saved = twins.train().optimizer.state_dict()
    saved["ipu_state"]["Accl1___layers.0.bias"] += 1
    twins.optimizer.load_state_dict(saved)
    twins.twin_optimizer.state[twins.twin.layers[0].bias]["exp_avg"] += 1
    twins.train().check()


def test_unexpected_attributes_warn_once(caplog):
    twins = twins_of().train()
    twins.optimizer.param_groups[0]["rate"], twins.optimizer.scaling = 1, 2
    for _ in range(2):
        twins.executor.setOptimizer(twins.optimizer)
    assert [text.split("'")[0] for text in caplog.messages] == [
        "Ignoring unexpected group 0 attribute ",
        "Ignoring unexpected optimizer attribute ",
    ]


@pytest.mark.parametrize("export_model", [True, False])
def test_a_run_goes_on_from_a_file(tmp_path, export_model):
    twins = twins_of(accumulating(2)).train()
    twins.executor.save(tmp_path, export_model)
    if export_model:
        twins.executor = poptorch.load(tmp_path)
        twins.train().executor.detachFromDevice()
        twins.model.load_state_dict(twins.train().executor.state_dict())
    else:
        twins.executor.destroy()
        twins.executor = poptorch.trainingModel(twins.model, accumulating(2), twins.optimizer)
        twins.executor.loadExecutable(tmp_path)
        twins.train()
    twins.check()


def test_a_cached_program_trains(tmp_path):
    for _ in range(2):
        twins_of(accumulating(2).enableExecutableCaching(tmp_path)).train().check()
    assert len(list(tmp_path.iterdir())) == 1


def test_estimate_compiles_nothing_for_good():
    twins = twins_of()
    assert twins.executor.estimate(*batches(size=2)[0]).to_dict()["samples"] == 2
    assert twins.executor.estimate(*batches()[0]).to_dict() == twins.train().executor.profile().to_dict()


def test_poparts_graph_has_one_update_for_each_weight():
    kinds = [op["type"] for op in json.loads(twins_of().train().executor._debugGetPopartIR())["maingraph"]]
    assert (kinds.count("AdamUpdater"), kinds.count("AdamVarUpdate")) == (4, 4)
