"""Our own cycles and bytes for a dozen layers. They move only on purpose, with docs/accuracy.md."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tilesim
from support import chip_cycles, figures


def attention(x):
    return F.scaled_dot_product_attention(x, x, x)


def pool_step(x):
    y, where = F.max_pool2d(x, 3, 2, return_indices=True)
    return torch.ops.aten.max_pool2d_with_indices_backward(y, x, [3], [2], [0], [1], False, where)


LAYERS = {
    "stem": (lambda: nn.Conv2d(3, 64, 7, 2, 3), (1, 3, 224, 224), torch.float, "mk2"),
    "conv": (lambda: nn.Conv2d(128, 128, 3, padding=1), (4, 128, 28, 28), torch.half, "mk2"),
    "pointwise": (lambda: nn.Conv2d(512, 128, 1), (4, 512, 28, 28), torch.half, "mk1"),
    "depthwise": (lambda: nn.Conv2d(96, 96, 3, groups=96), (4, 96, 56, 56), torch.half, "mk2"),
    "transposed": (lambda: nn.ConvTranspose2d(64, 32, 4, 2, 1), (1, 64, 32, 32), torch.float, "mk2"),
    "looped": (lambda: nn.Linear(512, 20_000), (1000, 512), torch.half, "mk1"),
    "one_row": (lambda: nn.Linear(2048, 1000), (1, 2048), torch.float, "c600"),
    "attention": (lambda: attention, (1, 12, 128, 64), torch.half, "mk2"),
    "layer_norm": (lambda: nn.LayerNorm(768), (128, 768), torch.float, "mk2"),
    "pool_step": (lambda: pool_step, (1, 192, 35, 35), torch.half, "mk2"),
    "lstm": (lambda: nn.LSTM(256, 256), (10, 16, 256), torch.half, "bow"),
    "embedding": (lambda: nn.Embedding(30_000, 256), (1, 128), torch.long, "mk2"),
}
PINNED = {
    "stem": (19_386, 45_737_170),
    "conv": (25_556, 65_713_654),
    "pointwise": (16_939, 44_952_952),
    "depthwise": (6_376, 17_565_312),
    "transposed": (7_729, 26_276_078),
    "looped": (476_224, 254_971_984),
    "one_row": (2_938, 17_535_140),
    "attention": (13_043, 19_336_716),
    "layer_norm": (6_026, 9_325_572),
    "pool_step": (5_716, 10_665_256),
    "lstm": (96_086, 23_703_058),
    "embedding": (4_953, 42_455_888),
}


def measured(name):
    build, shape, dtype, target = LAYERS[name]
    layer = build()
    layer = layer.half() if dtype == torch.half and isinstance(layer, nn.Module) else layer
    profile = figures(layer, torch.zeros(shape, dtype=dtype), options=tilesim.Options().setTarget(target))
    return chip_cycles(profile), sum(profile["memory"]["peak_by_tile"])


@pytest.mark.usefixtures("_without_audit")
@pytest.mark.parametrize("name", LAYERS)
def test_cycles_and_bytes(name):
    assert measured(name) == PINNED[name]
