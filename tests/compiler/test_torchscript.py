import enum
import io
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tilesim
from support import check, chip, figures, line_of, with_statistics

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


def reloaded(script):
    torch.jit.save(script, file := io.BytesIO())
    file.seek(0)
    return torch.jit.load(file)


ROUTES = {
    "scripted": lambda model, x: torch.jit.script(model),
    "traced": torch.jit.trace,
    "scripted_reloaded": lambda model, x: reloaded(torch.jit.script(model)),
    "traced_reloaded": lambda model, x: reloaded(torch.jit.trace(model, x)),
}
each_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))
        self.shared, self.offset = nn.Conv1d(4, 4, 1), torch.randn(4, 1)
        self.pool = nn.AdaptiveAvgPool1d(2)

    def forward(self, x, repeats: int = 2):
        y = self.stem(x)
        y = F.relu(y, inplace=True)
        y = F.max_pool2d(y, 2).view(y.size(0), y.size(1) * 1, -1)
        parts = []
        for _ in range(repeats):
            y = self.shared(y) + self.offset
            parts.append(self.pool(y))
        if y.dim() == 3:
            y = torch.cat(parts[::-1], 1).to(torch.float16).float()
        return y[:, 1:], y.softmax(1)


@each_route
def test_scripts_equal_torch_and_keep_their_lines(route):
    x = torch.randn(2, 3, 8, 8)
    profile = check(route(with_statistics(Net()), x), x, tolerance=1e-3).profile().to_dict()
    origins = [(origin["source"], origin["module"]) for origin in profile["ops"][0]["origins"]]
    stem, relu = line_of(Net.forward, "self.stem"), line_of(Net.forward, "F.relu")
    if route is ROUTES["scripted_reloaded"]:  # the file has lost that call's line
        relu = origins[2][0]
        assert relu.startswith("code/__torch__/")
    assert origins == [(stem, "stem.0"), (stem, "stem.1"), (relu, "")]
    (weights,) = [buffer for buffer in profile["memory"]["buffers"] if buffer["name"] == "stem.0.weight"]
    assert weights["origins"][0]["source"] == stem


@each_route
def test_weights_follow_the_script_when_copied(route):
    x = torch.randn(2, 3)
    script = route(nn.Linear(3, 3), x)
    executor = check(script, x)
    script.weight.mul_(2)
    executor.copyWeightsToDevice()
    torch.testing.assert_close(executor(x), script(x))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x, gain: float = 1.0):
        self.count += gain
        return x * self.count


def test_keywords_state_and_functions():
    executor = tilesim.inferenceModel(torch.jit.script(Counter()), chip())
    assert [executor(x=torch.ones(1), gain=2.0) for _ in range(2)] == [2, 4]
    check(torch.jit.trace(lambda x: x.tanh() * 2, torch.ones(3)), torch.randn(3))


def branching(x):
    return x if x.sum() > 0 else -x


def test_a_scripted_branch_on_data_names_its_line():
    with pytest.raises(tilesim.Error, match="needs a tensor's values") as caught:
        figures(torch.jit.script(branching), torch.ones(3))
    assert line_of(branching, "if") in str(caught.value)


def indexing(x):
    return x[:, 1:, 0].relu_().sort()[0]


@pytest.mark.parametrize("prepare", [lambda function: function, torch.jit.script])
def test_a_chip_that_lacks_ops(prepare):
    options = chip().disallowOps("aten::select", "aten::slice").disallowOps("aten::relu")
    with pytest.raises(tilesim.UnsupportedOpError, match=r"\[aten::relu_, aten::select, aten::slice\]"):
        figures(prepare(indexing), torch.ones(2, 3, 4), options=options)
    with pytest.raises(tilesim.Error, match="no op 'aten::slize'"):
        chip().disallowOps("aten::slize")


class Pair(NamedTuple):
    total: torch.Tensor
    parts: tuple[torch.Tensor, torch.Tensor]


class Gain(enum.Enum):
    DOUBLE = 2


@torch.jit.script
class Box:
    def __init__(self, x):
        self.x = x

    def doubled(self):
        return self.x * 2


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = Gain.DOUBLE

    def forward(self, x):
        if x.dtype == torch.float32 and x.layout == torch.strided:
            x = x + torch.tensor([1.0], dtype=x.dtype)
        with torch.no_grad():
            named = {"a": x * self.gain.value, "b": Box(x).doubled() + 1}
        items = [value for _, value in named.items()]
        items.insert(0, torch.jit.wait(torch.jit.fork(torch.neg, x)))
        items.reverse()
        return Pair(items.pop() + 1, (items[0], items[1]))


def test_types_containers_and_classes():
    x = torch.randn(3)
    assert check(torch.jit.script(Language()), x)(x)._fields == Pair._fields


def shifted(module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    return inputs[0] + 1


def doubled(module, inputs: tuple[torch.Tensor], result):
    return result * 2


def test_the_hooks_of_the_root_run():
    model = nn.Tanh()
    model.register_forward_pre_hook(shifted)
    model.register_forward_hook(doubled)
    check(torch.jit.script(model), torch.randn(3))


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, gain, x):
        return x * gain


def test_a_traced_autograd_function():
    check(torch.jit.trace(lambda x: Scaled.apply(3, x), torch.ones(3)), torch.randn(3))


def test_an_eager_model_that_holds_scripts():
    x = torch.ones(3)
    model = nn.Sequential(torch.jit.trace(nn.Linear(3, 3), x), torch.jit.script(Counter()))
    executor = tilesim.inferenceModel(model, chip())
    results = [executor(x), executor(x)]
    torch.testing.assert_close(results, [model(x), model(x)])


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return self.layer(x)

    @torch.jit.export
    def add(self, x, scale: float = 2.0):
        return self.total.add_(x * scale) + 1


def test_a_scripts_methods_are_models():
    script, x = torch.jit.script(Tally()), torch.ones(3)
    check(script.forward, x)
    check(reloaded(script).forward, x)
    assert tilesim.verify(script.add, x, options=chip())
    executor = tilesim.inferenceModel(script.add, chip())
    assert [executor(x, scale=3.0)[0].item() for _ in range(2)] == [4, 7]
    executor.copyWeightsToHost()
    assert script.total.tolist() == [6, 6, 6]


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        (lambda y: y if y.sum() > 0 else -y, "needs a tensor's values"),
        (lambda y: y * y.max().item(), "needs a tensor's values"),
        (lambda y: tilesim.cond(y.sum() > 0, torch.sin, [y], torch.cos, [y]), "cond cannot"),
        (lambda y: torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,)), "torch.cond cannot"),
        (lambda y: tilesim.CPU(torch.sin, "sin")(y), "CPU cannot"),
        (tilesim.ipu_print_tensor, "ipu_print_tensor cannot"),
    ],
)
def test_nothing_is_frozen_or_lost_after_a_script_in_an_eager_model(tail, message):
    script = torch.jit.script(nn.Linear(3, 3))
    with pytest.raises(tilesim.Error, match=message):
        check(lambda x: tail(script(x)), torch.ones(3))


def test_an_eager_model_may_branch_on_a_scripts_shapes():
    script = torch.jit.script(nn.Linear(3, 3))
    check(lambda x: y if (y := script(x)).shape[0] * y.numel() > 2 else -y, torch.ones(3))
