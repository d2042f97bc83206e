import contextlib
import copy
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import poptorch
import tilesim
from support import check, chip, figures, small_cnn


@pytest.mark.parametrize("tiles", [1, 5, 1472])
def test_an_estimate_is_the_profile_of_a_run(tiles):
    model, x = small_cnn()
    assert check(model, x, options=chip(tiles)).profile().to_dict() == figures(model, x, options=chip(tiles))


def outcome():
    torch.manual_seed(0)
    model, x = small_cnn()
    executor = tilesim.inferenceModel(model, chip(37))
    return executor(x).tolist(), executor.profile().to_dict()


def test_another_process_gets_the_same_figures_and_bits(pytestconfig):
    code = (
        "import json, runtime.test_executor as tests; from tilesim.simulator import _engine;"
        f"_engine.use_kernels({pytestconfig.getoption('--kernels')!r});"
        "print(json.dumps(tests.outcome()))"
    )
    tests = Path(__file__).parents[1]
    printed = subprocess.run([sys.executable, "-c", code], cwd=tests, capture_output=True, check=True)
    assert tuple(json.loads(printed.stdout)) == outcome()


def test_values_come_from_the_tiles():
    model, x = small_cnn()
    executor = check(model, x)
    expected = executor(x)
    assert len(executor.sram(6)) == 624 * 1024
    executor.sram(3)[:] = 0
    assert not torch.allclose(executor(x), expected)
    executor.copyWeightsToDevice()
    assert torch.equal(executor(x), expected)


def test_changes_to_weights_wait_for_the_copy():
    model, x = small_cnn()
    executor = check(model, x)
    before = executor(x)
    model[1].running_mean.add_(1)
    model[4].weight = nn.Parameter(torch.randn(12, 8, 3, 3))
    assert torch.equal(executor(x), before)
    executor.copyWeightsToDevice()
    torch.testing.assert_close(executor(x), model(x), rtol=1e-4, atol=1e-4)


def test_a_weight_of_another_shape_is_refused():
    model = nn.Linear(4, 6)
    executor = check(model, torch.randn(4))
    model.weight = nn.Parameter(torch.randn(4, 6))
    with pytest.raises(tilesim.Error, match=r"weight has changed its shape from \[6, 4\] to \[4, 6\]"):
        executor.copyWeightsToDevice()


def test_each_shape_is_compiled_once():
    traces = []

    def model(x, shift=1):
        traces.append(len(x))
        return x + shift

    executor = tilesim.inferenceModel(model, chip())
    for size in (2, 3, 2, 3):
        assert torch.equal(executor(torch.ones(size)), executor(x=torch.ones(size)))
        assert executor.profile().to_dict()["samples"] == size
    assert traces == [2, 3]


def test_meta_models_can_be_estimated_but_not_run():
    with torch.device("meta"):
        model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).eval(), torch.empty(1, 3, 8, 8)
    assert tilesim.estimate(model, x).fits
    assert tilesim.estimate(model, torch.ones(1, 3, 8, 8)).fits
    with pytest.raises(tilesim.Error, match="meta device"):
        tilesim.inferenceModel(model)(x)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: tilesim.inferenceModel(nn.ReLU()).profile(), "has not been compiled"),
        (lambda: check(nn.ReLU(), torch.ones(1)).sram(7), "tiles 0 to 6"),
        (lambda: tilesim.inferenceModel(nn.ReLU(), {"tiles": 4}), "Expected .*tilesim.Options"),
        (lambda: tilesim.Options().setTarget(4), "A target is"),
        (lambda: tilesim.Options().setAvailableMemoryProportion(0.3), "for each chip"),
        (lambda: tilesim.Options().setAvailableMemoryProportion({"0": 0.3}), "name a chip"),
        (lambda: tilesim.Options().setAvailableMemoryProportion({"IPU0": 30}), "from 0 to 1"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(tilesim.Error, match=message):
        misuse()


def test_what_is_not_a_model():
    with pytest.raises(TypeError, match="Pass an instance"):
        tilesim.inferenceModel(nn.ReLU)
    with pytest.raises(TypeError, match="not str"):
        tilesim.inferenceModel("resnet50")


@contextlib.contextmanager
def half_by_default():
    torch.set_default_dtype(torch.half)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float)


@pytest.mark.parametrize("mode", [lambda: torch.autocast("cpu", torch.half), half_by_default])
def test_a_call_follows_torchs_present_types(mode):
    def model(x, counts):
        return x @ x, counts / 4

    inputs = torch.arange(4.0).view(2, 2), torch.arange(3)
    executor = check(model, *inputs)
    with mode():
        torch.testing.assert_close(executor(*inputs), model(*inputs))
    torch.testing.assert_close(executor(*inputs), model(*inputs))


def tied_layers():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    model[1].weight = model[0].weight
    return model


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: setattr(model[0], "weight", nn.Parameter(torch.ones(3, 3))), "untied"),
        (lambda model: setattr(model[1], "weight", nn.Parameter(torch.ones(3, 3))), "untied"),
        (lambda model: setattr(model[1], "bias", None), "1.bias has been removed"),
        (lambda model: delattr(model[1], "bias"), "1.bias has been removed"),
        (lambda model: model.half(), "type from torch.float32 to torch.float16"),
    ],
)
def test_weights_that_no_longer_suit_the_program_are_refused(change, message):
    model = tied_layers()
    executor = check(model, torch.randn(3))
    change(model)
    with pytest.raises(tilesim.Error, match=message):
        executor.copyWeightsToDevice()


def test_tied_weights_may_become_equal_tensors():
    model, x = tied_layers(), torch.randn(3)
    executor = check(model, x)
    model.load_state_dict({name: value + 1 for name, value in model.state_dict().items()}, assign=True)
    executor.copyWeightsToDevice()
    torch.testing.assert_close(executor(x), model(x))


class Drifting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return self.total.add_(x) * 2, torch.rand_like(x)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("package", [tilesim, poptorch])
@pytest.mark.parametrize(("calls", "is_loaded"), [(0, False), (2, False), (2, True)])
def test_a_copy_goes_on_by_itself(duplicate, package, calls, is_loaded, tmp_path):
    executor, x = package.inferenceModel(Drifting(), chip()), torch.ones(3)
    if is_loaded:
        executor.compile(x)
        executor.save(tmp_path / "saved")
        executor = package.load(tmp_path / "saved")
    for _ in range(calls):
        executor(x)
    twin = duplicate(executor)
    assert type(twin) is type(executor)
    for number in (calls + 1, calls + 2):
        total, noise = twin(x)
        assert torch.equal(total, x * 2 * number)
        torch.testing.assert_close(executor(x), (total, noise), rtol=0, atol=0)


def test_a_copy_of_a_wrapped_script_is_an_executor():
    executor = poptorch.inferenceModel(torch.jit.trace(nn.ReLU(), torch.ones(1)), chip())
    assert type(copy.deepcopy(executor)) is type(executor)


def test_a_meta_input_is_estimated_with_real_weights():
    model, x = small_cnn()
    assert figures(model, x.to("meta")) == figures(model, x)
    with pytest.raises(tilesim.Error, match="meta device"):
        tilesim.inferenceModel(model, chip())(x.to("meta"))


@pytest.mark.parametrize("package", [tilesim, poptorch])
def test_an_executor_inside_a_model(package):
    inner, x = package.inferenceModel(nn.ReLU(), chip()), torch.randn(3)
    with pytest.raises(tilesim.Error, match=r"test_executor.py:\d+ calls an executor inside"):
        check(lambda x: inner(x) + 1, x)
    check(lambda x: inner.model(x) + 1, x)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[1:]])
def test_a_changed_buffer_may_share_its_memory_with_one_that_is_not_read(view):
    model, twin = Drifting(), Drifting()
    model.register_buffer("part", view(model.total))
    executor = tilesim.inferenceModel(model, chip())
    for x in torch.randn(2, 3):
        torch.testing.assert_close(executor(x)[0], twin(x)[0])
    executor.copyWeightsToHost()
    torch.testing.assert_close(model.part, view(twin.total))
