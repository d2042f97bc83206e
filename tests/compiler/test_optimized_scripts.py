"""Scripts that torch has frozen or rewritten for the CPU, and ops in scripts that cannot be captured."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.mkldnn import to_mkldnn

import tilesim
from support import check, chip, figures, line_of, with_statistics

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:Sparse"
)
needs_mkldnn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks mkldnn")


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def optimized(model):
    return torch.jit.optimize_for_inference(torch.jit.script(with_statistics(model)))


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Hardswish())
        self.grouped = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.ReLU6(inplace=True))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.norms = nn.Sequential(nn.BatchNorm2d(8), nn.LayerNorm(6))
        self.volume, self.head = nn.Conv3d(1, 2, 2), nn.Linear(72, 3)

    def forward(self, x):
        y = self.stem(x)
        y += self.grouped(y)
        y = self.norms((self.gate(y) * y).clamp(-0.2, 0.9))
        overhanging = F.avg_pool2d(y, 3, 2, ceil_mode=True)
        return overhanging, self.volume(y.unsqueeze(1)).relu(), self.head(F.max_pool2d(y, 2).flatten(1))


@needs_mkldnn
def test_an_optimized_network_equals_torch():
    script = optimized(Images())
    assert "prim::mkldnn_convolution" in str(script.graph)
    check(script, torch.randn(2, 3, 6, 6))


@needs_mkldnn
def test_clamps_that_torch_gets_wrong_are_warned_of():
    model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.Hardtanh(-0.3, 0.4), nn.Conv2d(2, 2, 1), nn.ReLU6())
    x = torch.randn(1, 2, 3, 3)
    with pytest.warns(UserWarning, match="bounds of the first"):
        torch.testing.assert_close(tilesim.inferenceModel(optimized(model), chip())(x), model(x))


@needs_mkldnn
def test_a_model_with_mkldnn_weights():
    layers = [nn.Conv2d(4, 4, (3, 2), (2, 1), (0, 1), groups=2), nn.BatchNorm2d(4), nn.MaxPool2d(2)]
    model = to_mkldnn(with_statistics(nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 3))))
    check(lambda x: model(x.to_mkldnn()).to_dense(), torch.randn(2, 4, 6, 6))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)
        self.second = nn.TransformerEncoderLayer(8, 2, 12, 0.1, "gelu", batch_first=True, norm_first=True)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x, mask, padding):
        y = self.second(self.first(x, mask), src_key_padding_mask=padding)
        return self.attention(y, y, y, padding)


@pytest.mark.long
def test_the_fused_layers_of_a_transformer():
    model = Encoder()
    for parameter in model.parameters():
        parameter.normal_(std=0.4)
    mask, padding = torch.ones(5, 5).triu(1).bool(), torch.arange(5) >= torch.tensor([[3], [5]])
    inputs = torch.randn(2, 5, 8), mask, padding
    script = torch.jit.optimize_for_inference(torch.jit.trace(model.eval(), inputs, check_trace=False))
    assert str(script.graph).count("aten::_transformer_encoder_layer_fwd") == 2
    assert "aten::_native_multi_head_attention" in str(script.graph)
    check(script, *inputs)


class Sparse(nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.register_buffer("weights", weights)

    def forward(self, x):
        return torch.mm(self.weights, x)


@pytest.mark.parametrize("prepare", [torch.jit.script, optimized])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_weights_are_refused(prepare, layout):
    with pytest.raises(tilesim.UnsupportedOpError, match=r"(?s)\[aten::mm\].*to_dense") as caught:
        figures(prepare(Sparse(torch.eye(3).to_sparse(layout=layout))), torch.ones(3, 3))
    assert line_of(Sparse.forward, "mm") in str(caught.value)


@pytest.mark.parametrize("key", ["CPU", "CompositeExplicitAutograd"])
def test_an_op_that_needs_real_tensors_is_named(key):
    def model(x):
        return torch.ops.own.doubled(x)

    with torch.library._scoped_library("own", "DEF") as library:
        library.define("doubled(Tensor x) -> Tensor")
        library.impl("doubled", lambda x: torch.from_numpy(x.numpy() * 2), key)
        with pytest.raises(tilesim.UnsupportedOpError, match=r"\[own::doubled\]") as caught:
            figures(torch.jit.trace(model, torch.ones(3)), torch.ones(3))
    assert line_of(model, "doubled") in str(caught.value)


def test_a_fault_of_the_script_stays_torchs_error():
    with pytest.raises(RuntimeError, match="same reduction dim") as caught:
        figures(torch.jit.script(nn.Linear(3, 3)), torch.ones(2, 4))
    assert not isinstance(caught.value, tilesim.Error)
