"""Mixtures of experts, whose weights stay where they are."""

import pytest
import torch
import torch.nn.functional as F

import tilesim
from language_support import language_model
from support import check, chip


@pytest.mark.parametrize("implementation", ["eager", "grouped_mm"])
def test_experts_run_as_they_are_loaded(implementation):
    model = language_model("mixtral", use_cache=False, experts_implementation=implementation)
    assert tilesim.verify(model, torch.randint(96, (2, 7)), options=chip())
    assert not any("forward" in vars(module) for module in model.modules())


def test_no_token_gets_a_copy_of_its_experts_weights():
    with torch.device("meta"):
        model = language_model(
            "mixtral", use_cache=False, hidden_size=256, intermediate_size=1024, num_local_experts=8
        )
    data = tilesim.estimate(model, torch.zeros(1, 128, dtype=torch.long), options=chip(128)).to_dict()
    weights = sum(x.nbytes for x in model.parameters())
    assert data["fits"]
    assert (
        weights
        <= sum(own["bytes"] for own in data["memory"]["buffers"] if own["category"] == "weight")
        < 1.1 * weights
    )


def test_a_grouped_product():
    x, weights = torch.randn(9, 8), torch.randn(4, 8, 12)
    check(
        lambda x, ends: F.grouped_mm(x, weights, offs=ends), x, torch.tensor([2, 2, 8, 9], dtype=torch.int32)
    )


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
@pytest.mark.parametrize("experts", [2, 8])
def test_experts_are_loaded_and_widened_in_pieces(family, experts):
    sizes = {"hidden_size": 64, "intermediate_size": 1024 // experts, "num_local_experts": experts}
    model, ids = language_model(family, use_cache=False, initializer_range=0.1, **sizes), torch.tensor([[7]])
    small = chip().target.replace(tiles=4, tile_bytes=160 * 1024)
    assert tilesim.verify(model, ids, options=tilesim.Options().setTarget(small).enableWeightStreaming(True))
    options = tilesim.Options().setTarget(small)
    options.Precision.setWeightType("int8")
    assert tilesim.verify(model, ids, options=options)


def test_training_with_the_loss_that_balances_the_experts():
    model, ids = (
        language_model("mixtral", use_cache=False, output_router_logits=True),
        torch.randint(96, (2, 5)),
    )
    assert tilesim.verify(tilesim.trainingModel(model.train(), chip()), input_ids=ids, labels=ids)


@pytest.mark.parametrize("bounds", [(0, 0), (-1, 0.5), (2, 2)])
@pytest.mark.parametrize("x", [torch.linspace(-2, 3, 41), torch.ones(3), torch.ones(0)])
def test_a_histogram(x, bounds):
    check(lambda x: x.histc(7, *bounds), x, tolerance=0)
