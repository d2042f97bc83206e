"""SimPy's times against closed forms."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn

import tilesim
from support import check, chip, figures, program_of, sharded, stack
from tilesim import Block, OutputMode, OverlapMode
from tilesim.simulator.counting.trace import trace

CLOCK = 1330  # cycles in a microsecond


def host_trip(size):
    return math.ceil(8.81 * CLOCK) + math.ceil(size * CLOCK / 5500)


def stages(data):
    return ([stage[key] for stage in data["system"]["stages"]] for key in ("cycles", "link_cycles"))


@pytest.mark.parametrize("iterations", [3, 10, 40])
def test_a_pipeline_takes_the_slowest_stage_and_link_of_each_step(iterations):
    model = nn.Sequential(nn.Linear(16, 64), *stack(2, 64), nn.Linear(64, 8))
    tilesim.BeginBlock(model[1], ipu_id=1), tilesim.BeginBlock(model[3], ipu_id=2)
    options = chip().deviceIterations(iterations)
    data = figures(model, torch.ones(4 * iterations, 16), options=options)
    work, links = stages(data)
    work[0], work[2] = work[0] + host_trip(4 * 16 * 4), work[2] + host_trip(4 * 8 * 4)
    steps = ([s for s in range(3) if 0 <= step - s < iterations] for step in range(iterations + 2))
    expected = sum(max(work[s] for s in own) + max([*links, 0][s + 1] for s in own) for own in steps)
    assert data["cycles"]["total"] == expected
    serial = figures(model, torch.ones(4 * iterations, 16), options=sharded(options))
    assert serial["cycles"]["total"] == iterations * (sum(work) + sum(links))


def test_equal_stages_take_iterations_plus_stages_less_one_steps():
    data = figures(
        stack(chips=4), torch.ones(20, 32), options=chip().deviceIterations(20).enableSyntheticData(True)
    )
    work, links = stages(data)
    assert len(set(work)) == len(set(links[1:])) == 1
    assert data["cycles"]["total"] == 23 * work[0] + 22 * links[1]
    assert [own["compute"] for own in data["cycles"]["chips"]] == [data["cycles"]["compute"] * 20 // 23] * 4


def along(*chips):
    def model(x):
        for number in chips:
            with Block(ipu_id=number):
                x = x.sin()
        return x

    return model


def test_links_have_the_published_latency_and_bandwidth():
    def seconds(size, last):
        data = figures(along(0, last), torch.ones(size // 4), options=sharded(chip(1472)))
        return data["system"]["stages"][1]["link_cycles"] / (CLOCK * 1e6)

    assert seconds(4, 1) == pytest.approx(524e-9, rel=0.01)
    assert seconds(4, 5) - seconds(4, 1) == pytest.approx(2 * 160e-9, rel=0.01)
    assert 2 * 8 * 2**25 / seconds(2**25, 1) == pytest.approx(423.3e9, rel=0.01)


def test_transfers_that_cross_one_link_in_one_direction_take_turns():
    def longest_receipt(*chips):
        strategy = tilesim.PipelinedExecution(tilesim.AutoStage.AutoIncrement)
        options = chip(1472, topology="row").deviceIterations(4).setExecutionStrategy(strategy)
        data = figures(along(*chips), torch.ones(2**22), options=options)
        return max(own["end"] - own["start"] for own in data["system"]["receipts"])

    alone = longest_receipt(0, 1, 2, 3)
    assert longest_receipt(0, 1, 0) == alone
    assert longest_receipt(0, 2, 1, 3) == pytest.approx(2 * alone, rel=0.01)


@pytest.mark.parametrize(("sharing", "waits"), [(1, 0), (2, 1), (4, 3)])
def test_replicas_share_the_links_to_the_host(sharing, waits):
    options, size = chip(64, chips_per_host_link=sharing), 2**20
    alone = figures(torch.sum, torch.ones(size // 4), options=options)
    four = figures(torch.sum, torch.ones(size), options=options.replicationFactor(4))
    assert four["cycles"]["total"] - alone["cycles"]["total"] == waits * math.ceil(size * CLOCK / 5500)
    assert len(four["memory"]["peak_by_tile"]) == 4 * 64


@pytest.mark.parametrize(
    ("mode", "rows"),
    [
        (OutputMode.All, [[n] for n in range(8)]),
        (OutputMode.Final, [[6], [7]]),
        (OutputMode.EveryN, [[2], [3], [6], [7]]),
        (OutputMode.Sum, [[0, 2, 4, 6], [1, 3, 5, 7]]),
    ],
)
def test_replicas_take_the_micro_batches_in_turn(mode, rows):
    x = torch.randn(8, 3)
    options = chip().deviceIterations(4).replicationFactor(2).outputMode(mode, 2)
    executor = tilesim.inferenceModel(along(0, 1), options)
    torch.testing.assert_close(executor(x), torch.stack([x[own].sin().sin().sum(0) for own in rows]))
    counters = executor.getPerfCounters()
    assert (len(counters["input"][0]), len(counters["output"][0])) == (8, len(rows))
    assert 0 < executor.getComputeLatency()[0] < executor.getLatency()[0]


def test_each_replica_keeps_its_states_when_the_shape_changes():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1))

        def forward(self, x):
            self.total += x.sum()
            return self.total + 0

    executor = tilesim.inferenceModel(Total(), chip().replicationFactor(2))
    executor(torch.tensor([1.0, 10]))
    assert executor(torch.tensor([1.0, 1, 10, 10])).tolist() == [3, 30]


def test_the_latency_of_a_pipeline_spans_all_of_its_stages():
    options = chip().deviceIterations(8).enableSyntheticData(True)
    executor = check(stack(chips=4), torch.randn(8, 32), options=options)
    work, links = stages(executor.profile().to_dict())
    assert executor.getLatency() == pytest.approx([(sum(work) + sum(links)) / (CLOCK * 1e6)] * 3)


class Overlapped(nn.Module):
    def __init__(self, layers, chips=1):
        super().__init__()
        self.layers = stack(layers, 128, chips)

    def forward(self, x):
        x = tilesim.set_overlap_for_input(x, OverlapMode.OverlapDeviceIterationLoop)
        return tilesim.set_overlap_for_output(self.layers(x), OverlapMode.OverlapAccumulationLoop)


def with_io_tiles():
    options = chip(40).deviceIterations(10)
    options.TensorLocations.numIOTiles(32)
    return options


def test_overlapped_copies_hide_behind_the_work():
    data = check(Overlapped(4), torch.randn(160, 128), options=with_io_tiles()).profile().to_dict()
    (work,), _ = stages(data)
    assert work > host_trip(16 * 128 * 4)
    assert data["cycles"]["total"] == 10 * work + 2 * host_trip(16 * 128 * 4)
    assert all(op["tiles"][-1][1] < 8 for op in data["ops"] if op["kind"] == "matmul")
    assert [data["ops"][n]["kind"] for n in (0, -1)] == ["io_input", "io_output"]


def test_the_labels_of_ops_change_no_time():
    program = program_of(Overlapped(4, chips=2), torch.ones(160, 128), options=with_io_tiles())

    def relabelled(stage):
        parts = ("links", "from_io_tiles", "work", "to_io_tiles")
        return replace(
            stage, **{own: tuple(replace(op, kind="link") for op in getattr(stage, own)) for own in parts}
        )

    assert {"link", "io_input", "io_output"} <= {op.kind for op in program.ops}
    other = replace(program, stages=tuple(map(relabelled, program.stages)))
    assert trace(other).times.turns == trace(program).times.turns


def test_a_slow_host_still_sets_the_pace():
    data = figures(Overlapped(1), torch.ones(10, 128), options=with_io_tiles())
    (work,), _ = stages(data)
    trip, fetch, hand_over = host_trip(128 * 4), data["ops"][0]["cycles"], data["ops"][-1]["cycles"]
    assert work < trip
    assert data["cycles"]["total"] == work + 2 * trip + 9 * (trip + max(fetch, hand_over))


def test_half_of_the_recipe_for_overlap_is_pointed_out():
    with pytest.warns(UserWarning, match="only by way of I/O tiles"):
        figures(Overlapped(1), torch.ones(128))
    with pytest.warns(UserWarning, match="32 I/O tiles are idle"):
        figures(torch.sin, torch.ones(10), options=with_io_tiles())
    with pytest.warns(UserWarning, match="no input or output of the model"):
        figures(nn.Sequential(nn.Tanh(), Overlapped(1)), torch.ones(10, 128), options=with_io_tiles())
    with pytest.raises(tilesim.Error, match="leaves none of the 7 tiles"):
        figures(torch.sin, torch.ones(10), options=with_io_tiles().setTarget(chip().target))
