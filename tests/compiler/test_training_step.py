"""What makes a training step fit: its order, accumulation, recomputation, and half precision."""

import copy
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import tilesim
from support import chip, stack
from tilesim import optim
from training_support import (
    Classifier,
    Trained,
    Twins,
    accumulating,
    batches,
    ops_of,
    perceptron,
    recomputing,
    step_on_cpu,
)


def estimate(model, *inputs, options=None, make=torch.optim.Adam):
    return (
        tilesim.trainingModel(model, options or chip(), make(model.parameters())).estimate(*inputs).to_dict()
    )


def most_alive(profile, categories):
    buffers = [b for b in profile["memory"]["buffers"] if b["category"] in categories]
    steps = range(len(profile["steps"]))
    return max(sum(b["bytes"] for b in buffers if b["live"][0] <= n <= b["live"][1]) for n in steps)


@pytest.mark.parametrize("make", [torch.optim.SGD, torch.optim.Adam, optim.LAMB])
@pytest.mark.parametrize("parts", [1, 2])
def test_a_gradient_dies_as_soon_as_it_is_used(make, parts):
    with torch.device("meta"):
        model = Trained(lambda m, x: m.layers(x), layers=stack(12, 128))
    profile = estimate(model, torch.empty(2, 128), options=accumulating(parts, chip(16)), make=make)
    assert most_alive(profile, {"activation", "gradient", "kept_activation"}) < 3 * 128 * 128 * 4


@pytest.mark.parametrize("parts", [1, 2])
def test_state_lies_like_its_weight_and_is_updated_in_place(parts):
    model = Classifier(nn.Conv2d(3, 20, 3), nn.Flatten(), nn.Linear(20 * 36, 30))
    profile = estimate(
        model, torch.empty(2, 3, 8, 8), torch.zeros(2).long(), options=accumulating(parts, chip(23))
    )
    sizes = {b["name"]: (b["tile_count"], b["bytes_per_tile"]) for b in profile["memory"]["buffers"]}
    for name, _ in model.named_parameters():
        assert {sizes[own] for own in sizes if own.startswith(f"{name}:")} == {sizes[name]}
    assert not [op for op in profile["ops"] if op["kind"] == "update" and op["module"]]


def test_the_update_runs_once_for_all_micro_batches():
    options = accumulating(4).deviceIterations(3).enableSyntheticData(True)
    profile = estimate(perceptron(), *batches(size=24)[0], options=options)
    assert {(op["role"], op["period"]) for op in profile["ops"]} == {
        ("forward", 1),
        ("backward", 1),
        ("update", 4),
    }
    assert profile["cycles"]["total"] == sum(op["cycles"] * 12 // op["period"] for op in profile["ops"])
    assert profile["samples"] == 24


@pytest.mark.parametrize(("mode", "count"), [("Default", 1), ("All", 6), ("Sum", 1), ("EveryN", 2)])
def test_output_modes(mode, count):
    options = accumulating(2).deviceIterations(3).outputMode(tilesim.OutputMode[mode], 3)
    twins, batch, losses = Twins(perceptron(), options=options), batches(size=12)[0], []
    for step in zip(*(x.chunk(3) for x in batch), strict=True):
        losses += [twins.twin(*part)[1] for part in zip(*(x.chunk(2) for x in step), strict=True)]
        step_on_cpu(twins.twin, twins.twin_optimizer, step, 2)
    expected = sum(losses) if mode == "Sum" else torch.stack(losses[6 // count - 1 :: 6 // count]).squeeze()
    torch.testing.assert_close(twins.executor(*batch)[1], expected)


def test_an_updated_weight_can_be_anchored():
    options = accumulating(2).anchorTensor("new", "UpdatedVar___layers.0.bias")
    twins = Twins(perceptron(), options=options).train()
    torch.testing.assert_close(twins.executor.getAnchoredTensor("new"), twins.twin.layers[0].bias)
    assert {"Gradient___layers.2.weight", "UpdatedVar___layers.2.weight"} < set(
        twins.executor.getTensorNames()
    )
    with pytest.raises(tilesim.Error, match="once in 2 micro-batches"):
        Twins(perceptron(), options=options.outputMode(tilesim.OutputMode.All)).train()


class Residual(nn.Module):
    def __init__(self, depth, marks, width=4):
        super().__init__()
        self.marks = marks
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.SiLU())
            for _ in range(depth)
        )

    def forward(self, x):
        skips = []
        for number, block in enumerate(self.blocks):
            x = block(x) + (skips[number // 2] if number % 2 else x)
            skips.append(tilesim.recomputationCheckpoint(x) if number in self.marks else x)
        return x, tilesim.identity_loss(x.square(), "mean")


@settings(max_examples=settings().max_examples // 6)
@given(st.sets(st.integers(0, 4)), st.integers(1, 4), st.integers(1, 2), st.integers(1, 12))
def test_recomputation_changes_no_value_and_no_statistic(marks, mode, parts, tiles):
    options = accumulating(parts, chip(tiles))
    options._Popart.set("autoRecomputation", mode)
    twins = Twins(Residual(5, marks), partial(torch.optim.SGD, lr=0.05), options)
    assert ops_of(twins.train([(torch.randn(4, 4, 5, 5),)] * 2).check(1e-4).executor, role="recompute")


def test_automatic_checkpoints_keep_little():
    with torch.device("meta"):
        model = Trained(lambda m, x: m.layers(x), layers=stack(25, 16))
    x, kinds = torch.empty(2048, 16), {"activation", "kept_activation", "gradient"}
    kept, again = (estimate(model, x, options=options) for options in (chip(16), recomputing(chip(16))))
    assert most_alive(again, kinds) < 0.45 * most_alive(kept, kinds)
    assert 15 < sum(op["role"] == "recompute" and op["kind"] == "matmul" for op in again["ops"]) < 25


@pytest.mark.parametrize(("options", "groups"), [(chip, 3), (recomputing, 4)])
def test_a_multiconv_has_groups_for_its_gradients(options, groups):
    def forward(m, x):
        x = m.first(x)
        with tilesim.MultiConv():
            y = m.left(x) * m.right(x)
        return tilesim.recomputationCheckpoint(y).sin()

    model = Trained(forward, first=nn.Conv2d(2, 3, 1), left=nn.Conv2d(3, 4, 3), right=nn.Conv2d(3, 4, 3))
    twins = (
        Twins(model, partial(torch.optim.SGD, lr=0.01), options()).train([(torch.randn(2, 2, 6, 6),)]).check()
    )
    assert [len(op["members"]) for op in ops_of(twins.executor, kind="multiconv")] == [2] * groups


def constant_gradient(size=1e-3):
    class Constant(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(4000).half())

        def forward(self, x):
            return tilesim.identity_loss((self.weight * x * size).float() * size, "sum")

    return Constant()


def test_loss_scaling_saves_small_gradients_and_is_not_returned():
    x, changes = torch.ones(1).half(), []
    for scale in (1, 2**12):
        model = constant_gradient(1e-4)
        loss = tilesim.trainingModel(
            model, chip(), optim.SGD(model.parameters(), lr=1e7, loss_scaling=scale)
        )(x)
        changes.append(1 - model.weight[0].item())
        assert loss.item() == pytest.approx(4e-5, rel=1e-2)
    assert changes == pytest.approx([0, 0.1], rel=2e-2)


def test_stochastic_rounding_keeps_small_updates():
    changes = []
    for rounds in (False, True):
        model, options = constant_gradient(0.1), chip().deviceIterations(50)
        options.Precision.enableStochasticRounding(rounds)
        tilesim.trainingModel(model, options, optim.SGD(model.parameters(), lr=0.01))(torch.ones(50).half())
        changes.append(1 - model.weight.float().mean().item())
    assert changes == pytest.approx([0, 50 * 1e-4], rel=0.03)


@pytest.mark.parametrize("parts", [1, 2])
def test_automatic_loss_scaling_finds_the_range_and_skips_overflows(parts):
    model, options = constant_gradient(1.0), accumulating(parts).anchorTensor("scale", "finalLossScale")
    options.Training.setAutomaticLossScaling(True)
    optimizer = optim.Adam(model.parameters(), lr=0.01, loss_scaling=2**17)
    executor, scales, before = tilesim.trainingModel(model, options, optimizer), [], copy.deepcopy(model)
    for step in range(8):
        executor(torch.ones(parts).half())
        assert executor.getAnchoredTensor("scale") == 2 ** [17, *scales][-1]
        scales.append(17 + optimizer.state_dict()["ipu_state"]["lossScaleUpdateFactor"].log2().item())
        assert model.weight.equal(before.weight) == (step < 2)
    assert scales == [16, 15, 14, 13, 12, 13, 12, 13]
    assert model.weight[0].item() == pytest.approx(1 - 6 * 0.01, abs=2e-3)


def test_automatic_loss_scaling_needs_halves():
    options = chip()
    options.Training.setAutomaticLossScaling(True)
    with pytest.raises(tilesim.Error, match="needs float16 gradients"):
        Twins(perceptron(), options=options).train()


def test_half_state_takes_half_the_bytes_and_a_running_mean():
    def resident(**types):
        executor = tilesim.trainingModel(model, accumulating(2), optim.AdamW(model.parameters(), **types))
        profile = executor.estimate(torch.empty(2, 128).half()).to_dict()
        strategy = executor.options.Training.meanAccumulationAndReplicationReductionStrategy
        return most_alive(profile, {"optimizer_state", "accumulator"}), strategy.name

    model = Trained(lambda m, x: m.layers(x), layers=stack(2, 128)).half()
    names = ("accum_type", "first_order_momentum_accum_type", "second_order_momentum_accum_type")
    (wide, usual), (narrow, forced) = resident(), resident(**dict.fromkeys(names, torch.half))
    assert (narrow, usual, forced) == (pytest.approx(wide / 2, rel=0.01), "Post", "Running")


def test_io_tiles_and_float_checks_suit_an_accumulating_step():
    options = accumulating(2, chip(48)).enableOverlappedIO(True)
    options.TensorLocations.numIOTiles(32)
    options.Precision.enableFloatingPointExceptions(True)
    with pytest.warns(UserWarning, match="Floating-point exceptions"):
        Twins(perceptron(), options=options).train().check()


def test_weights_that_share_one_gradient():
    model = Trained(
        lambda m, x: (m.a + m.b + m.c.t()) * x * m.d,
        a=torch.randn(4, 5),
        b=torch.randn(4, 5),
        c=torch.randn(5, 4),
        d=torch.tensor(2.0),
    )
    Twins(model).train([(torch.randn(4, 5),)] * 2).check()


@pytest.mark.parametrize("size", [1e-4, 300.0])
@pytest.mark.parametrize(
    "make",
    [
        partial(optim.LAMB, lr=0.01),
        partial(optim.SGD, lr=0.01, max_grad_norm=1e-4, loss_scaling=64),
        partial(optim.AdamW, lr=1e-5, max_grad_norm=1.0, loss_scaling=64),
    ],
)
def test_the_norms_of_halves_neither_overflow_nor_vanish(make, size):
    model = Trained(lambda m, x: (m.weight * x).float(), weight=torch.full((40,), size).half())
    twins = Twins(model, make).train([(torch.full((1,), size).half().clamp(max=50),)])
    torch.testing.assert_close(twins.model.weight, twins.twin.weight, rtol=2e-3, atol=1e-7)


@pytest.mark.parametrize("kind", [optim.AdamW, optim.RMSprop])
def test_a_half_second_moment_that_rounds_to_zero_does_not_explode(kind):
    model = Trained(lambda m, x: m.weight * x, weight=torch.ones(40))
    twins = Twins(model, partial(kind, lr=1e-3, second_order_momentum_accum_type=torch.half))
    twins.train([(torch.full((1,), 1e-3),)] * 3).check(1e-4)


def test_an_overflow_that_reaches_only_a_float_gradient_is_skipped():
    model, options = (
        Trained(
            lambda m, x: ((x * m.wide).half() * 100 + m.narrow).float(),
            wide=torch.ones(3),
            narrow=torch.ones(3).half(),
        ),
        chip(),
    )
    options.Training.setAutomaticLossScaling(True)
    executor = tilesim.trainingModel(model, options, optim.SGD(model.parameters(), lr=1e-4, loss_scaling=256))
    for _ in range(8):
        executor(torch.ones(3))
    assert model.wide.isfinite().all()
    assert model.wide[1] < 0.98


@pytest.mark.parametrize(("mean", "spread", "is_stable"), [(0, 300, False), (20, 1, False), (2000, 2, True)])
def test_the_statistics_of_a_half_batch(mean, spread, is_stable):
    x = (torch.randn(16, 3, 9) * spread + mean).half()
    model = Trained(lambda m, x: m.norm(x), norm=nn.BatchNorm1d(3).half())
    expected = nn.functional.batch_norm(x.double(), None, None, training=True).half()
    actual = tilesim.trainingModel(model, chip().enableStableNorm(is_stable))(x)[0]
    torch.testing.assert_close(actual, expected, rtol=2e-3, atol=2e-3)
    inferred = tilesim.inferenceModel(nn.BatchNorm1d(3).half(), chip())(x)
    torch.testing.assert_close(inferred, expected, rtol=2e-3, atol=2e-3)
