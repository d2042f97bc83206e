"""What advice promises must come true when its code is followed."""

import copy
import pickle
import re
from unittest.mock import Mock

import pytest
import torch
from torch import nn

import tilesim
from support import chip, figures, small_cnn, stack
from system_support import location, system
from tilesim.compiler import driver
from tilesim.tiles.errors import InvalidProgramError


def followed(advice, model, x, options):
    options, model = options.clone(), copy.deepcopy(model)
    for code in advice["code"]:
        if code.startswith("options"):
            eval(code, {"options": options, "torch": torch, "tilesim": tilesim})
        elif code.startswith("model.half()"):
            model, x = model.half(), x.half()
        else:
            x = x.new_zeros(int(re.findall(r"\d+", code)[-1]), *x.shape[1:])
    return figures(model, x, options=options)


CASES = {
    "slow": (*small_cnn(), chip(16), ["Use a batch of 8", "Use float16"]),
    "looped": (
        nn.Linear(256, 256).half(),
        torch.ones(512, 256).half(),
        chip(4, 0.02),
        ["Raise", "Accumulate"],
    ),
    "weights": (nn.Linear(512, 400), torch.ones(1, 512), chip(4, tile_bytes=2**17), ["Use float16"]),
    "batch": (
        nn.Conv2d(4, 8, 3),
        torch.ones(48, 4, 32, 32),
        chip(4, tile_bytes=2**17),
        ["Run the batch of 48"],
    ),
    "both": (nn.Linear(512, 400), torch.ones(512, 512), chip(4, tile_bytes=2**17), [", and "]),
    "one layer": (
        nn.Linear(2048, 2048),
        torch.ones(1, 2048),
        chip(4),
        ["Shard the layers", "Stream weights"],
    ),
    "waiting": (
        stack(8, 128).half(),
        torch.ones(600, 128).half(),
        system(tiles=100, Weight=location()).enableSyntheticData(True),
        ["Load ahead", "the weights that fit"],
    ),
    "streamed": (
        stack(12, 96),
        torch.ones(1, 96),
        chip(2, tile_bytes=2**17).enableWeightStreaming(True),
        ["Keep all weights on more chips"],
    ),
    "hopeless": (nn.Tanh(), torch.ones(1, 2**21), chip(4), ["Model a chip with"]),
}


@pytest.mark.parametrize("name", CASES)
def test_advice_comes_true(name):
    model, x, options, titles = CASES[name]
    before = copy.deepcopy(model.state_dict())
    profile = tilesim.estimate(model, x, options=options)
    checked = [advice for advice in profile.advice() if advice["result"]]
    assert all(any(title in advice["title"] for advice in checked) for title in titles), checked
    assert checked[0]["result"]["fits"]
    assert checked[0]["layers"]
    for advice in checked:
        after, promised = followed(advice, model, x, options), advice["result"]
        assert (after["fits"], after["cycles"]["total"]) == (promised["fits"], promised["cycles"])
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert pickle.loads(pickle.dumps(profile)).to_dict()["advice"] == profile.advice()


def test_a_model_that_objects_to_a_change_gets_no_such_advice():
    class Fixed(nn.Linear):
        def forward(self, x):
            assert (x.dtype, len(x)) == (torch.float32, 1)
            return super().forward(x)

    advice = tilesim.estimate(Fixed(8, 8), torch.ones(1, 8), options=chip()).advice()
    assert [(entry["title"], entry["result"]) for entry in advice] == [("The chip waits for the host", None)]


@pytest.mark.parametrize("fault", [InvalidProgramError("overlap"), KeyError("slip")])
def test_a_fault_of_the_compiler_is_not_hidden(fault, monkeypatch):
    profile = tilesim.estimate(nn.Linear(8, 8), torch.ones(1, 8), options=chip())
    monkeypatch.setattr(driver, "plan", Mock(side_effect=fault))
    with pytest.raises(type(fault)):
        profile.advice()
