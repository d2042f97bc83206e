import pytest
import torch
from torch import nn

import tilesim
from support import check, chip, figures
from tilesim import MatMulSerializationMode as Mode


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.Linear(256, 256), (512, 256)), (nn.Conv2d(64, 64, 3), (2, 64, 32, 32))]
)
def test_set_available_memory_binds_just_its_producer(layer, shape):
    def model(x):
        return tilesim.set_available_memory(layer(x).contiguous(), 0.03).relu(), layer(x)

    tight, roomy = check(model, torch.randn(shape), options=chip(16)).profile().to_dict()["ops"]
    assert tight["temp_bytes"] <= 0.03 * 624 * 1024 < roomy["temp_bytes"]
    assert tight["cycles"] > roomy["cycles"]


def test_set_available_memory_after_another_op_has_no_effect():
    layer = nn.Linear(8, 8)
    (op,) = figures(lambda x: tilesim.set_available_memory(layer(x).relu_(), 0.1), torch.ones(4, 8))["ops"]
    assert op["plan"]["temp_limit_bytes"] == int(0.6 * 624 * 1024)


@pytest.mark.parametrize(
    ("mode", "axis"),
    [(Mode.InputChannels, "batch"), (Mode.ReducingDim, "inputs"), (Mode.OutputChannels, "outputs")],
)
def test_a_serialized_matmul_is_a_loop_that_trades_cycles_for_bytes(mode, axis):
    a, b = torch.randn(384, 256), torch.randn(256, 512) / 16

    def op(mode):
        executor = check(lambda a, b: tilesim.serializedMatMul(a, b, mode, 8), a, b, options=chip(16))
        return executor.profile().to_dict()["ops"][0]

    looped, whole = op(mode), op(Mode.Disabled)
    assert looped["plan"]["serial"] == {"axis": axis, "trips": 8}
    assert looped["temp_bytes"] < 0.75 * whole["temp_bytes"]
    assert looped["cycles"] > whole["cycles"]


@pytest.mark.parametrize("mode", Mode)
@pytest.mark.parametrize("shapes", [[(2, 6, 9), (9, 3)], [(3, 6), (2, 6, 12)]])
def test_serialized_matmuls_of_awkward_shapes(mode, shapes):
    check(lambda a, b: tilesim.serializedMatMul(a, b, mode, 3) + 1, *map(torch.randn, shapes))


def test_keep_precision_adds_the_pieces_in_float():
    options = chip()
    options.Precision.setPartialsType(torch.half)
    x = torch.ones(8, 8).half()
    for keeps, partials in ((False, "float16"), (True, "float32")):
        profile = figures(
            lambda a, k=keeps: tilesim.serializedMatMul(a, a, Mode.ReducingDim, 2, k), x, options=options
        )
        assert profile["ops"][0]["plan"]["partials"] == partials


def test_wrong_hints():
    x = torch.ones(4, 4)
    with pytest.raises(tilesim.Error, match="factor 3 does not divide 4"):
        figures(lambda a: tilesim.serializedMatMul(a, a, Mode.ReducingDim, 3), x)
    with pytest.raises(AssertionError, match="mode must be"):
        tilesim.serializedMatMul(x, x, "reducing_dim", 2)
    with pytest.raises(tilesim.Error, match=r"only set available memory for torch\.tensor"):
        tilesim.set_available_memory([x], 0.5)
