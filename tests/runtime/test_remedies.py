"""An out-of-memory error suggests nothing that is already set, or that cannot help."""

import pytest
import torch
from torch import nn

import tilesim
from support import chip, figures, stack

KINDS = ("float16", "proportion", "batch", "inputs than", "setChips", "setTensorParallel")


def small(proportion=0.6):
    return chip(4, proportion, tile_bytes=2**17)


def error_of(model, x, options):
    with pytest.raises(tilesim.OutOfMemoryError) as caught:
        tilesim.inferenceModel(model, options)(x)
    return str(caught.value)


CASES = {
    "float_layers": (stack(4, 200), torch.ones(1, 200), small(), ["float16", "setChips"]),
    "half_layers": (stack(8, 200).half(), torch.ones(1, 200).half(), small(), ["setChips"]),
    "too_many_for_half": (stack(12, 200), torch.ones(1, 200), small(), ["setChips"]),
    "half_batch": (nn.Tanh(), torch.ones(8, 2**16).half(), small(), ["batch"]),
    "one_sample": (nn.Tanh(), torch.ones(1, 2**19).half(), small().setChips("auto"), []),
    "one_weight": (nn.Linear(1024, 1024), torch.ones(4, 1024), small(), ["setChips", "setTensorParallel"]),
}


@pytest.mark.parametrize("name", CASES)
def test_only_what_can_help_is_suggested(name):
    *call, expected = CASES[name]
    tips = error_of(*call).partition("What to try:")[2]
    assert [kind for kind in KINDS if kind in tips] == expected
    assert "a larger target" in tips


def test_the_suggested_proportion_is_lower_and_fits():
    model, x = nn.Conv2d(16, 16, 5).half(), torch.ones(1, 16, 72, 72).half()
    options = small(0.9)
    (tip,) = (tip for tip in figures(model, x, options=options)["remedies"] if "proportion" in tip)
    eval(tip.partition("as in ")[2], {"options": options})
    assert options.available_memory_proportion[0] < 0.9
    assert figures(model, x, options=options)["fits"]


def test_a_weight_that_exceeds_a_chip_is_named():
    model, x = nn.Sequential(nn.Linear(8, 1024), nn.Linear(1024, 1024)), torch.ones(1, 8)
    text = "One weight exceeds a chip: 1.weight takes 4 MiB, and a chip has 512 KiB."
    assert text in error_of(model, x, small().setChips(2))
    profile = tilesim.estimate(model, x, options=small())
    profile.advice()
    assert text in str(profile)
    assert text in profile._repr_html_()
