"""Whole image classifiers as transformers defines them."""

import pytest
import torch

import tilesim
from tilesim.runtime.commands.models.loading import load_model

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


@pytest.mark.filterwarnings("ignore")
def test_quantized_resnet18():
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    model, (x,), _ = load_model("resnet18", [], None)
    prepared = quantize_fx.prepare_fx(model, get_default_qconfig_mapping("fbgemm"), (x,))
    prepared(x)
    model = quantize_fx.convert_fx(prepared)
    executor = tilesim.inferenceModel(model)
    assert torch.equal(executor(x), model(x))
    buffers = executor.profile().to_dict()["memory"]["buffers"]
    assert sum(buffer["bytes"] for buffer in buffers if buffer["category"] == "weight") < 1.2 * 11.7e6
