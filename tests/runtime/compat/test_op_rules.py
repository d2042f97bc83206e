import copy

import pytest
import torch
from torch import nn

import poptorch
from support import chip, kinds
from tilesim.runtime.compat.op_rules import PopTorchOpRules


def compiled(model, *inputs):
    executor = poptorch.inferenceModel(model, chip())
    with PopTorchOpRules():
        executor.compile(*inputs)
    return executor


@pytest.mark.parametrize(("given", "stored"), [(torch.half, torch.float), (torch.float, torch.half)])
@pytest.mark.parametrize(
    "make", [nn.Linear, lambda *n: nn.Conv2d(*n, 3), lambda *n: nn.ConvTranspose2d(*n, 2)]
)
def test_a_layer_computes_in_the_type_of_its_input(make, given, stored):
    layer, x = make(4, 5).to(stored), torch.randn(2, 4, 4, 4).to(given)
    expected = copy.deepcopy(layer).to(given)(x)
    torch.testing.assert_close(compiled(layer, x)(x), expected, rtol=5e-3, atol=2e-3)


def test_other_models_compile_as_without_the_rules():
    model, x = (
        nn.Sequential(nn.Conv1d(3, 4, 1), nn.BatchNorm1d(4), nn.Linear(5, 2)).eval(),
        torch.randn(2, 3, 5),
    )
    ruled, plain = compiled(model, x), poptorch.inferenceModel(model, chip())
    assert torch.equal(ruled(x), plain(x))
    assert kinds(ruled) == kinds(plain)
    assert ruled.profile().to_dict()["ops"] == plain.profile().to_dict()["ops"]


def test_bincount_has_the_length_that_it_is_given():
    def model(x, weights):
        return torch.bincount(x, minlength=5), x.bincount(weights, 5)

    x, weights = torch.tensor([1, 3, 1, 7, 0, 5]), torch.rand(6)
    expected = [counts[:5] for counts in model(x, weights)]
    torch.testing.assert_close(compiled(model, x, weights)(x, weights), expected, check_dtype=False)
