import pytest
import torch
from torch import nn

import tilesim
from support import chip, chip_cycles, figures
from tilesim import OutputMode


@pytest.mark.parametrize(
    ("mode", "pick"),
    [
        (OutputMode.Default, lambda y: y),
        (OutputMode.All, lambda y: y),
        (OutputMode.Final, lambda y: y[-1:]),
        (OutputMode.Sum, lambda y: y.sum(0, keepdim=True)),
        (OutputMode.EveryN, lambda y: y[2::3]),
    ],
)
def test_output_modes(mode, pick):
    layer = nn.Linear(4, 5)
    executor = tilesim.inferenceModel(
        lambda x: (layer(x), x.sum(), x), chip().deviceIterations(6).outputMode(mode, 3)
    )
    for x in torch.randn(2, 12, 4):
        pieces = x.view(6, 2, 4)
        expected = (
            pick(layer(pieces)).flatten(0, 1),
            pick(pieces.sum((1, 2))).squeeze(),
            pick(pieces).flatten(0, 1),
        )
        torch.testing.assert_close(executor(x), expected)


def test_iterations_repeat_the_cycles_of_one_micro_batch():
    layer = nn.Linear(64, 64)
    once = figures(layer, torch.ones(2, 64))
    looped = figures(layer, torch.ones(10, 64), options=chip().deviceIterations(5))
    final = figures(
        layer, torch.ones(10, 64), options=chip().deviceIterations(5).outputMode(OutputMode.Final)
    )
    synthetic = figures(
        layer, torch.ones(10, 64), options=chip().deviceIterations(5).enableSyntheticData(True)
    )
    assert all(
        looped["cycles"][key] == 5 * cycles for key, cycles in once["cycles"].items() if key != "chips"
    )
    assert (looped["ops"], looped["memory"]) == (once["ops"], once["memory"])
    assert looped["samples_per_second"] == pytest.approx(once["samples_per_second"])
    assert (
        chip_cycles(final)
        == synthetic["cycles"]["total"]
        < final["cycles"]["total"]
        < looped["cycles"]["total"]
    )


def test_state_and_changed_inputs_follow_every_iteration():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(1))

        def forward(self, x):
            return x.add_(self.count.add_(1)) * 2

    x, options = torch.zeros(3), chip().deviceIterations(3).outputMode(OutputMode.Final)
    assert tilesim.inferenceModel(Counter(), options)(x).tolist() == [6]
    assert x.tolist() == [1, 2, 3]
    assert tilesim.verify(Counter(), x, options=options).ok


@pytest.mark.parametrize("x", [torch.ones(4), torch.tensor(1.0)])
def test_a_batch_that_does_not_divide(x):
    with pytest.raises(AssertionError, match="Invalid batch dimension"):
        figures(torch.relu, x, options=chip().deviceIterations(3))


def test_anchored_tensors():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.ReLU()), torch.randn(4, 3)
    options = (
        chip()
        .deviceIterations(2)
        .anchorTensor("sums", "0/MatMul:0")
        .anchorTensor("w", "0.weight", OutputMode.Final)
    )
    executor = tilesim.inferenceModel(model, options)
    torch.testing.assert_close(executor(x), model(x))
    assert executor.getTensorNames() == ["0.weight", "0.bias", "input", "0/MatMul:0", "1/Relu:0"]
    torch.testing.assert_close(executor.getAnchoredTensor("sums"), model[0](x))
    assert torch.equal(executor.getAnchoredTensor("w"), model[0].weight)
    with pytest.raises(tilesim.Error, match="Did you mean 1/Relu:0"):
        figures(model, x, options=chip().anchorTensor("y", "1/relu:0"))


def test_named_buffers_are_copied_alone():
    model, x = nn.BatchNorm1d(2).eval(), torch.ones(1, 2)
    executor = tilesim.inferenceModel(model, chip().updatableNamedBuffers(["running_mean"]))
    executor(x)
    model.running_mean.fill_(3)
    model.bias.fill_(100)
    executor.copyNamedBuffersToDevice()
    torch.testing.assert_close(executor(x), -2 * x, rtol=1e-4, atol=0)
    with pytest.raises(tilesim.Error, match="no such buffer"):
        figures(model, x, options=chip().updatableNamedBuffers(["mean"]))
