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
