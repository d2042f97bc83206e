"""An estimate skips the iterations that only repeat, and gets what a walk through all of them gets."""

import pytest
import torch

import tilesim
from support import chip, program_of, sharded, stack
from system_support import location, staged, system
from tilesim.simulator.counting.steady_state import condensed
from tilesim.simulator.counting.trace import trace


def overlapped(options):
    options.enableOverlappedIO(True).TensorLocations.numIOTiles(32)
    return options


def inference(options, iterations, chips=1):
    x = torch.ones(iterations * options.replication_factor, 32)
    return program_of(stack(chips=chips), x, options=options.deviceIterations(iterations))


def training(options, steps):
    samples = steps * options.Training.gradient_accumulation * options.replication_factor
    executor = tilesim.trainingModel(staged(), options.deviceIterations(steps))
    executor.compile(torch.ones(samples, 5), torch.zeros(samples, dtype=torch.long))
    return executor._compiled().executable.program


@pytest.mark.parametrize(
    "make",
    [
        lambda: inference(chip(), 101),
        lambda: inference(chip().replicationFactor(5), 67, chips=3),
        lambda: inference(sharded().outputMode(tilesim.OutputMode.EveryN, 7), 140, chips=2),
        lambda: inference(overlapped(chip(40)).replicationFactor(3), 90, chips=2),
        lambda: training(system(41, replicas=3, Optimizer=location()).enableSyntheticData(True), 1),
        lambda: training(system(29).outputMode(tilesim.OutputMode.All), 23),
        lambda: training(sharded(system(2, group=2)), 50),
    ],
)
def test_the_same_as_every_iteration(make):
    times = trace(make()).times
    assert len(times.turns) < len(times.in_full.turns)
    assert (times.critical_path, times.chips) == (times.in_full.critical_path, times.in_full.chips)


@pytest.mark.parametrize("make", [lambda n: inference(chip(), n, 2), lambda n: training(system(n), 1)])
def test_the_walk_does_not_grow(make):
    assert len(list(condensed(make(2**20)))) == len(list(condensed(make(2**8))))


def test_replicas_that_drift_past_each_other_on_a_host_link():
    """Their waits never repeat exactly, so the skipped ones are only like the sampled ones."""
    times = trace(training(system(41, replicas=3), 1)).times
    for ours, exact in zip(times.chips, times.in_full.chips, strict=True):
        assert ours.total() == pytest.approx(exact.total(), rel=1e-3)
