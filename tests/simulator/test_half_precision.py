import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tilesim
from support import check, chip, chip_cycles, figures


def half_chip(tiles, seed=None, **changes):
    options = chip(tiles, **changes)
    options.Precision.setPartialsType(torch.half).enableStochasticRounding(seed is not None)
    return options if seed is None else options.randomSeed(seed)


def test_half_takes_half_the_bytes_and_fewer_cycles():
    def profile(dtype, options):
        model = nn.Sequential(nn.Linear(512, 512, bias=False)).to(dtype)
        return figures(model, torch.zeros(512, 512, dtype=dtype), options=options)

    single, mixed, half = (
        profile(torch.float, chip(16)),
        profile(torch.half, chip(16)),
        profile(torch.half, half_chip(16)),
    )
    weights = [
        sum(b["bytes"] for b in p["memory"]["buffers"] if b["category"] == "weight") for p in (single, half)
    ]
    assert [size // 512**2 for size in weights] == [4, 2]
    assert chip_cycles(half) < 0.7 * chip_cycles(mixed) < 0.45 * chip_cycles(single)


@pytest.mark.parametrize("function", [F.hardswish, F.mish, lambda x: x.softmax(1)])
def test_ops_with_several_steps_are_priced_as_half(function):
    single, half = (
        figures(function, torch.zeros(64, 1024, dtype=dtype)) for dtype in (torch.float, torch.half)
    )
    assert half["cycles"]["compute"] < 0.7 * single["cycles"]["compute"]


def test_half_partials_round_after_every_pass():
    x, w = torch.randint(-8, 9, (48, 160)).half(), torch.randint(-64, 65, (160, 16)).half()
    executor = tilesim.inferenceModel(torch.matmul, half_chip(1))
    sums = np.zeros((48, 16), np.float16)
    for first in range(0, 160, 16):
        sums = (
            sums + x.float().numpy()[:, first : first + 16] @ w.float().numpy()[first : first + 16]
        ).astype(np.float16)
    np.testing.assert_array_equal(executor(x, w), sums)
    assert not torch.equal(executor(x, w), x @ w)


def test_a_float_model_ignores_half_partials():
    (op,) = check(nn.Linear(9, 9), torch.randn(9, 9), options=half_chip(3)).profile().to_dict()["ops"]
    assert op["plan"]["partials"] == "float32"


@pytest.mark.parametrize(("groups", "proportion"), [(1, 0.6), (1, 0.004), (6, 0.6), (24, 0.6)])
def test_convolutions_with_half_partials(groups, proportion):
    layer, x = nn.Conv2d(24, 24, 3, groups=groups).half(), torch.randn(2, 24, 12, 12).half()
    check(layer, x, options=half_chip(5, proportion=proportion), tolerance=1e-2)


@pytest.mark.parametrize(
    ("value", "below", "above"), [(1 + 2**-12, 1, 1 + 2**-10), (-1.25 * 2**-24, -(2**-24), -(2**-23))]
)
def test_stochastic_rounding_is_unbiased(value, below, above):
    rounded = tilesim.inferenceModel(lambda x: x.half(), half_chip(7, seed=1))(torch.full((40_000,), value))
    assert set(rounded.tolist()) == {below, above}
    assert (rounded == above).float().mean() == pytest.approx(0.25, abs=0.01)


def test_stochastic_rounding_keeps_exact_and_special_values():
    check(
        lambda x: x.half(),
        torch.tensor([0, 1.5, 65504, 2**-24, 1e9, -torch.inf, torch.nan]),
        options=half_chip(1, seed=1),
        tolerance=0,
    )


def test_stochastic_rounding_follows_the_seed_and_not_the_threads():
    layer, x, threads = nn.Linear(64, 64).half(), torch.randn(64, 64).half(), torch.get_num_threads()

    def two_calls(seed, host_threads):
        executor = tilesim.inferenceModel(layer, half_chip(40, seed))
        torch.set_num_threads(host_threads)
        try:
            return torch.stack([executor(x), executor(x)])
        finally:
            torch.set_num_threads(threads)

    first = two_calls(5, 1)
    assert torch.equal(first, two_calls(5, 3))
    assert not torch.equal(first, two_calls(6, 1))
    assert not torch.equal(first[0], first[1])
    torch.testing.assert_close(first[0], layer(x), rtol=1e-2, atol=1e-2)
