"""A value that was copied to the tiles stays there, whichever program runs next."""

import copy

import pytest
import torch
from torch import nn

import poptorch
import tilesim
from support import chip

X = torch.ones(1)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x, does="add"):
        if does == "add":
            self.total += x
        return x if does == "nothing" else x + self.total


@pytest.mark.parametrize("current", ["add", "read", "nothing"])
def test_a_copied_buffer_outlives_a_switch_of_program(current, tmp_path):
    model = Total()
    executor = tilesim.inferenceModel(model, chip(3).updatableNamedBuffers(["total"]))
    for does in ("add", "read", current):
        executor(X, does)
    model.total.fill_(100)
    executor.copyNamedBuffersToDevice()
    model.total.fill_(-1)  # which is not copied
    assert copy.deepcopy(executor)(X, "read") == 101 == executor(X, "read")
    executor.save(tmp_path)
    assert tilesim.load(tmp_path)(X, "read") == 101
    executor.copyWeightsToHost()
    assert (model.total, executor(X)) == (100, 102)


@pytest.mark.parametrize("name", ["total", "alias"])
def test_a_buffer_is_copied_by_any_of_its_names(name):
    model = Total()
    model.register_buffer("alias", model.total)
    executor = tilesim.inferenceModel(model, chip(3).updatableNamedBuffers([name]))
    executor(X, "read")
    model.total.fill_(100)
    executor.copyNamedBuffersToDevice()
    assert executor(X, "read") == 101
    model.total = model.alias = torch.ones(2)
    with pytest.raises(tilesim.Error, match="changed its shape"):
        executor.copyNamedBuffersToDevice()


def test_the_buffers_that_a_copy_inherits_give_way_to_the_models():
    executor = poptorch.inferenceModel(Total(), chip(3))
    executor(X)
    loaded, detached = copy.deepcopy(executor), copy.deepcopy(executor)
    loaded.load_state_dict({"total": torch.full((1,), 100.0)})
    assert (loaded(X), detached(X)) == (102, 3)
    detached.detachFromDevice()
    assert detached(X) == 2
