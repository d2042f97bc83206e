"""Quantization that works on plain tensors: PT2E's ops, fake quantization and int8 products."""

import copy

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch import nn
from torch.ao import quantization
from torch.ao.nn.quantized import FloatFunctional
from torch.ao.quantization._learnable_fake_quantize import _LearnableFakeQuantize

import tilesim
from support import check, chip, figures

pytestmark = pytest.mark.filterwarnings("ignore")

ops = torch.ops.quantized_decomposed
INT8 = -128, 127, torch.int8


def with_ties(*shape):
    """Half of the values lie between two multiples of 0.05 or of 0.125."""
    return torch.where(
        torch.rand(shape) < 0.5, torch.randint(-600, 600, shape) * 0.0125, torch.randn(shape) * 3
    )


def per_tensor(x):
    results = [ops.dequantize_per_tensor(ops.quantize_per_tensor(x, 0.05, 3, *INT8), 0.05, 3, *INT8)]
    ends = torch.tensor(-100), torch.tensor(90), torch.int8
    for choose, kind in ((ops.choose_qparams, ends), (ops.choose_qparams_symmetric, (0, 255, torch.uint8))):
        qparams = choose(x, *map(int, kind[:2]), 1e-7, kind[2])
        codes = ops.quantize_per_tensor(x, *qparams, *kind)
        results += [*qparams, codes, ops.dequantize_per_tensor(codes, *qparams, *kind, out_dtype=x.dtype)]
    return results


def per_channel(x):
    how = torch.tensor([0.05, 0.125, 0.031]), torch.tensor([3, -8, 0]), 1
    codes = ops.quantize_per_channel(x, *how, *INT8)
    return (
        codes,
        ops.dequantize_per_channel(codes, *how, *INT8),
        ops.dequantize_per_channel(codes, how[0], None, 1, *INT8, out_dtype=torch.half),
        ops.fake_quant_per_channel(x.float(), *how, -20, 20),
    )


def per_token(x):
    results = []
    for choose in (ops.choose_qparams_per_token, ops.choose_qparams_per_token_asymmetric):
        qparams = choose(x.float(), torch.int8)
        codes = ops.quantize_per_token(x, *qparams, *INT8)
        results += [*qparams, codes, ops.dequantize_per_token(codes, *qparams, *INT8, torch.float)]
    scales = torch.full((2, 3, 1), 0.05).double()
    return [*results, ops.quantize_per_token(x, scales, torch.full((2, 3, 1), 3), *INT8)]


def per_group(x):
    how = torch.full((6, 5), 0.125), torch.arange(30).view(6, 5).char() % 5, -8, 7, torch.int8, 7
    codes = ops.quantize_per_channel_group(x.flatten(0, 1), *how)
    return codes, ops.dequantize_per_channel_group(codes, *how, torch.float)


def faked(x):
    scales, zero_points = torch.tensor([0.05, 0.125, 0.031]), torch.tensor([3, -7, 0]).int()
    return (
        torch.fake_quantize_per_tensor_affine(x, 0.05, 3, -100, 127),
        torch.fake_quantize_per_tensor_affine(x, scales[1:2], zero_points[1:2], -20, 20),
        torch.fake_quantize_per_channel_affine(x, scales, zero_points, 1, -20, 20),
        torch.fake_quantize_per_channel_affine(x, scales, zero_points / 2, 1, -20, 20),
    )


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        *((model, torch.float) for model in (per_tensor, per_channel, per_token, per_group, faked)),
        (per_tensor, torch.half),
        (faked, torch.half),
    ],
)
def test_ops_equal_torchs(model, dtype):
    check(model, with_ties(2, 3, 35).to(dtype), options=chip(3), tolerance=0)


@pytest.mark.parametrize("kind", ["static", "dynamic"])
def test_graphs_from_torchao(kind):
    pytest.importorskip("torchao")
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    model = nn.Sequential(nn.Conv2d(3, 5, 3), nn.ReLU(), nn.Flatten(), nn.Linear(45, 7))
    x = torch.randn(2, 3, 5, 5)
    config = x86.get_default_x86_inductor_quantization_config(is_dynamic=kind == "dynamic")
    model = quantize_pt2e.prepare_pt2e(
        torch.export.export(model, (x,)).module(), x86.X86InductorQuantizer().set_global(config)
    )
    model(x)
    check(quantize_pt2e.convert_pt2e(model), x, tolerance=1e-6)


@pytest.mark.parametrize(
    ("first", "last", "is_symmetric"), [(0, 127, False), (-128, 127, False), (-8, 7, True)]
)
def test_an_observer_finds_torchs_scales_and_zero_points(first, last, is_symmetric):
    def model(x, observes, *state):
        on = torch.ones(1, dtype=torch.long)
        return torch.fused_moving_avg_obs_fake_quant(
            x, observes, on, *state, 0.01, first, last, 0, True, is_symmetric
        )

    count = 300
    high = 10 ** (torch.rand(count) * 6 - 4)
    ties = torch.randint(last - first, (count,)) + 0.5
    # A third of the zero points lie near a tie, and a third come from symmetric ranges.
    ratios = torch.stack([ties / (last - first - ties), torch.ones(count), torch.rand(count) * 3], 1)
    low = -high * ratios.flatten()[:count]
    low[:3], high[:3] = torch.tensor([[0.0, 1, -2], [0, 2, -1]])
    state = low, high, torch.ones(count), torch.zeros(count).int()
    check(
        model, torch.randn(count, 3) * high[:, None], torch.tensor([int(is_symmetric)]), *state, tolerance=0
    )


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.join, self.linear = nn.Conv1d(3, 3, 1), FloatFunctional(), nn.Linear(5, 2)

    def forward(self, x):
        return self.linear(self.join.add(self.conv(x), x))


def prepared(version):
    model = quantization.QuantWrapper(Block())
    model.qconfig = quantization.get_default_qat_qconfig("fbgemm", version)
    return quantization.prepare_qat(model)


def test_a_prepared_model_goes_on_observing():
    model, x = prepared(1).eval(), torch.randn(2, 3, 5)
    with pytest.raises(tilesim.Error, match="once on the CPU"):
        figures(model, x)
    model(x)
    reference, executor = copy.deepcopy(model), tilesim.inferenceModel(model, chip(3))
    for factor in (3, 0.5):
        torch.testing.assert_close(executor(x * factor), reference(x * factor))
    executor.copyWeightsToHost()
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize("version", [0, 1])
def test_a_prepared_model_with_its_observers_off(version):
    model, x = prepared(version).eval(), torch.randn(2, 3, 5)
    model(x)
    if version == 0:
        with pytest.raises(tilesim.Error, match="disable_observer"):
            figures(model, x)
    executor = check(model.apply(quantization.disable_observer), x * 2, tolerance=0)
    model.apply(quantization.disable_fake_quant)
    with pytest.raises(tilesim.Error, match="fake_quant_enabled has changed"):
        executor.copyWeightsToDevice()


def test_a_learnable_quantizer():
    model, x = _LearnableFakeQuantize(quantization.MovingAverageMinMaxObserver), torch.randn(3, 5)
    model(x)
    check(model.enable_param_learning(), x * 2, tolerance=0)


def test_gradients_pass_straight_through():
    def model(x, scales, zero_points):
        with torch.enable_grad():
            leaves = x, scales, zero_points = [y.clone().requires_grad_() for y in (x, scales, zero_points)]
            results = (
                *faked(x),
                ops.fake_quant_per_channel(x, scales.detach(), zero_points.detach(), 1, -20, 20),
                torch._fake_quantize_learnable_per_tensor_affine(
                    x, scales[:1], zero_points[:1], -20, 20, 0.5
                ),
                torch._fake_quantize_learnable_per_channel_affine(x, scales, zero_points, 1, -20, 20, 0.5),
            )
            loss = sum((y * y).sum() for y in results)
            return loss.detach(), torch.autograd.grad(loss, leaves)

    check(model, with_ties(2, 3, 11), torch.tensor([0.125, 0.05, 0.3]), torch.tensor([-1.4, 2.5, 30]))


def test_a_prepared_model_trains():
    class WithLoss(nn.Sequential):
        def forward(self, x):
            return tilesim.identity_loss(super().forward(x).square(), "mean")

    model, x = WithLoss(prepared(1)), torch.randn(2, 3, 5)
    model(x)
    reference = copy.deepcopy(model)
    executor = tilesim.trainingModel(model, chip(3), torch.optim.SGD(model.parameters(), 0.1))
    executor(x)
    executor.copyWeightsToHost()
    with torch.enable_grad():
        reference(x).backward()
    torch.optim.SGD(reference.parameters(), 0.1).step()
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize(("tiles", "rows", "depth", "columns"), [(1, 1, 1, 1), (5, 19, 1301, 7)])
def test_int8_products(tiles, rows, depth, columns):
    x, weights = (torch.randint(-128, 128, shape).char() for shape in ((rows, depth), (depth, columns)))
    for model, inputs in ((torch._int_mm, (x, weights)), (lambda x: torch._int_mm(x, weights), (x,))):
        profile = check(model, *inputs, options=chip(tiles), tolerance=0).profile().to_dict()
        assert "no integer matrix unit" in profile["notes"][0]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float, 1e-5), (torch.half, 2e-3)])
def test_a_product_with_int8_weights(dtype, tolerance):
    weights, scales = torch.randint(-128, 128, (12, 48)).char(), (torch.rand(12) / 999).to(dtype)
    check(
        lambda x: torch._weight_int8pack_mm(x, weights, scales),
        torch.randn(5, 48).to(dtype),
        tolerance=tolerance,
    )
