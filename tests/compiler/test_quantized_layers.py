"""Quantized norms, activations, transposed convolutions and embeddings, and dynamic quantization."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized

import tilesim
from support import check, chip, figures, with_statistics

pytestmark = pytest.mark.filterwarnings("ignore")

ops = torch.ops.quantized


def codes(shape, scale, zero_point, dtype=torch.uint8):
    values = torch.randint(256, shape).to(dtype)
    return torch._make_per_tensor_quantized_tensor(values, scale, zero_point)


def check_codes(model, *inputs):
    actual, expected = tilesim.inferenceModel(model, chip(3))(*inputs), model(*inputs)
    assert [torch.equal(x, y) for x, y in zip(actual, expected, strict=True)] == [True] * len(expected)


def converted(model, x, qconfig=quantization.default_qconfig):
    model = quantization.QuantWrapper(model).eval()
    model.qconfig = qconfig
    quantization.prepare(model, inplace=True)(x)
    return quantization.convert(model)


def weight_bytes(executor):
    buffers = executor.profile().to_dict()["memory"]["buffers"]
    return sum(buffer["bytes"] for buffer in buffers if buffer["category"] == "weight")


@pytest.mark.parametrize(("dtype", "zero_point"), [(torch.uint8, 121), (torch.int8, -3)])
def test_activations(dtype, zero_point):
    def model(x):
        return (
            ops.leaky_relu(x[:, 1:], 0.1, False, 0.02, zero_point),
            F.leaky_relu(x.clone(), 0.5, inplace=True),
            ops.hardswish(x, 0.125, zero_point),
            ops.sigmoid(x, 0.2, 3),
            x.sigmoid(),
            x.transpose(0, 1).tanh(),
            F.hardsigmoid(x[:, ::2]),
        )

    check_codes(model, codes((7, 171), 0.05, zero_point, dtype))


def test_norms():
    vectors, gain, bias = torch.rand(4, 19) + 0.5, torch.randn(5, 9), torch.randn(5, 9)
    vectors = vectors.unbind()

    def model(x):
        return (
            ops.batch_norm2d(x, *vectors, 1e-5, 0.043, 131),
            ops.batch_norm3d_relu(x.unsqueeze(2), *vectors, 1e-3, 0.02, 7),
            ops.layer_norm(x, [5, 9], gain, bias, 1e-5, 0.029, 131),
            ops.layer_norm(x, [9], None, None, 0.1, 0.125, 77),
        )

    check_codes(model, codes((3, 19, 5, 9), 0.031, 121))


def test_converted_modules():
    layers = (
        nn.BatchNorm2d(1),
        nn.LeakyReLU(),
        nn.ConvTranspose2d(1, 3, 2, 2),
        nn.Hardswish(),
        nn.LayerNorm(6),
    )
    x = torch.randn(2, 1, 4, 3)
    check(converted(with_statistics(nn.Sequential(*layers, nn.Sigmoid())), x), x, tolerance=0)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.ConvTranspose1d(5, 3, 4, 3, 5, 2), (2, 5, 7)),
        (lambda: nn.ConvTranspose2d(4, 6, (3, 2), (2, 1), 1, (1, 0), 2, False, (3, 2)), (1, 4, 5, 6)),
        (lambda: nn.ConvTranspose3d(3, 2, (1, 2, 3), 2), (1, 3, 2, 3, 2)),
    ],
)
def test_transposed_convolutions(make, shape):
    x = torch.randn(shape)
    lopsided = quantization.MinMaxObserver.with_args(dtype=torch.qint8)
    qconfig = quantization.QConfig(quantization.default_observer, lopsided)
    check(converted(make(), x, qconfig), x, tolerance=0)


def embedding(kind, bits, **how):
    layer = kind(2000, 22, **how)
    layer.qconfig = getattr(quantization, f"float_qparams_weight_only_qconfig{'_4bit' * (bits == 4)}")
    layer = getattr(quantized, kind.__name__).from_float(layer)
    layer.dtype = torch.quint4x2 if bits == 4 else torch.quint8  # which torch forgets for an Embedding
    return layer


@pytest.mark.parametrize(("bits", "shape"), [(8, (1,)), (4, (3, 5))])
def test_embeddings_stay_narrow(bits, shape):
    executor = check(embedding(nn.Embedding, bits), torch.randint(2000, shape), tolerance=0)
    assert weight_bytes(executor) < 2000 * (22 + 8) * bits / 8 * 1.1


@pytest.mark.parametrize("bits", [8, 4])
def test_embedding_bags(bits):
    indices, offsets = torch.randint(2000, (12,)), torch.tensor([0, 5, 5, 12])
    bag = embedding(nn.EmbeddingBag, bits, mode="sum", include_last_offset=True)
    check(bag, indices, offsets, torch.randn(12), tolerance=1e-5)
    check(embedding(nn.EmbeddingBag, bits, mode="sum"), indices.view(3, 4).int(), tolerance=1e-5)


@pytest.mark.parametrize("name", ["byte", "2bit"])
def test_a_pruned_table_of_bytes(name):
    table = getattr(ops, f"embedding_bag_{name}_prepack")(torch.randn(3, 8))
    lookup, places = getattr(ops, f"embedding_bag_{name}_rowwise_offsets"), torch.tensor([2, -1, 0, 1]).int()

    def model(indices, offsets):
        return lookup(table, indices, offsets, False, 0, True, None, places)

    check(model, torch.tensor([0, 1, 3, 3, 2]), torch.tensor([0, 2]), tolerance=1e-5)


def dynamic(layer, qconfig=quantization.default_dynamic_qconfig):
    return quantization.quantize_dynamic(nn.Sequential(layer), {"0": qconfig})[0]


@pytest.mark.parametrize(
    ("qconfig", "tiles"),
    [(quantization.default_dynamic_qconfig, 1), (quantization.per_channel_dynamic_qconfig, 23)],
)
def test_a_dynamic_layer_equals_torchs_for_any_range(qconfig, tiles):
    model, x = dynamic(nn.Linear(301, 67), qconfig), torch.randn(2, 3, 301)
    executor = check(model, x, options=chip(tiles), tolerance=0)
    # A range that is symmetric puts the zero point on a tie.
    for y in (x * 0, x.abs() + 1, -x.abs(), x * 1e-4, *(x.clamp(-end, end) for end in torch.rand(16))):
        assert torch.equal(executor(y), model(y))
    assert weight_bytes(executor) < 1.5 * 301 * 67


def test_dynamic_layers_with_half_weights_or_a_relu():
    x = torch.randn(3, 37)
    check(
        torch.jit.script(dynamic(nn.Linear(37, 5), quantization.float16_dynamic_qconfig)), x, tolerance=1e-6
    )
    fused = torch.ao.nn.intrinsic.LinearReLU(nn.Linear(37, 5, bias=False), nn.ReLU())
    check(dynamic(fused), x, tolerance=0)


@pytest.mark.parametrize(
    ("make", "shape", "qconfig"),
    [
        (lambda: nn.LSTM(5, 7, bidirectional=True), (4, 3, 5), quantization.default_dynamic_qconfig),
        (lambda: nn.GRU(5, 7, 2, batch_first=True), (3, 4, 5), quantization.default_dynamic_qconfig),
        (lambda: nn.LSTM(5, 7), (4, 3, 5), quantization.float16_dynamic_qconfig),
        (lambda: nn.GRUCell(5, 7), (3, 5), quantization.default_dynamic_qconfig),
    ],
)
def test_dynamic_recurrent_layers(make, shape, qconfig):
    check(dynamic(make(), qconfig), torch.randn(shape), tolerance=1e-6)


def test_what_is_left_is_refused():
    with pytest.raises(tilesim.UnsupportedOpError, match="aten::quantize_per_tensor_dynamic"):
        figures(lambda x: torch.quantize_per_tensor_dynamic(x, torch.quint8, False), torch.ones(3))
    with pytest.raises(tilesim.UnsupportedOpError, match="quantized::conv1d_dynamic"):
        figures(quantized.dynamic.Conv1d(2, 2, 1), torch.ones(1, 2, 3))
    with pytest.raises(tilesim.UnsupportedOpError, match="must be constants"):
        figures(
            lambda x, v: ops.batch_norm2d(x, v, v, v, v, 0.1, 0.1, 0),
            codes((1, 2, 1, 1), 0.1, 0),
            torch.ones(2),
        )
