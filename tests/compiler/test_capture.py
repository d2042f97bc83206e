"""Arguments, results and state as people write them, and the errors for what cannot be compiled."""

import logging
import re
from argparse import Namespace
from collections import deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.attention.flex_attention import flex_attention

import tilesim
from support import check, chip, figures, line_of

Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Box:
    value: torch.Tensor
    label: str


def test_nested_arguments_and_results():
    def model(pair, box, *rest, scale=2, dtype=torch.float, **named):
        total = (pair.left - pair.right + box.value + rest[0][1] * named["extra"]["x"]) * scale
        return {"box": Box(total.to(dtype), box.label), "pair": Pair(None, [total[0], 7])}

    a, b = torch.randn(2, 5)
    executor = tilesim.inferenceModel(model, chip())
    for settings in ({}, {"scale": 3}, {"dtype": torch.half}):
        args, kwargs = (Pair(a, b), Box(a, "tag"), [None, b]), {"extra": {"x": a}, **settings}
        actual, expected = executor(*args, **kwargs), model(*args, **kwargs)
        torch.testing.assert_close(actual["box"].value, expected["box"].value)
        assert (actual["box"].label, actual["pair"].left, actual["pair"].right[1]) == ("tag", None, 7)


def test_inputs_of_any_strides_and_with_gradients():
    x = torch.randn(6, 8, requires_grad=True)
    executor = tilesim.inferenceModel(torch.relu, chip())
    with torch.enable_grad():
        for view in (x.T, x[::2, 1:], x[:1].expand(4, 8)):
            assert torch.equal(executor(view), view.relu())
            assert not executor(view).requires_grad
    with torch.inference_mode():
        assert torch.equal(executor(torch.ones(3)), torch.ones(3))


@pytest.mark.parametrize(
    ("dtype", "note"), [(torch.float64, "compute it in float32"), (torch.bfloat16, "priced as float16")]
)
def test_float_types_that_real_chips_lack_give_one_warning(dtype, note):
    with pytest.warns(UserWarning, match=note) as caught:
        check(nn.Linear(4, 3).to(dtype), torch.randn(2, 4, dtype=dtype), tolerance=2e-2)
    assert len(caught) == 1


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.tensor(1))
        self.register_buffer("older", torch.zeros(2, 3), persistent=False)
        self.register_buffer("newer", torch.arange(6.0).view(2, 3))

    def forward(self, x):
        self.count += 1
        oldest = self.older
        self.older, self.newer = self.newer, self.newer.flip(1) + x.sum()
        return oldest, self.count * x


def test_buffers_persist_on_the_tiles_also_across_shapes():
    model, twin = Stateful(), Stateful()
    executor = tilesim.inferenceModel(model, chip())
    for size in (2, 2, 5, 2):
        x = torch.randn(size)
        torch.testing.assert_close(executor(x), twin(x))
    assert model.count == 1
    executor.copyWeightsToHost()
    torch.testing.assert_close(dict(model.named_buffers()), dict(twin.named_buffers()))


def test_batch_norm_follows_the_mode():
    model, twin, x = nn.BatchNorm2d(3), nn.BatchNorm2d(3), torch.randn(4, 3, 5, 5) + 2
    executor = tilesim.inferenceModel(model, chip())
    for training in (True, True, False):
        model.train(training)
        torch.testing.assert_close(executor(x), twin.train(training)(x))


def test_a_changed_input_may_not_share_memory_with_another():
    executor, x = tilesim.inferenceModel(lambda a, b: a.add_(1) + b, chip()), torch.zeros(2, 3)
    with pytest.raises(tilesim.Error, match="changes a in place, and b shares"):
        executor(x[0], x[0])
    executor(x[0], x[1])
    assert x.tolist() == [[1, 1, 1], [0, 0, 0]]


class Keeper(nn.Module):
    def __init__(self, step, kept):
        super().__init__()
        self.step, self.kept = step, kept
        self.weight = nn.Parameter(torch.ones(3))
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("late", None)

    def forward(self, x):
        return self.step(self, x)

    def put(self, name, value):
        setattr(self, name, value)
        return value


def _through_a_list(m, x):
    m.kept[0] = m.kept[0] + x
    return m.kept[0]


@pytest.mark.parametrize(
    ("step", "kept"),
    [
        (lambda m, x: m.put("kept", m.kept + x), torch.zeros(3)),
        (lambda m, x: m.put("kept", x * 1 if m.kept is None else m.kept + x), None),
        (lambda m, x: m.put("late", x * 1 if m.late is None else m.late + x), None),
        (lambda m, x: x - (m.put("kept", x.mean()) if m.kept is None else m.kept), None),
        (lambda m, x: x * m.put("weight", nn.Parameter(m.weight * 2)), None),
        (lambda m, x: m.kept.add_(x), torch.zeros(3)),
        (_through_a_list, [torch.zeros(3)]),
        (lambda m, x: setattr(m.kept, "h", m.kept.h + x) or m.kept.h, Namespace(h=torch.ones(3))),
        (lambda m, x: m.kept.append(x * 1) or sum(m.kept), deque()),
        (lambda m, x: m.kept.reverse() or x * m.kept[0] + m.kept[1], [torch.ones(3), torch.zeros(3)]),
    ],
)
def test_state_that_would_be_lost_is_refused(step, kept):
    model = Keeper(step, kept)
    with pytest.raises(tilesim.Error, match=r"buffer|in place"):
        figures(model, torch.ones(3))
    assert type(model(torch.ones(3))) is torch.Tensor


def _through_data(m, x):
    m.total.data = m.total + x.data * m.weight.data
    m.weight.data.mul_(2)
    return m.total * 1


@pytest.mark.parametrize(
    "step",
    [
        lambda m, x: x * (m.cache if hasattr(m, "cache") else m.put("cache", torch.arange(3.0))),
        lambda m, x: m.put("features", x * 2) + 1,
        _through_data,
    ],
)
def test_caches_and_the_data_attribute_work_and_leave_the_model_clean(step):
    model, twin = Keeper(step, None), Keeper(step, None)
    executor = tilesim.inferenceModel(model, chip())
    for x in torch.randn(3, 3):
        torch.testing.assert_close(executor(x), twin(x))
    assert vars(model).keys() == vars(Keeper(step, None)).keys()


def test_the_first_run_of_forward_is_the_one_compiled_and_its_output_is_shown(caplog):
    runs, cache = [], {}

    def model(x):
        runs.append(len(runs) + 1)
        logging.getLogger("mine").error("captured")
        return x * runs[-1] + cache.setdefault("grid", torch.arange(2.0))

    assert tilesim.inferenceModel(model, chip())(torch.ones(2)).tolist() == [1, 2]
    assert (cache, "captured" in caplog.text) == ({}, True)


def test_modules_that_a_function_names_are_the_models_own():
    layers, x = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), torch.randn(5, 3)
    executor = check(lambda x: layers(x).relu(), x)
    assert executor.profile().to_dict()["ops"][0]["module"] == "layers.0"
    layers[0].load_state_dict(nn.Linear(3, 3).state_dict(), assign=True)
    executor.copyWeightsToDevice()
    torch.testing.assert_close(executor(x), layers(x).relu(), rtol=1e-4, atol=1e-4)


def test_strides_decide_what_is_a_view():
    executor = tilesim.inferenceModel(lambda x: x.contiguous().mul_(2) + x, chip())
    assert executor(torch.ones(3, 3)).unique().tolist() == [4]
    assert executor(torch.ones(3, 3).T).unique().tolist() == [3]
    check(lambda x: x.T.view(-1) * 2, torch.randn(3, 4).T)


def test_an_object_among_the_arguments_is_compared_by_its_contents():
    executor, settings = tilesim.inferenceModel(lambda x, s: x * s.gain, chip()), Namespace(gain=2)
    assert executor(torch.ones(1), settings) == 2
    settings.gain = 3
    assert executor(torch.ones(1), settings) == 3


@pytest.mark.parametrize("dtype", [torch.half, torch.int32])
@pytest.mark.parametrize("layer", [nn.Linear(6, 3), nn.Conv1d(2, 2, 1, bias=False)])
def test_a_layer_refuses_an_input_of_another_type(layer, dtype):
    with pytest.raises(tilesim.Error, match=r"\.py:\d+ mixes \w+ and float32"):
        figures(layer, torch.ones(1, 2, 6, dtype=dtype))


def test_a_change_to_an_inputs_shape_is_our_error():
    with pytest.raises(tilesim.Error, match="cannot capture"):
        figures(lambda x: x.unsqueeze_(0), torch.ones(3))


def test_a_model_built_in_inference_mode():
    with torch.inference_mode():
        model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2)).eval()
    check(model, torch.randn(1, 2, 5))


NEEDS_VALUES = [
    lambda x: x if x.sum() > 0 else -x,
    lambda x: x * x.max().item(),
    lambda x: x[: int(x[0])],
    lambda x: x * float(x[0]),
    lambda x: x[x > 0],
    lambda x: x.nonzero(),
    lambda x: x.argmax().item(),
    lambda x: x.tolist(),
    lambda x: torch.tensor([x.sum(), x.mean()]),
    lambda x: x * x.tolist()[0],
    lambda x: torch.from_numpy(x.numpy() + 1),
    lambda x: x * np.asarray(x)[0],
    lambda x: x if torch.equal(x, x + 1) else -x,
    lambda x: x if torch.allclose(x, x + 1) else -x,
]


@pytest.mark.parametrize("function", NEEDS_VALUES)
def test_values_in_python_are_never_frozen(function, capfd):
    with pytest.raises(tilesim.Error, match=re.escape(line_of(function, "lambda")) + r"\b"):
        tilesim.inferenceModel(function, chip())(torch.ones(3))
    assert capfd.readouterr() == ("", "")


def test_unsupported_ops_come_in_one_error_with_their_lines():
    def model(x):
        y = torch.linalg.inv(x)
        y = torch.fft.fft(y).real
        return torch.linalg.inv(y)

    with pytest.raises(tilesim.UnsupportedOpError) as caught:
        figures(model, torch.ones(3, 3))
    message = str(caught.value)
    assert "[aten::fft_fft, aten::linalg_inv, aten::real]" in message
    assert f"(needs aten::linalg_inv_ex) at {line_of(model, 'inv(x)')}, {line_of(model, 'inv(y)')}" in message


def test_after_an_error_the_model_and_the_executor_still_work():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout())
    executor, x = (
        tilesim.inferenceModel(model, chip().disallowOps("aten::native_dropout")),
        torch.randn(2, 4),
    )
    with pytest.raises(tilesim.UnsupportedOpError):
        executor(x)
    model.eval()
    with pytest.raises(RuntimeError, match="must have same reduction dim"):
        executor(torch.randn(2, 5))
    with pytest.raises(tilesim.Error, match="input is a ndarray"):
        executor(x.numpy())
    with pytest.raises(tilesim.OutOfMemoryError):
        executor(torch.zeros(1_000_000, 4))
    torch.testing.assert_close(executor(x), model(x))


def test_lines_survive_lambdas_and_no_grad_blocks():
    def model(x):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return x.softmax(0)

    origins = [origin for op in figures(model, torch.ones(9))["ops"] for origin in op["origins"]]
    assert {(origin["op"], origin["source"]) for origin in origins} == {
        ("aten::softmax", line_of(model, "softmax"))
    }


def test_a_module_may_have_any_name_and_several():
    shared, model = nn.Tanh(), nn.Sequential()
    for name, layer in {'a"b': shared, "between": nn.Softmax(0), "c\\": shared}.items():
        model.add_module(name, layer)
    executor = tilesim.inferenceModel(model, chip())
    executor(torch.ones(2))
    assert executor.getTensorNames()[1:] == ['a"b/Tanh:0', "between/Softmax:0", "c\\/Tanh:0"]


def test_a_model_of_torchs_own_layers_has_their_lines():
    (op,) = figures(nn.Sequential(nn.ReLU()), torch.ones(3))["ops"]
    assert op["origins"][0]["source"] == line_of(nn.ReLU.forward, "F.relu")
    with pytest.raises(
        tilesim.UnsupportedOpError, match=r"(?s)activation\.py:\d+ in 0.*called at .*support\.py:\d+"
    ):
        figures(nn.Sequential(nn.ReLU()), torch.ones(3), options=chip().disallowOps("aten::relu"))


@pytest.mark.parametrize("changed", ["buffer", "alias", "rebound"])
def test_a_buffer_that_is_also_held_elsewhere_is_one_state(changed):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(2))
            self.held = {"count": self.count}

        def forward(self, x):
            if changed == "buffer":
                self.count += x
            elif changed == "alias":
                self.held["count"] += x
            else:
                self.count = self.count + x
            return self.count + self.held["count"]

    executor = tilesim.inferenceModel(Model(), chip())
    if changed == "rebound":
        with pytest.raises(tilesim.Error, match="also held in another place"):
            executor(torch.ones(2))
    else:
        assert [executor(torch.ones(2))[0].item() for _ in range(2)] == [2, 4]


MAPPED = {
    "a product": lambda x: torch.vmap(torch.dot)(x[0], x[1]),
    "nested": lambda x: torch.vmap(torch.vmap(torch.le, (None, 0)), (0, None))(x[0, 0], x[1, 0]),
    "a change to the input": lambda x: torch.vmap(lambda row: row[1:].mul_(2))(x) + x[:, :3],
    "a change through a transpose": lambda x: torch.vmap(lambda row: (row * 2).t().add_(row).t().view(-1))(x),
    "a change through expand": torch.vmap(lambda x: x.expand(2, 4, 4)[0].add_(1)),
    "a mapped index": lambda x: torch.vmap(lambda index: x[index])(torch.arange(2)),
}


@pytest.mark.parametrize("model", MAPPED.values(), ids=MAPPED)
def test_vmap(model):
    check(model, torch.randn(3, 4, 4))


UNCAPTURED = {
    "a loop": torch.vmap(lambda x: tilesim.for_loop(2, lambda y: [y * x], [x])[0]),
    "a host call": torch.vmap(tilesim.CPU(torch.abs, "abs")),
    "flex_attention": lambda x: flex_attention(x[None], x[None], x[None]),
}


@pytest.mark.parametrize("model", UNCAPTURED.values(), ids=UNCAPTURED)
def test_what_runs_on_the_cpu_but_cannot_be_captured_is_our_error(model):
    with pytest.raises(tilesim.Error, match=r"\.py:\d+"):
        tilesim.estimate(model, torch.randn(3, 4, 4), options=chip())
