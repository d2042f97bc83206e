import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tilesim
from support import check, chip, figures, kinds, line_of, with_statistics


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4)
        self.gain = nn.Parameter(torch.randn(9))

    def forward(self, x):
        y = self.conv(x)
        y = self.norm(y)
        y = F.hardtanh_(y)
        torch.cumsum(y, 0)
        return torch.tanh(y * self.gain.exp() + x)


@pytest.fixture(scope="module")
def block():
    with torch.no_grad():
        return check(nn.Sequential(with_statistics(Block())), torch.randn(2, 4, 9))


@pytest.mark.parametrize(
    ("before", "after", "gone", "new"),
    [
        ("capture", "fold_constants", "aten.exp", "constant folded from 0.gain"),
        ("fold_constants", "translate", "aten.convolution", "conv1d("),
        ("translate", "fold_batch_norm", "= batch_norm(", "constant folded from 0.conv.weight"),
        ("fold_batch_norm", "fuse_bias_and_clamp", "= clamp(%", "clamp(add(conv1d("),
        ("fuse_bias_and_clamp", "conv1d_as_conv2d", "conv1d(", "conv2d("),
        ("conv1d_as_conv2d", "pack_weights", "float32[4, 4, 1, 3]", "packed"),
        ("pack_weights", "fuse_elementwise", "= mul(", "tanh(add(mul("),
    ],
)
def test_each_pass_shows_in_the_printed_graph(block, before, after, gone, new):
    assert gone in block.graph(after=before)
    assert new not in block.graph(after=before)
    assert gone not in block.graph(after=after)
    assert new in block.graph(after=after)


def test_a_fused_op_and_its_weights_keep_all_origins(block):
    profile = block.profile().to_dict()
    conv, rest = profile["ops"]
    assert (conv["kind"], conv["module"], rest["kind"], rest["module"]) == (
        "conv",
        "0.conv",
        "elementwise",
        "0",
    )
    expected = [
        {"op": "aten::conv1d", "source": line_of(Block.forward, "self.conv"), "module": "0.conv"},
        {"op": "aten::batch_norm", "source": line_of(Block.forward, "self.norm"), "module": "0.norm"},
        {"op": "aten::hardtanh_", "source": line_of(Block.forward, "hardtanh"), "module": "0"},
    ]
    assert conv["origins"] == expected
    assert all(buffer["origins"] for buffer in profile["memory"]["buffers"])
    assert (
        next(b for b in profile["memory"]["buffers"] if b["name"] == "0.conv.weight")["origins"] == expected
    )


def test_an_unknown_pass_lists_the_passes(block):
    with pytest.raises(tilesim.Error, match="capture, dead_code, fold_constants"):
        block.graph(after="fold")


def test_dead_code_is_neither_run_nor_refused():
    executor = check(lambda x: F.max_pool2d(x, 2, return_indices=True)[0], torch.randn(1, 2, 4, 4))
    assert kinds(executor) == ["pool"]


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (lambda: [nn.ConvTranspose2d(6, 4, 3, 2, groups=2), nn.BatchNorm2d(4), nn.ReLU6()], (2, 6, 5, 5)),
        (lambda: [nn.Linear(6, 4, bias=False), nn.BatchNorm1d(4), nn.PReLU(4), nn.Hardswish()], (3, 6)),
        (
            lambda: [nn.Conv3d(2, 4, 1), nn.BatchNorm3d(4), nn.BatchNorm3d(4), nn.SiLU(), nn.BatchNorm3d(4)],
            (1, 2, 3, 3, 3),
        ),
    ],
)
def test_a_layer_with_its_norm_and_activation_is_one_op(layers, shape):
    assert len(kinds(check(with_statistics(nn.Sequential(*layers())), torch.randn(shape)))) == 1


def test_what_two_ops_read_is_not_fused_or_overwritten():
    conv, norm = nn.Conv2d(3, 3, 1), with_statistics(nn.BatchNorm2d(3))

    def model(x):
        y = conv(x)
        return norm(y), y.relu(), y[:, 1:]

    assert kinds(check(model, torch.randn(1, 3, 4, 4))) == ["conv", "elementwise", "elementwise"]


def test_tied_weights_rest_on_the_chip_once():
    first, second = nn.Linear(64, 64, bias=False), nn.Linear(64, 64, bias=False)
    second.weight = first.weight
    model = with_statistics(nn.Sequential(first, nn.BatchNorm1d(64, affine=False), second, first))
    buffers = check(model, torch.randn(5, 64), options=chip(4)).profile().to_dict()["memory"]["buffers"]
    assert [b["bytes"] for b in buffers if b["name"].endswith("weight")] == [64 * 64 * 4]


def test_in_place_updates_need_no_second_buffer():
    class Accumulator(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4096))

        def forward(self, x):
            self.total.add_(x.relu_())
            return x[:1]

    profile = figures(Accumulator(), torch.ones(4096))
    assert sorted(buffer["category"] for buffer in profile["memory"]["buffers"]) == ["input", "state"]
    assert profile["cycles"]["exchange"] == 0


def test_a_transposed_convolution_computes_no_inserted_zeros():
    x = torch.randn(1, 32, 32, 32)
    up, same = (
        figures(layer, x)["ops"][0] for layer in (nn.ConvTranspose2d(32, 32, 2, 2), nn.Conv2d(32, 128, 1))
    )
    assert (up["macs"], up["cycles"]) == (same["macs"], same["cycles"])
