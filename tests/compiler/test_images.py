"""Pool indices, resampling and gradients, each in a line as in test_ops.py."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from support import check, chip, figures
from tilesim.compiler.translate import pools

aten = torch.ops.aten
IMAGE, VOLUME = (2, 4, 7, 9), (1, 2, 4, 5, 6)
TIES = (torch.arange(2 * 63).view(1, 2, 7, 9) * 7 % 5).float()
TIES[0, 0, :3, :3], TIES[0, 1, 2, 3:5], TIES[0, 1, 0, 0] = -torch.inf, torch.nan, torch.nan


def resized(modes, **settings):
    return lambda x: [F.interpolate(x, mode=mode, **settings) for mode in modes.split()]


def max_pool_gradient(x, *window):
    rank = x.dim() - 2
    y, indices = getattr(aten, f"max_pool{rank}d_with_indices")(x, *window)
    return getattr(aten, f"max_pool{rank}d_with_indices_backward")(y, x, *window, indices)


def average_gradient(x, *window):
    return aten.avg_pool2d_backward(aten.avg_pool2d(x, *window), x, *window)


def conv_gradients(stride, padding, dilation, transposed=False, groups=1):
    settings = stride, padding, dilation, transposed, [transposed * (step - 1) for step in stride], groups

    def gradients(x, weights):
        y = aten.convolution(x, weights, None, *settings)
        return aten.convolution_backward(y / 9, x, weights, [y.shape[1]], *settings, [True] * 3)

    return gradients


def norm_gradients(x, scale):
    y, *moments = aten.native_layer_norm(x, [9], scale, scale, 1e-5)
    z, *grouped = aten.native_group_norm(x, None, None, 2, 4, 63, 2, 1e-5)
    return (
        *aten.native_layer_norm_backward(y, x, [9], *moments, scale, scale, [True] * 3),
        aten.native_group_norm_backward(z * x, x, *grouped, None, 2, 4, 63, 2, [True, False, False])[0],
    )


OPS = {
    "indices": (
        lambda x: (F.max_pool2d_with_indices(x, 3, 2, 1), F.adaptive_max_pool2d_with_indices(x, (3, 4))),
        TIES,
    ),
    "indices_3d": (lambda x: F.max_pool3d_with_indices(x, 2, 1, 1, (1, 2, 2)), VOLUME),
    "fractional": (
        lambda x, u: F.fractional_max_pool2d_with_indices(x, (2, 3), (4, 5), _random_samples=u.sigmoid()),
        IMAGE,
        (2, 4, 2),
    ),
    "unpool": (lambda x: F.max_unpool2d(*F.max_pool2d_with_indices(x, 2), 2, output_size=(7, 9)), IMAGE),
    "patches": (
        lambda x: F.fold(F.unfold(x, (2, 3), (2, 1), 1, (1, 2)), (7, 9), (2, 3), (2, 1), 1, (1, 2)),
        IMAGE,
    ),
    "enlarge": (resized("nearest nearest-exact bilinear bicubic", scale_factor=(1.7, 2)), IMAGE),
    "nearly_whole": (lambda x: [F.interpolate(y, scale_factor=2.1) for y in (x, x[0])], IMAGE),
    "corners": (resized("bilinear bicubic", size=(4, 20), align_corners=True), IMAGE),
    "antialias": (resized("bilinear bicubic", size=(3, 11), antialias=True), IMAGE),
    "resize_3d": (resized("nearest trilinear", size=(3, 5, 7)), VOLUME),
    "grids": (
        lambda x, grid: [
            F.grid_sample(x, grid, *modes, align_corners=False)
            for modes in (("bilinear", "zeros"), ("nearest", "border"), ("bicubic", "reflection"))
        ],
        IMAGE,
        (2, 3, 5, 2),
    ),
    "grid_3d": (lambda x, grid: F.grid_sample(x, grid, align_corners=True), VOLUME, (1, 2, 3, 4, 3)),
    "max_gradient": (lambda x: max_pool_gradient(x, [3, 2], [2, 3], [1, 0], [1, 2], True), IMAGE),
    "max_gradient_3d": (lambda x: max_pool_gradient(x, [2] * 3, [1, 2, 3], [1] * 3, [1] * 3, False), VOLUME),
    "average_gradient": (lambda x: average_gradient(x, [3, 4], [2, 3], [1, 2], True, False, None), IMAGE),
    "adaptive_gradients": (
        lambda x, y: (
            aten._adaptive_avg_pool2d_backward(y, x),
            aten.adaptive_max_pool2d_backward(y, x, aten.adaptive_max_pool2d(x, (3, 4))[1]),
            aten.upsample_bilinear2d_backward(y, (3, 4), IMAGE, False),
            aten.upsample_nearest2d_backward(x, (7, 9), y.shape),
        ),
        IMAGE,
        (2, 4, 3, 4),
    ),
    "unfold_gradient": (lambda x: aten.unfold_backward(x.unfold(2, 3, 2), IMAGE, 2, 3, 2), IMAGE),
    "conv_gradients": (conv_gradients([2, 3], [1, 2], [2, 1], groups=2), IMAGE, (6, 2, 3, 2)),
    "transposed_gradients": (conv_gradients([2, 1], [1, 0], [1, 2], True, 2), IMAGE, (4, 3, 3, 2)),
    "conv1d_gradients": (conv_gradients([3], [0], [1]), (2, 3, 10), (4, 3, 2)),
    "conv3d_gradients": (conv_gradients([1, 2, 1], [1] * 3, [1] * 3), VOLUME, (3, 2, 2, 2, 2)),
    "norm_gradients": (norm_gradients, IMAGE, (9,)),
}


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    function, *inputs = OPS[name]
    check(function, *(x if isinstance(x, torch.Tensor) else torch.randn(x) for x in inputs), tolerance=5e-5)


def test_each_gradient_of_a_convolution_has_the_useful_macs_of_the_convolution():
    function, *shapes = OPS["conv_gradients"]
    ops = figures(function, *map(torch.randn, shapes))["ops"]
    assert [op["macs"] for op in ops if op["kind"] == "conv"] == [2 * 6 * 3 * 4 * 2 * 3 * 2] * 3


def test_a_pooling_gradient_is_spread_over_the_tiles():
    x = torch.randn(2, 32, 64, 64)
    profile = figures(
        lambda x: max_pool_gradient(x, [3, 3], [2, 2], [1, 1], [1, 1], False), x, options=chip(128)
    )
    assert "scatter" not in [op["kind"] for op in profile["ops"]]
    assert max(profile["memory"]["peak_by_tile"]) < x.nbytes / 8


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 9))
def test_resizing_a_line_to_any_length(size, count, tiles):
    def resized(x):
        pooled = F.adaptive_avg_pool2d(x[None], (2, count))
        return (
            [F.interpolate(x, count, mode=mode) for mode in ("nearest", "linear")],
            F.adaptive_max_pool1d_with_indices(x, count),
            (pooled, aten._adaptive_avg_pool2d_backward(pooled, x[None])),
        )

    check(resized, torch.randn(1, 2, size), options=chip(tiles))


@pytest.mark.parametrize("largest_view", [pools.MOST_ELEMENTS, 0])
def test_a_long_adaptive_pool_takes_few_transfers(largest_view, monkeypatch):
    monkeypatch.setattr(pools, "MOST_ELEMENTS", largest_view)
    executor = check(torch.nn.AdaptiveAvgPool1d(1201), torch.randn(1, 5003))
    assert len(executor.graph().splitlines()) < 30
