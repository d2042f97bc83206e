"""Long loops run in segments, so that their sequences are spread over the chip."""

import pytest
import torch
from torch import nn

import tilesim
from support import check, chip, chip_cycles, figures, sharded
from tilesim.compiler import driver
from tilesim.reports.ops import rows, shares

pytestmark = pytest.mark.filterwarnings("ignore:No plan for")


def cramped(tiles=24):
    """Here a few hundred trips are too many."""
    return chip(tiles, proportion=0.02, tile_bytes=2**15)


def loops(data):
    return [(row.depth, row.op["plan"]["trips"]) for row in rows(data) if row.op["kind"] == "loop"]


def unsegmented(monkeypatch):
    usual = driver.passes
    monkeypatch.setattr(driver, "passes", lambda settings: usual(settings) | {"segment_loops": lambda x: x})


LAYERS = {
    "lstm": (lambda: nn.LSTM(5, 7), (360, 1, 5)),
    "prime": (lambda: nn.LSTM(5, 7, proj_size=3), (401, 1, 5)),
    "both_ways": (lambda: nn.GRU(3, 5, num_layers=2, bidirectional=True, batch_first=True), (1, 263, 3)),
    "unbatched": (lambda: nn.RNN(2, 9, nonlinearity="relu"), (419, 2)),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", LAYERS)
def test_segments_give_torchs_values_and_add_up(name):
    layer, shape = LAYERS[name]
    data = check(layer(), torch.randn(shape), options=cramped()).profile().to_dict()
    assert any(depth for depth, _ in loops(data))
    parts = list(shares(data))
    assert sum(part.cycles for part in parts) == chip_cycles(data)
    assert sum(part.macs for part in parts) == sum(op["macs"] for op in data["ops"])
    assert all(row.op["origins"] for row in rows(data))


def test_segments_of_segments():
    data = check(nn.RNN(1, 8), torch.randn(2311, 1, 1), options=cramped(200)).profile().to_dict()
    assert max(depth for depth, _ in loops(data)) == 2


def test_last_states_alone_inside_a_loop_on_a_second_chip_and_from_a_file(tmp_path):
    lstm, x = nn.LSTM(4, 4), torch.randn(263, 1, 4)

    def model(x):
        tilesim.Block.start("first", 0)
        x = x.sin()
        tilesim.Block.start("second", 1)
        (x,) = tilesim.for_loop(2, lambda a: lstm(a)[0].tanh(), [x])
        return lstm(x)[1]

    executor = check(model, x, options=sharded(cramped()))
    assert max(depth for depth, _ in loops(executor.profile().to_dict())) == 2
    executor.save(tmp_path / "file")
    torch.testing.assert_close(tilesim.load(tmp_path / "file")(x), executor(x), rtol=0, atol=0)


def test_verify_follows_a_segmented_loop():
    assert tilesim.verify(nn.GRU(3, 5), torch.randn(263, 1, 3), options=cramped()).ok


@pytest.mark.parametrize("steps", [10_000, 999_983])
def test_a_long_sequence_fits_for_few_more_cycles(steps, monkeypatch):
    monkeypatch.delenv("TILESIM_CHECK")  # which would go through every trip
    lstm, options = nn.LSTM(16, 16), tilesim.Options()
    short, long = (figures(lstm, torch.empty(n, 1, 16), options=options) for n in (100, steps))
    assert long["fits"]
    assert chip_cycles(long) / steps < 1.02 * chip_cycles(short) / 100
    assert sum(op["macs"] for op in long["ops"]) == steps * 2 * 16 * 64
    weights = [buffer["name"] for buffer in long["memory"]["buffers"] if buffer["category"] == "weight"]
    assert weights.count("weight_hh_l0") == 1


@pytest.mark.parametrize(("steps", "options"), [(200, tilesim.Options()), (60, cramped(1))])
def test_a_short_loop_and_a_chip_without_room_are_left_alone(steps, options, monkeypatch):
    lstm, x = nn.LSTM(8, 8), torch.ones(steps, 1, 8)
    data = figures(lstm, x, options=options)
    unsegmented(monkeypatch)
    assert figures(lstm, x, options=options) == data
