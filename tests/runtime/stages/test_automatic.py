from itertools import pairwise

import pytest
import torch
from torch import nn

import poptorch
import tilesim
from support import check, chip, figures, sharded, stack, stage_chips

SMALL = {"tiles": 4, "tile_bytes": 64 * 1024}  # holds three layers of 128 x 128


def small():
    return tilesim.Options().setTarget(tilesim.Target.load().replace(**SMALL))


def test_auto_takes_the_fewest_chips_that_hold_the_model():
    model, x = stack(8, 128), torch.randn(2, 128)
    data = check(model, x, options=small().setChips("auto")).profile().to_dict()
    assert stage_chips(data) == [0, 1, 2]
    assert not figures(model, x, options=small().setChips(2))["fits"]
    assert stage_chips(figures(stack(2, 128), x, options=small().setChips("auto"))) == [0]


def test_stages_balance_by_cycles_and_not_by_layers():
    widths = [256, 256, 256, 16, 16, 16, 16, 16]
    model = nn.Sequential(*(nn.Linear(a, b) for a, b in pairwise(widths))).eval()
    data = figures(model, torch.ones(128, 256), options=chip().setChips(2).deviceIterations(2))
    assert data["system"]["split"] == ['tilesim.BeginBlock(model.get_submodule("1"), ipu_id=1)']
    assert data["system"]["is_pipelined"]


@pytest.mark.parametrize("iterations", [1, 4])
def test_the_printed_lines_give_the_same_program(iterations):
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).eval(), torch.randn(4, 5, 32)
    options = chip().deviceIterations(iterations).enableSyntheticData(True)
    automatic = check(model, x, options=options.clone().setChips(4)).profile()
    lines = automatic.to_dict()["system"]["split"]
    assert lines[0] == 'tilesim.BeginBlock(model.get_submodule("layers.1"), ipu_id=1)'
    assert all(line in str(automatic) for line in lines)
    exec("\n".join(lines), {"tilesim": tilesim, "model": model, "options": options})
    by_hand = figures(model, x, options=options)
    assert all(by_hand[key] == automatic.to_dict()[key] for key in ("cycles", "memory", "ops"))


def test_a_function_is_cut_between_its_ops():
    weights = torch.randn(3, 16, 16).unbind()
    executor = check(
        lambda x: x @ weights[0] @ weights[1] @ weights[2], torch.randn(2, 16), options=chip().setChips(3)
    )
    assert "before aten::matmul at" in executor.profile().to_dict()["system"]["split"][0]
    with pytest.warns(UserWarning, match="cannot be cut into 5 parts, and uses 1"):
        check(torch.sin, torch.ones(3), options=chip().setChips(5))


def test_layers_that_share_their_weights_count_them_once():
    model = nn.Sequential(*[nn.Linear(128, 128)] * 12, *stack(3, 128)).eval()
    assert stage_chips(figures(model, torch.ones(2, 128), options=small().setChips("auto"))) == [0, 1]


class Smoothed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.last = stack(3), nn.Linear(32, 32)
        self.register_buffer("previous", torch.zeros(1, 32))

    def forward(self, x):
        self.previous.copy_(self.layers(x + self.previous))
        return self.last(self.previous)


def test_a_pipeline_is_not_cut_before_a_state_has_its_new_value():
    result = tilesim.verify(Smoothed(), torch.randn(4, 32), options=chip().setChips(2).deviceIterations(4))
    assert result.ok
    assert result.profile.to_dict()["system"]["stages"][1]["first_op"] == "last/matmul"


def test_the_proportion_is_lowered_only_if_the_user_has_not_set_it():
    model, x = stack(4, 128), torch.randn(176, 128)
    target = tilesim.Target.load().replace(tiles=4, tile_bytes=112 * 1024)
    free = figures(model, x, options=tilesim.Options().setTarget(target).setChips(2))
    assert free["fits"]
    assert "setAvailableMemoryProportion" in free["system"]["split"][-1]
    assert not figures(model, x, options=chip(4, tile_bytes=112 * 1024).setChips(2))["fits"]


def test_a_layer_that_no_chip_holds_needs_a_group():
    model, x = nn.Sequential(nn.Linear(8, 512), *stack(1, 512)), torch.ones(8)
    with pytest.raises(tilesim.OutOfMemoryError, match=r"(?s)1\.0\.weight.*setTensorParallel"):
        tilesim.inferenceModel(model, small().setChips(2))(x)
    executor = check(model, x, options=small().setChips("auto"))
    assert executor.profile().to_dict()["system"]["tensor_parallel"] > 1


def test_the_cache_and_a_saved_file_keep_the_split(tmp_path):
    model, x = stack(), torch.randn(2, 32)
    options = chip().setChips(2).enableExecutableCaching(tmp_path / "cache")
    first, second = (check(model, x, options=options) for _ in range(2))
    assert first.profile().to_dict() == second.profile().to_dict()
    assert len(list((tmp_path / "cache").iterdir())) == 1
    first.save(tmp_path / "file", export_model=False)
    executor = poptorch.inferenceModel(model, chip())
    executor.loadExecutable(tmp_path / "file")
    torch.testing.assert_close(executor(x), model(x))


def test_advice_offers_more_chips_or_streaming():
    tip, slower = tilesim.estimate(
        stack(8, 128).half(), torch.ones(1, 128).half(), options=chip(2, tile_bytes=2**16)
    ).advice()
    assert tip["code"] == ['options.setChips("auto")']
    assert "fits on 3 chips" in tip["text"]
    assert slower["code"] == ["options.enableWeightStreaming(True)"]


@pytest.mark.parametrize("chips", [0, 257, True, "many", 2.0])
def test_a_wrong_number_of_chips_is_refused(chips):
    with pytest.raises(tilesim.Error):
        tilesim.Options().setChips(chips)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scripts_are_split_and_marked_like_eager_models():
    script, x = torch.jit.script(stack()), torch.randn(2, 32)
    data = check(script, x, options=chip().enableSyntheticData(True).setChips(2)).profile().to_dict()
    assert data["system"]["split"][0] == 'tilesim.BeginBlock(model.get_submodule("2"), ipu_id=1)'
    tilesim.BeginBlock(getattr(script, "2"), ipu_id=1)
    assert figures(script, x, options=sharded().enableSyntheticData(True))["cycles"] == data["cycles"]


@pytest.mark.parametrize(
    "change",
    [
        lambda model, options: options.setAvailableMemoryProportion({"IPU0": 0.02}),
        lambda model, options: options.setExecutionStrategy(tilesim.PipelinedExecution("a", "b")),
        lambda model, options: [tilesim.BeginBlock(layer, ipu_id=n) for n, layer in enumerate(model)],
    ],
    ids=["proportion", "named stages", "own blocks"],
)
def test_the_printed_lines_undo_what_the_split_overrides(change, recwarn):
    model, x, options = stack(4, 128), torch.randn(256, 128), chip(4).deviceIterations(2)
    change(model, options)
    automatic = figures(model, x, options=options.clone().setChips(2))
    exec("\n".join(automatic["system"]["split"]), {"tilesim": tilesim, "model": model, "options": options})
    by_hand = figures(model, x, options=options)
    assert all(by_hand[key] == automatic[key] for key in ("cycles", "memory"))


def test_the_lines_for_a_function_use_its_own_names():
    layers = stack()
    data = figures(lambda x: layers(x), torch.ones(32), options=chip().enableSyntheticData(True).setChips(2))
    assert data["system"]["split"][0] == 'tilesim.BeginBlock(layers.get_submodule("2"), ipu_id=1)'


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_lowered_script_keeps_its_blocks():
    script, x = torch.jit.script(stack()), torch.randn(2, 32)
    tilesim.BeginBlock(getattr(script, "2"), ipu_id=1)
    lowered = tilesim.to_backend(script, {"forward": {"inputs": [x], "outputs": [x]}}, sharded())
    torch.testing.assert_close(lowered(x), script(x))
    assert stage_chips(tilesim.lowered_profile(lowered).to_dict()) == [0, 1]
