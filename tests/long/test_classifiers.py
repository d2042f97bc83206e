"""Whole image classifiers as transformers defines them."""

import pytest
import torch

import tilesim
from tilesim.runtime.models.loading import load_model

pytestmark = pytest.mark.long


def test_pretrained_resnet50():
    model, (x,), _ = load_model("hf:microsoft/resnet-50", [], None)
    result = tilesim.verify(model, x)
    assert result.ok
    assert sum(op["macs"] for op in result.profile.to_dict()["ops"]) == 4_089_184_256


@pytest.mark.parametrize(
    "family", ["MobileNetV1", "MobileNetV2", "RegNet", "ConvNext", "ConvNextV2", "Bit", "PoolFormer"]
)
def test_families(family):
    import transformers

    model = getattr(transformers, f"{family}ForImageClassification")(
        getattr(transformers, f"{family}Config")()
    )
    result = tilesim.verify(model.eval(), torch.randn(1, 3, 224, 224), output_hidden_states=True)
    assert result.ok, result


def test_resnet50_in_half_precision_fits_at_batch_64():
    model, (x,), _ = load_model("resnet50", [], 64, with_values=False)
    assert tilesim.estimate(model.half(), x.half()).fits
