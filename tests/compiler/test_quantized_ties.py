"""Torch's quantized kernels differ in how they round, so these inputs are full of ties.

No average pool here has 8 to 15 channels beyond a multiple of 16, which torch rounds by the CPU that it has.
"""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized
from torch.ao.quantization import quantize_fx

import tilesim
from support import chip, figures, line_of, with_statistics

pytestmark = pytest.mark.filterwarnings("ignore")

ops = torch.ops.quantized


def codes(shape, scale, zero_point, dtype=torch.uint8, channels_last=False):
    limits = torch.iinfo(dtype)
    values = (torch.randint(-60, 60, shape) + zero_point).clamp(limits.min, limits.max).to(dtype)
    x = torch._make_per_tensor_quantized_tensor(values, scale, zero_point)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x


def assert_same_codes(model, *inputs):
    actual, expected = tilesim.inferenceModel(model, chip(3))(*inputs), model(*inputs)
    assert [(x.dtype, x.shape, x.q_scale(), x.q_zero_point()) for x in actual] == [
        (x.dtype, x.shape, x.q_scale(), x.q_zero_point()) for x in expected
    ]
    wrong = [int((x.int_repr() != y.int_repr()).sum()) for x, y in zip(actual, expected, strict=True)]
    assert wrong == [0] * len(expected)


def both_layouts(shape):
    return codes(shape, 0.125, 121), codes(shape, 0.03, -3, torch.int8, channels_last=True)


def test_average_pools():
    def model(plain, by_pixel, volume):
        return (
            F.avg_pool3d(volume, (3, 2, 2), 1, (1, 0, 1), count_include_pad=False),
            F.avg_pool2d(plain, 2, divisor_override=6),
            F.avg_pool2d(by_pixel, (2, 3), 2, 1, ceil_mode=True),
            F.avg_pool1d(by_pixel.flatten(2), 4, 3, 2, count_include_pad=False),
        )

    assert_same_codes(model, *both_layouts((2, 19, 6, 7)), codes((1, 19, 2, 4, 4), 0.1, 7))


@pytest.mark.parametrize(
    "model",
    [
        lambda x: F.avg_pool3d(x.unflatten(2, (1, -1)), (1, 2, 2)),
        lambda x: F.avg_pool2d(x[0].unsqueeze(0), 2),
        lambda x: F.adaptive_avg_pool2d(x[0].unsqueeze(0), 2),
        lambda x: F.max_pool2d(x[0].unsqueeze(0), 2),
        lambda x: F.interpolate(x[0].unsqueeze(0), scale_factor=2),
    ],
)
def test_channels_that_torch_mixes_up_are_kept_apart(model):
    x = codes((1, 3, 7, 6), 0.1, 121, channels_last=True)
    with pytest.warns(UserWarning, match="mixes up the channels"):
        actual = tilesim.inferenceModel(model, chip(3))(x).dequantize()
    torch.testing.assert_close(actual, model(x.dequantize()), rtol=0, atol=0.0501)  # half a step


def test_adaptive_pools():
    def model(plain, by_pixel):
        return (
            F.adaptive_avg_pool3d(plain.unflatten(2, (2, 3)), (1, 3, 2)),
            F.adaptive_avg_pool2d(by_pixel, 1),
            F.adaptive_avg_pool2d(by_pixel, (3, 3)),
        )

    assert_same_codes(model, *both_layouts((8, 19, 6, 7)))


def test_means_of_images():
    def model(plain, by_pixel):
        return plain.mean((-1, -2), keepdim=True, dtype=torch.quint8), by_pixel.mean((2, 3))

    assert_same_codes(model, *both_layouts((16, 32, 2, 3)))


@pytest.mark.long
def test_means_add_in_torchs_order():
    def model(*images):
        return [x.mean(axes) for x in images for axes in (None, 1, 2, (0, 2), (2, 3), (0, 2, 3))]

    assert_same_codes(model, codes((6, 42, 4, 5), 0.1, 121), both_layouts((16, 42, 4, 5))[1])


def test_bounds_and_padding_on_ties():
    def model(*images):
        results = []
        for x, scale in zip(images, (0.125, 0.03, 6 / 20.5), strict=True):
            results += [
                x.clamp(-2.5 * scale, 7.5 * scale),
                F.hardtanh(x.clone(), -11.5 * scale, 1e30, inplace=True),
                F.relu6(x),
                F.pad(x.contiguous(), (1, 2), value=4.5 * scale),
            ]
        return *results, F.pad(images[0], (1, 2, 2, 0), "reflect")

    assert_same_codes(model, *both_layouts((1, 5, 6, 7)), codes((90,), 6 / 20.5, 3))


def test_joins_of_other_scales():
    def model(a, b, plain):
        return (
            ops.cat([a, b], 1, 0.06, 7),
            ops.cat_relu([a, b], -3, 0.06, 7),
            torch.cat([a, b], -3),
            torch.cat([a, plain], 1),
            torch.stack([a, b], 1),
        )

    shape = (2, 11, 4, 4)
    a, b = (codes(shape, scale, 101, channels_last=True) for scale in (0.06, 0.03))
    assert_same_codes(model, a, b, codes(shape, 0.09, 80))


def test_sums_and_products_by_place_and_stride():
    def model(a, b, plain, one):
        pairs = (a, b), (a, plain), (a, one), (one, one)
        return (
            *(ops.add(x, y, 0.2, 101) for x, y in pairs),
            ops.add_relu(a, b, 0.2, 100),
            ops.mul(b[:, :, :1, :1], a, 0.6, 101),
            ops.add_relu(1.25, a),
            ops.add_relu(a, -30.05),
            ops.mul_relu(-2, a),
        )

    shape = (2, 23, 3, 4)
    a, b = (codes(shape, scale, 121, channels_last=True) for scale in (0.1, 0.3))
    assert_same_codes(model, a, b, codes(shape, 0.3, 90), codes((1,), 0.1, 90))


def test_a_bias_on_ties_with_either_kind_of_weights():
    weights, bias = torch.randint(-2, 3, (40, 3)).char(), torch.arange(-20, 20) * 7 * 0.03 * 0.07
    scales, zero_points = torch.full((40,), 0.03).double(), torch.zeros(40).long()
    layers = [quantized.Linear(3, 40) for _ in range(2)]
    layers[0].set_weight_bias(torch._make_per_tensor_quantized_tensor(weights, 0.03, 0), bias)
    layers[1].set_weight_bias(torch._make_per_channel_quantized_tensor(weights, scales, zero_points, 0), bias)
    for layer in layers:
        layer.scale, layer.zero_point = 0.03 * 0.07 * 6, 121
    first, second = layers
    assert_same_codes(lambda x: (first(x), second(x)), codes((50, 3), 0.07, 61))


def test_quantizing_and_upsampling():
    def model(x):
        y = torch.quantize_per_tensor(x, 0.1, 5, torch.qint8)
        return y, F.interpolate(y, scale_factor=(1.1, 2.1)), F.max_pool1d(y.flatten(2), 3, 2, 1)

    x = (torch.arange(-30, 30) * 0.05).view(1, 4, 3, 5)
    x[0, 0, 0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    assert_same_codes(model, x)


def test_an_input_changes_in_place():
    x = codes((4, 6), 0.1, 121)
    expected = x.relu()
    tilesim.inferenceModel(lambda x: x.relu_().dequantize(), chip())(x)
    assert torch.equal(x, expected)


def assigning(x):
    y = x.clone()
    y[0] = x[1]
    return y


def joining_into(x):
    y = x.clone()
    torch.cat([x], 0, out=y)
    return y


def comparing(x):
    return x if torch.equal(x, x.relu()) else x.relu()


def quantizing_by_data(x):
    y = x.dequantize()
    return torch.quantize_per_tensor(y, y.max(), torch.tensor(0), torch.quint8)


@pytest.mark.parametrize(
    ("model", "op", "text"),
    [
        (assigning, "aten::copy_", "y[0]"),
        (joining_into, "aten::cat", "cat"),
        (comparing, "aten::equal", "equal"),
        (quantizing_by_data, "aten::quantize_per_tensor", "y.max"),
    ],
)
def test_what_we_cannot_follow_is_refused(model, op, text):
    with pytest.raises(tilesim.UnsupportedOpError) as caught:
        figures(torch.jit.script(model), codes((4, 4, 3), 0.1, 9))
    assert caught.value.ops == [op]
    assert line_of(model, text) in str(caught.value)


class Mixed(nn.Module):
    """A block like ResNet's, and then one like MobileNet's."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 20, 3, 2, 1), nn.BatchNorm2d(20), nn.ReLU())
        self.basic = nn.Conv2d(20, 20, 3, padding=1)
        self.inverted = nn.Sequential(nn.Conv2d(20, 20, 3, 1, 1, groups=20), nn.ReLU6())
        self.first, self.second = quantized.FloatFunctional(), quantized.FloatFunctional()

    def forward(self, x):
        x = self.stem(x)
        x = self.first.add_relu(self.basic(x), x)
        return F.adaptive_avg_pool2d(self.second.add(self.inverted(x), x), 1).flatten(1)


@pytest.mark.long
@pytest.mark.parametrize("mode", ["eager", "fx"])
def test_the_default_recipes(mode):
    model, x = with_statistics(Mixed()), torch.randn(11, 3, 4, 4)
    if mode == "fx":
        model = quantize_fx.prepare_fx(model, quantization.get_default_qconfig_mapping("fbgemm"), (x,))
    else:
        model = quantization.QuantWrapper(quantization.fuse_modules(model, ["stem.0", "stem.1", "stem.2"]))
        model.qconfig = quantization.get_default_qconfig("fbgemm")
        model = quantization.prepare(model)
    model(x)
    model = quantize_fx.convert_fx(model) if mode == "fx" else quantization.convert(model)
    assert torch.equal(tilesim.inferenceModel(model, chip(3))(x), model(x))
