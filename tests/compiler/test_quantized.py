"""Torch's x86 kernels saturate on large codes, so these models are calibrated to codes below 128."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized

import tilesim
from support import chip, figures, line_of

pytestmark = pytest.mark.filterwarnings("ignore")


def converted(model, x, fused=(), qconfig=None):
    model = quantization.QuantWrapper(
        quantization.fuse_modules(model.eval(), fused) if fused else model.eval()
    )
    model.qconfig = qconfig or quantization.get_default_qconfig("fbgemm")
    quantization.prepare(model, inplace=True)(x)
    return quantization.convert(model)


def codes(shape, scale, zero_point, dtype=torch.quint8):
    return torch.quantize_per_tensor(torch.randn(shape) * 40 * scale, scale, zero_point, dtype)


LAYERS = {
    "conv1d": (lambda: nn.Conv1d(5, 7, 3, stride=2, padding=1), (2, 5, 17)),
    "conv2d": (
        lambda: nn.Conv2d(6, 10, (3, 2), padding=(1, 2), dilation=(2, 1), groups=2, bias=False),
        (2, 6, 9, 8),
    ),
    "depthwise": (lambda: nn.Conv2d(8, 8, 3, padding=1, groups=8), (1, 8, 9, 9)),
    "conv3d": (lambda: nn.Conv3d(3, 4, 2), (1, 3, 5, 6, 4)),
    "linear": (lambda: nn.Linear(1300, 21), (2, 3, 1300)),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("relu", "tiles", "qconfig"), [(False, 1, quantization.default_qconfig), (True, 23, None)]
)
def test_layers_give_torchs_integers_in_one_op(name, relu, tiles, qconfig):
    make, shape = LAYERS[name]
    x = torch.randn(shape)
    model = converted(nn.Sequential(make(), *[nn.ReLU()] * relu), x, [["0", "1"]] * relu, qconfig)
    executor = tilesim.inferenceModel(model, chip(tiles))
    assert torch.equal(executor(x), model(x))
    profile = executor.profile().to_dict()
    assert [op["module"] for op in profile["ops"] if op["macs"]] == ["module.0"]
    assert len(profile["ops"]) <= 3
    assert "no integer matrix unit" in profile["notes"][0]


@pytest.mark.parametrize("prepare", [torch.jit.trace, lambda model, x: torch.jit.script(model)])
def test_traced_and_scripted_models(prepare):
    x = torch.randn(2, 3, 8, 8)
    layers = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(36, 5)]
    model = converted(nn.Sequential(*layers), x)
    assert torch.equal(tilesim.inferenceModel(prepare(model, x), chip())(x), model(x))


def test_a_layer_with_packed_weights_of_its_own_is_a_model():
    x = torch.randn(1, 2, 4, 4)
    model = converted(nn.Conv2d(2, 3, 2), x)
    x = model.quant(x)
    assert torch.equal(tilesim.inferenceModel(model.module, chip())(x), model.module(x))


def test_sums_are_exact_for_large_codes_and_weights_with_a_zero_point():
    layer = quantized.Linear(4000, 3)
    layer.set_weight_bias(
        torch._make_per_tensor_quantized_tensor(torch.randint(100, 128, (3, 4000)).char(), 1.0, 5), None
    )
    layer.scale, layer.zero_point = 2.0**19, 0
    x = torch._make_per_tensor_quantized_tensor(torch.randint(200, 256, (2, 4000)).byte(), 1.0, 3)
    exact = F.linear(x.dequantize().double(), layer.weight().dequantize().double())
    executor = tilesim.inferenceModel(layer, chip(2))
    assert torch.equal(executor(x).int_repr(), (exact / 2**19).round().byte())
    weights = executor.profile().to_dict()["memory"]["buffers"]
    assert max(buffer["bytes"] for buffer in weights if buffer["category"] == "weight") <= 4000 * 8 * 1.01


OPS = {
    "add": lambda a, b: (torch.ops.quantized.add(a, b, 0.07, 9), torch.ops.quantized.add_relu(a, b, 0.07, 9)),
    "mul": lambda a, b: (torch.ops.quantized.mul(a, b, 0.03, 20),),
    "cat": lambda a, b: (torch.ops.quantized.cat([a, b], 1, 0.041, 7), torch.cat([a, a], 2)),
    "clamps": lambda a, b: (a.relu(), F.hardtanh(b, -0.3, 0.8), a.clone().relu_()),
    "pools": lambda a, b: (
        F.max_pool2d(a, 3, 2, 1),
        F.avg_pool2d(a, 3),
        F.adaptive_avg_pool2d(b, (1, 8))[..., :3],
    ),
    "numbers": lambda a, b: (
        *(torch.ops.quantized.add_scalar(a, amount) for amount in (1.3, -9.3, 9.3)),
        *(torch.ops.quantized.mul(a, factor) for factor in (1.5, 0.0, -2.0)),
    ),
    "modules": lambda a, b: (quantized.ReLU6()(a), torch.ops.quantized.clamp(b, 0.1, 0.3)),
    "shapes": lambda a, b: (F.pad(a, (1, 2)), torch.stack([a, a], 1), *b.unbind(0), a.view_as(b)),
    "round_trip": lambda a, b: (torch.quantize_per_tensor(a.dequantize() * 1.3, 0.02, 4, a.dtype),),
}


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(("dtype", "zero_point"), [(torch.quint8, 120), (torch.qint8, -3)])
def test_ops_on_quantized_inputs(name, dtype, zero_point):
    a, b = codes((2, 8, 9, 8), 0.031, zero_point, dtype), codes((2, 8, 9, 8), 0.047, zero_point + 5, dtype)
    for actual, expected in zip(
        tilesim.inferenceModel(OPS[name], chip())(a, b), OPS[name](a, b), strict=True
    ):
        assert (actual.dtype, actual.q_scale(), actual.q_zero_point()) == (
            dtype,
            expected.q_scale(),
            expected.q_zero_point(),
        )
        assert torch.equal(actual.int_repr(), expected.int_repr())


def test_the_integer_rate_is_the_targets():
    x = torch.randn(256, 256)
    model = converted(nn.Linear(256, 256), x)
    slow, fast = (
        figures(model, x, options=chip(4, amp_units_int8=units))["ops"][1]["cycles"] for units in (8, 16)
    )
    assert fast < slow


def test_what_a_trace_would_freeze_is_refused():
    def model(a):
        y = a.dequantize() if a.shape[0] == 2 else None
        return y if y.sum() > 0 else -y

    with pytest.raises(tilesim.Error, match="needs a tensor's values") as caught:
        figures(model, codes((2,), 0.1, 0))
    assert line_of(model, "y.sum()") in str(caught.value)
    with pytest.raises(tilesim.UnsupportedOpError, match="aten::gelu"):
        figures(F.gelu, codes((2,), 0.1, 0))


def test_all_unsupported_ops_are_in_one_list():
    def model(a):
        return F.gelu(torch.ops.quantized.elu(F.threshold(a, 0.1, 0.5), 0.1, 3))

    with pytest.raises(tilesim.UnsupportedOpError) as caught:
        figures(model, codes((4,), 0.1, 3))
    assert caught.value.ops == ["aten::gelu", "aten::threshold", "quantized::elu"]


class Functional(nn.Module):
    """Has quantized constants, and packs its weights in forward."""

    def __init__(self):
        super().__init__()
        self.weights = codes((4, 3, 2, 2), 0.01, 0, torch.qint8)
        self.register_buffer("offset", codes((1, 4, 3, 3), 0.02, 60))

    def forward(self, x):
        y = quantized.functional.conv2d(x, self.weights, None, scale=0.05, zero_point=60)
        return torch.ops.quantized.mul(y, self.offset, 0.1, 50)


@pytest.mark.parametrize("prepare", [lambda model, x: model, torch.jit.trace])
def test_quantized_constants(prepare):
    model, x = Functional(), codes((1, 3, 4, 4), 0.1, 0)
    assert torch.equal(tilesim.inferenceModel(prepare(model, x), chip())(x), model(x))


def test_a_function_that_quantizes_its_own_input_and_weights():
    def model(x, weights, bias):
        x = torch.quantize_per_tensor(x, 1 / 16, 0, torch.quint8)
        weights = torch.quantize_per_tensor(weights, 1 / 16, 0, torch.qint8)
        return quantized.functional.conv2d(x, weights, bias, scale=0.1, zero_point=60).dequantize()

    inputs = torch.rand(1, 3, 5, 5), torch.randn(4, 3, 2, 2), torch.randn(4)
    assert torch.equal(tilesim.inferenceModel(model, chip())(*inputs), model(*inputs))


@pytest.mark.parametrize(
    "quantize",
    [
        lambda x: torch.quantize_per_tensor(x, 0.5, 3, torch.quint8),
        lambda x: quantized.Quantize(0.5, 3, torch.quint8)(x),
    ],
)
def test_a_model_may_quantize_in_a_helper(quantize):
    def model(x):
        return torch.ops.quantized.add(quantize(x), quantize(-x / 3), 1.0, 3).dequantize()

    x = torch.randn(3, 5) * 9
    assert torch.equal(tilesim.inferenceModel(model, chip())(x), model(x))
