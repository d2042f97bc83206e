import itertools

import numpy as np
import pytest
import torch
from torch import nn

from support import check, chip, figures
from tilesim.compiler.planning.splits import block_choices

LAYERS = {
    "conv": (lambda: nn.Conv2d(64, 96, 3, padding=1), (4, 64, 28, 28)),
    "strided": (lambda: nn.Conv2d(128, 256, 1, 2), (2, 128, 28, 28)),
    "depthwise": (lambda: nn.Conv2d(96, 96, 3, padding=1, groups=96), (4, 96, 28, 28)),
    "linear": (lambda: nn.Linear(1024, 1000), (300, 1024)),
    "half": (lambda: nn.Linear(4096, 512).half(), (64, 4096)),
}


def planned(name, options):
    make, shape = LAYERS[name]
    layer = make()
    return figures(layer, torch.zeros(shape, dtype=layer.weight.dtype), options=options)["ops"][0]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("tiles", "proportion"), [(1472, 0.6), (64, 0.6), (64, 0.05)])
def test_the_prediction_holds_against_the_count(name, tiles, proportion):
    op = planned(name, chip(tiles, proportion))
    predicted = op["plan"]["predicted"]
    assert predicted["cycles"] == pytest.approx(op["cycles"], rel=0.1)
    assert (
        0.95 * predicted["temp_bytes"]
        <= op["temp_bytes"]
        <= predicted["temp_bytes"]
        <= proportion * 624 * 1024
    )


@pytest.mark.filterwarnings("ignore:No plan for")
@pytest.mark.parametrize("name", ["conv", "linear"])
def test_a_lower_proportion_trades_cycles_for_memory(name):
    ops = [planned(name, chip(32, proportion)) for proportion in (1, 0.2, 0.05, 0.01, 0)]
    for roomy, tight in itertools.pairwise(ops):
        assert tight["temp_bytes"] <= roomy["temp_bytes"]
        assert tight["cycles"] >= roomy["cycles"]
    assert ops[0]["plan"]["serial"]["trips"] == 1 < ops[2]["plan"]["serial"]["trips"]


def test_an_unreachable_proportion_warns_and_still_computes():
    with pytest.warns(UserWarning, match="No plan for matmul meets the memory proportion") as caught:
        executor = check(nn.Linear(40, 30), torch.randn(20, 40), options=chip(3, 0))
    assert [warning.filename.endswith("support.py") for warning in caught] == [True]
    assert "least memory" in str(executor.profile())


@pytest.mark.parametrize(
    ("axis", "function", "shapes"),
    [
        ("batch", torch.matmul, [(3001, 16), (16, 16)]),
        ("outputs", torch.matmul, [(6, 16), (16, 3001)]),
        ("inputs", torch.matmul, [(6, 3001), (3001, 16)]),
        ("groups", torch.matmul, [(301, 6, 8), (301, 8, 16)]),
    ],
)
def test_each_axis_can_be_a_loop(axis, function, shapes):
    executor = check(function, *(torch.randn(shape) / 7 for shape in shapes), options=chip(3, 0.02))
    assert executor.profile().to_dict()["ops"][0]["plan"]["serial"]["axis"] == axis


def test_choices_respect_grains_and_the_tile_count():
    sizes, grains = np.array([[50], [33], [100]]), (1, 8, 16)
    blocks = block_choices(chip(24).target, sizes.ravel().tolist(), grains, filler=0)
    assert not (blocks % np.array(grains)[:, None]).any()
    assert np.ceil(sizes / blocks).prod(axis=0).max() == 24
    assert [50, 40, 112] in blocks.T.tolist()


def test_dead_buffers_are_reused():
    def data_bytes(depth):
        layers = [nn.MaxPool2d(3, 1, 1) for _ in range(depth)]
        held = figures(nn.Sequential(*layers), torch.zeros(1, 8, 64, 64))["memory"]["fullest_tile"][
            "by_category"
        ]
        return sum(held.get(kind, 0) for kind in ("input", "activation", "temporary", "gaps"))

    assert data_bytes(12) == data_bytes(2)


def test_the_prediction_holds_for_taps_that_slide_over_a_padded_batch():
    """The runs of this weight gradient go on past the end of an axis."""

    def gradient(x, dy):
        return torch.nn.grad.conv2d_weight(x, (8, 1, 3, 3), dy, padding=1, groups=8)

    (op,) = figures(gradient, *torch.ones(2, 4, 8, 56, 56).half(), options=chip(64))["ops"]
    assert op["plan"]["predicted"]["cycles"] == pytest.approx(op["cycles"], rel=0.15)
