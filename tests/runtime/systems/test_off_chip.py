"""Tensors that rest off the chip, and phased execution."""

import pytest
import torch
from torch import nn

import poptorch
import tilesim
from support import check, chip, figures, small_cnn, stack, stage_chips
from system_support import location, staged, system
from tilesim.reports.liveness import live_bytes
from training_support import Deep, Twins, batch, trainer

KINDS = "Weight", "Optimizer", "Accumulator", "Activation"


def remote_weights(options):
    options.TensorLocations.setWeightLocation(location())
    return options


def fullest(data):
    return max(data["memory"]["peak_by_tile"])


@pytest.mark.parametrize("kinds", [*zip(KINDS), KINDS], ids="+".join)
@pytest.mark.parametrize("chips", [(), (0, 1, 1)])
def test_training_equals_the_cpus(kinds, chips):
    options = system(3, **dict.fromkeys(kinds, location()))
    data = Twins(staged(chips), options=options).train().check().executor.profile().to_dict()
    assert data["offchip"]["bytes"] >= data["offchip"]["held_bytes"] > 0
    assert data["cycles"]["host"] >= data["offchip"]["cycles"] > 0


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_frees_the_tiles(kind):
    def peak(**locations):
        return fullest(trainer(Deep(12, 128), system(2, **locations)).estimate(*batch(256, 128)).to_dict())

    assert peak(**{kind: location()}) < 0.93 * peak()


def test_small_tensors_stay():
    options = chip()
    options.TensorLocations.setWeightLocation(location().minElementsForOffChip(33))
    assert figures(stack(), torch.ones(1, 32), options=options)["offchip"]["bytes"] == 4 * 32 * 32 * 4


def test_each_load_takes_the_latency_and_its_bytes():
    options = remote_weights(chip(64, offchip_latency_microseconds=50, offchip_gigabytes_per_second=1))
    data = figures(stack(width=128), torch.ones(1, 128), options=options)
    seconds = 4 * (50e-6 + 129 * 128 * 4 / 1e9)
    assert data["offchip"]["cycles"] == pytest.approx(seconds * 1330e6, rel=1e-3)
    assert data["bound"] == "offchip"


def test_loads_overlap_the_work_by_way_of_io_tiles():
    model, x = stack(8, 128), torch.randn(600, 128)
    waiting, overlapping = (remote_weights(chip(n).enableSyntheticData(True)) for n in (16, 48))
    overlapping.TensorLocations.numIOTiles(32)
    before, after = (
        figures(model, x, options=waiting),
        check(model, x, options=overlapping).profile().to_dict(),
    )
    assert after["offchip"]["bytes"] == before["offchip"]["bytes"]
    assert after["offchip"]["cycles"] < 0.3 * before["offchip"]["cycles"]


def test_a_prefetch_waits_for_the_store_before_it():
    options = system(2, tiles=39, **dict.fromkeys(KINDS, location()))
    options.TensorLocations.numIOTiles(32)
    Twins(staged(()), options=options).train().check()


def test_convolutions_and_loops():
    check(*small_cnn(), options=remote_weights(chip()))
    check(nn.LSTM(5, 6), torch.randn(9, 2, 5), options=remote_weights(chip()))


def test_streaming_keeps_what_fits():
    def streamed(layers):
        options = chip(4, tile_bytes=2**17).enableWeightStreaming(True)
        return check(stack(layers, 96), torch.randn(2, 96), options=options).profile().to_dict()["offchip"]

    assert streamed(4)["bytes"] == 0
    assert 0.2 < streamed(20)["bytes"] / (20 * 96 * 96 * 4) < 0.7


@pytest.mark.parametrize("tied", [False, True])
def test_a_weight_larger_than_the_chip_streams_in_pieces(tied):
    model = nn.Sequential(nn.Embedding(3001, 64), nn.Tanh(), nn.Linear(64, 3001))
    model[2].weight = model[0].weight if tied else model[2].weight
    options = chip(4, tile_bytes=2**17).enableWeightStreaming(True)
    executor = check(model, torch.tensor([[0, 3000, 1500, 7]]), options=options)
    with pytest.raises(tilesim.Error, match="index"):
        executor(torch.tensor([[0, 3001, 1, 1]]))


def test_shards_stream_in_pieces_too():
    options = chip(4, tile_bytes=2**17).enableWeightStreaming(True).setTensorParallel(2)
    check(
        nn.Sequential(nn.Embedding(6000, 64), nn.Linear(64, 6000)), torch.tensor([5999, 3]), options=options
    )


def test_replicas_reduce_streamed_accumulators_one_at_a_time():
    options = system(3, replicas=2).setTarget(chip(4, tile_bytes=2**17).target).enableWeightStreaming(True)
    model = Deep(16, 64)
    model.register_forward_hook(lambda _module, _inputs, loss: (loss,))
    Twins(model, options=options).train([batch(6, 64)]).check(2e-4)


def test_a_setting_of_a_location_without_effect_is_listed():
    options = system(Weight=location().useIOTilesToStore(True), Optimizer=location())
    ignored = figures(stack(), torch.ones(1, 32), options=options)["ignored_options"]
    assert ignored == ["useIOTilesToStore", "TensorLocations.setOptimizerLocation"]


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("kinds", [KINDS, ["Optimizer"]], ids="+".join)
def test_an_update_holds_one_layers_moments_at_a_time(replicas, kinds):
    options = system(3, replicas, **dict.fromkeys(kinds, location()))
    data = trainer(Deep(12, 64), options).estimate(*batch(6, 64)).to_dict()
    assert max(live_bytes(data, on_fullest_tile=False)["loaded"]) < 6 * 64 * 64 * 4


def test_a_card_without_memory_streams_from_the_host():
    options = remote_weights(chip(64, preset="c600"))
    data = check(stack(width=256), torch.randn(1, 256), options=options).profile().to_dict()
    target = options.target
    seconds = 4 * (
        target.host_latency_microseconds / 1e6 + 257 * 1024 / target.host_gigabytes_per_second / 1e9
    )
    assert data["offchip"]["cycles"] == pytest.approx(seconds * target.clock_mhz * 1e6, rel=1e-3)


def test_more_bytes_than_the_memory_has():
    with pytest.raises(tilesim.Error, match=r"full at 2\.0\.weight.*offchip_bytes=16896.*2 times as many"):
        figures(stack(), torch.ones(1, 32), options=remote_weights(chip(offchip_bytes=10_000)))


def test_new_weights_and_saved_files(tmp_path):
    model, x = stack(), torch.randn(2, 32)
    executor = check(model, x, options=remote_weights(chip()))
    model[1][0].weight.neg_()
    executor.copyWeightsToDevice()
    executor.save(tmp_path / "model.tilesim")
    torch.testing.assert_close([executor(x), tilesim.load(tmp_path / "model.tilesim")(x)], [model(x)] * 2)


class Halves(nn.Module):
    """Each layer is sharded by hand, into blocks such as "1b"."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, 32) for _ in range(4))

    def forward(self, x, target=None):
        parts = [x]
        for phase in range(2):
            given, parts = parts, []
            for number, side in enumerate("ab"):
                with tilesim.Block(f"{phase}{side}"):
                    parts.append(self.layers[2 * phase + number](torch.cat(given, 1)).tanh())
        with tilesim.Block("2a"):
            x = torch.cat(parts, 1)
            return x if target is None else (x, nn.functional.mse_loss(x, target))


def phased(kind, options=None):
    phases = [poptorch.Phase(*(poptorch.Stage(f"{phase}{side}") for side in "ab")) for phase in range(2)]
    return (options or chip()).setExecutionStrategy(kind(*phases, "2a"))


@pytest.mark.parametrize(
    ("kind", "chips"),
    [(poptorch.SerialPhasedExecution, [0, 1, 0, 1, 0]), (poptorch.ParallelPhasedExecution, [0, 2, 1, 3, 0])],
)
def test_the_stages_of_a_phase_work_at_once(kind, chips):
    options = phased(kind).enableSyntheticData(True)
    data = check(Halves(), torch.randn(3, 64), options=options).profile().to_dict()
    assert stage_chips(data) == chips
    assert data["offchip"]["bytes"] == 4 * 65 * 32 * 4
    starts = [turn["start"] for turn in data["system"]["turns"]]
    assert starts[1] < starts[2] == starts[3] < starts[4]


def test_phased_training_keeps_on_the_chip_only_what_the_user_says():
    options = phased(poptorch.SerialPhasedExecution, system(2, Weight=location(on_chip=True)))
    twins = Twins(Halves(), options=options).train([batch(4, 64)] * 2).check()
    held = twins.executor.profile().to_dict()["training"]["peak_bytes"]
    assert held["weights"] > 4 * 65 * 32 * 4 > 10 * held["optimizer_state"]


def test_phases_that_make_no_sense():
    with pytest.raises(tilesim.Error, match="at least one phase"):
        poptorch.SerialPhasedExecution()
    with pytest.raises(tilesim.Error, match="1 stages but you provided 2"):
        poptorch.Phase("a", "b").ipus(0, 1)
    options = phased(poptorch.ParallelPhasedExecution)
    options.execution_strategy.phase(0).ipus(0, 1)
    with pytest.raises(tilesim.Error, match="even phases must run on even IPUs"):
        figures(Halves(), torch.ones(1, 64), options=options)


def test_settings_of_phases_without_effect_are_listed():
    options = phased(poptorch.SerialPhasedExecution)
    options.execution_strategy.setTensorsLiveness(
        poptorch.Liveness.OffChipAfterFwd
    ).useSeparateBackwardPhase()
    ignored = figures(Halves(), torch.ones(1, 64), options=options)["ignored_options"]
    assert ignored == ["setTensorsLiveness", "useSeparateBackwardPhase"]
