"""`torch.compile(model, backend="tilesim")`."""

import copy
import re

import pytest
import torch
from torch import nn

import tilesim
from support import chip, figures, line_of, small_cnn


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def compiled(model, options=None, **settings):
    return torch.compile(model, backend="tilesim", options=options or chip(), **settings)


def run(function, *args):
    with tilesim.torch_compile_profiles() as profiles:
        return function(*args), [profile.to_dict() for profile in profiles]


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, _ = small_cnn()

    def forward(self, x):
        return self.body(x).softmax(1)


def test_the_profile_is_that_of_an_executor():
    model, x = Classifier(), torch.randn(2, 3, 10, 10)
    with torch.enable_grad():
        y, profiles = run(compiled(model), x)
        assert torch.is_grad_enabled()
    close(y, model(x))
    assert not y.requires_grad
    expected = figures(model, x)
    expected["model"]["name"] = "CompiledGraph"
    assert profiles == [expected]


def test_weights_are_never_stale():
    first, second = (nn.Sequential(nn.Linear(4, 3)) for _ in range(2))
    options, x = chip(), torch.randn(2, 4)
    changes = [
        lambda: None,
        lambda: first[0].weight.data.mul_(2),
        lambda: first.load_state_dict(nn.Sequential(nn.Linear(4, 3)).state_dict(), assign=True),
    ]
    for change in changes:
        change()
        close(compiled(first, options)(x), first(x))
    close(compiled(second, options)(x), second(x))
    options.setTarget(options.target.replace(tiles=3))
    (profile,) = run(compiled(second, options), x)[1]
    assert (len(profile["memory"]["peak_by_tile"]), profile["ops"][0]["module"]) == (3, "0")


def test_other_shapes_and_numbers():
    def model(x, gain, count):
        return x.reshape(x.shape[0] * 2, -1) * gain + count, x.shape[0] + count

    function = compiled(model)
    for rows, gain, count in [(2, 0.5, 2), (3, 1.5, 3), (5, 2.5, 4)]:
        x = torch.randn(rows, 4)
        actual, profiles = run(function, x, gain, count)
        close(actual, model(x, gain, count))
        assert len(profiles) == 1


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total += x.sum(0)
        y = self.norm(x.mul_(2))
        row, column, turned = x[1], y[:, 1], (y + 1).T
        if y.abs().sum() > 0:
            row.add_(self.total)
            column.zero_()
        torch._dynamo.graph_break()
        return y * 2, turned.T.view(-1)


@pytest.mark.long
def test_buffers_inputs_and_views_across_a_graph_break():
    model = Broken()
    twin, function, total = copy.deepcopy(model), compiled(model), model.total
    for x in torch.randn(3, 4, 3):
        ours, theirs = x.clone(), x.clone()
        actual, profiles = run(function, ours)
        close((actual, ours, model.state_dict()), (twin(theirs), theirs, twin.state_dict()))
        assert (len(profiles), model.total is total) == (3, True)
    for run_on, error, message in [
        (twin, RuntimeError, "more than one element"),
        (function, tilesim.Error, "shows some element twice"),
    ]:
        with pytest.raises(error, match=message):
            run_on(torch.ones(3).expand(4, 3))
    model.total = ours[0]
    with pytest.raises(tilesim.Error, match="shares its memory"):
        function(ours)


@pytest.mark.long
def test_in_inference_mode():
    with torch.inference_mode():
        model, x = nn.Linear(4, 3), torch.randn(2, 4)
        function = compiled(model)
        for _ in range(2):
            model.bias.add_(1)
            close(function(x), model(x))


@pytest.mark.long
def test_an_executor_inside_compiled_code():
    executor, x = tilesim.inferenceModel(torch.relu, chip()), torch.randn(3)
    close(compiled(lambda x: executor(x) * 2)(x), x.relu() * 2)


@pytest.mark.long
def test_errors_are_ours_and_name_the_line():
    def model(x):
        y = torch.linalg.inv(x)
        return y * x.sum().item()

    x = torch.eye(3)
    with pytest.raises(tilesim.UnsupportedOpError, match=re.escape(line_of(model, "inv"))):
        compiled(model)(x)
    torch.compiler.reset()
    with pytest.raises(tilesim.Error, match=re.escape(line_of(model, "item")) + " needs a tensor's values"):
        compiled(model, fullgraph=True)(x)
    with pytest.raises(tilesim.OutOfMemoryError):
        compiled(lambda x: x + 1)(torch.zeros(4_000_000))
    for options, text in [
        ({"target": "mk1"}, "not dict"),
        (chip().deviceIterations(3), "deviceIterations"),
        (chip().replicationFactor(3), "replicationFactor"),
    ]:
        with pytest.raises(tilesim.Error, match=text):
            compiled(lambda x: x + 1, options)(x)
    with pytest.raises(tilesim.Error, match="no mode"):
        torch.compile(lambda x: x + 1, backend="tilesim", mode="max-autotune")(x)


def test_scopes_and_markers_are_inert_with_a_warning():
    left, right, x = nn.Conv1d(2, 2, 1), nn.Conv1d(2, 3, 1), torch.randn(1, 2, 4)

    def model(x):
        with tilesim.NameScope("pair"), tilesim.MultiConv().availableMemoryProportions(0.5).cycleBackOff(0.2):
            a, b = tilesim.set_available_memory(left(x), 0.3), right(x)
        return tilesim.serializedMatMul(a, b.mT, tilesim.MatMulSerializationMode.ReducingDim, 2)

    with pytest.warns(UserWarning, match="no effect in code that torch.compile traces"):
        y, (profile,) = run(compiled(model, fullgraph=True), x)
    close(y, model(x))
    assert [op["module"] for op in profile["ops"] if op["kind"] == "conv"] == ["left", "right"]


def test_a_cpu_function_stays_on_the_host():
    def model(x):
        return tilesim.CPU(torch.linalg.pinv, "inverse")(x + 1) * 2

    x = torch.randn(3, 3)
    actual, profiles = run(compiled(model), x)
    close(actual, model(x))
    assert len(profiles) == 2
