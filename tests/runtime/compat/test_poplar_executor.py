import copy
import io
import json
import re

import pytest
import torch
from torch import nn

import poptorch
from support import chip, small_cnn

ONE = torch.ones(1)


def wrap(model, options=None):
    return poptorch.inferenceModel(model, options or chip())


def test_position_keyword_default_and_dict_order_make_the_same_call():
    def model(a, b=ONE * 5, *, named, gain=2):
        return (a - b + named["x"] / named["y"]) * gain

    executor, (x, y) = wrap(model), torch.randn(2, 1)
    assert executor(x, named={"x": x, "y": y}) == model(x, named={"x": x, "y": y})
    assert executor(b=y, a=x, gain=2, named={"y": x, "x": y}) == model(x, y, named={"x": y, "y": x})
    assert executor._executable_inputs.args == (x,)


@pytest.mark.parametrize(
    ("args", "kwargs", "kind", "message"),
    [
        ((ONE,), {}, poptorch.Error, "Mandatory parameter b missing"),
        ((ONE,) * 3, {}, AssertionError, "Too many arguments provided"),
        ((ONE, ONE), {"c": 1}, AssertionError, "c is not a valid parameter"),
        ((ONE, ONE), {"a": ONE}, AssertionError, "was passed more than once"),
        (
            (ONE, torch.ones(0, 2)),
            {},
            poptorch.Error,
            r"Zero-sized tensors are unsupported \(Got shape \[0, 2\]\)",
        ),
    ],
)
def test_calls_that_do_not_suit_forward(args, kwargs, kind, message):
    with pytest.raises(kind, match=message):
        wrap(lambda a, b: a + b)(*args, **kwargs)


def test_a_later_call_must_match_the_first():
    executor = wrap(lambda x, u, pair, *rest, **named: x * u + pair[0])
    first = {"args": (ONE, 5, [ONE, None], ONE), "kwargs": {"k": ONE}}
    executor(*first["args"], **first["kwargs"])
    for args, kwargs, message in [
        (
            (torch.ones(2), 5, [ONE, None], ONE),
            None,
            "Shape mismatch for x: expected torch.Size([1]) but got torch.Size([2])",
        ),
        (
            (ONE.long(), 5, [ONE, None], ONE),
            None,
            "Data type mismatch for x: expected torch.float32 but got torch.int64",
        ),
        ((ONE, 3, [ONE, None], ONE), None, "Value mismatch for u: expected 5 but got 3"),
        ((ONE, 5, (ONE, None), ONE), None, "Type mismatch for pair"),
        ((ONE, 5, [ONE, ONE], ONE), None, "Type mismatch for pair[1]"),
        ((ONE, 5, [ONE], ONE), None, "Length mismatch for pair"),
        (
            (ONE, 5, [ONE, None]),
            None,
            "Number of positional arguments mismatch: expected 4 arguments but got 3",
        ),
        (
            first["args"],
            {"z": ONE},
            "Keys mismatch for named: Missing arguments: k. Unexpected arguments: z.",
        ),
    ]:
        with pytest.raises(poptorch.Error, match=re.escape(message)) as caught:
            executor(*args, **kwargs or first["kwargs"])
        assert str(caught.value) == f"'{caught.value.type}': {caught.value.message}"
    assert executor(*first["args"], **first["kwargs"]) == 6
    executor.destroy()
    assert executor(torch.ones(2), 1, [ONE]).tolist() == [2, 2]


def test_types_are_narrowed_and_changed_inputs_come_back(caplog):
    layer = nn.Linear(3, 2)
    executor = wrap(lambda xs: (layer(xs[0].add_(1)), xs[0].argmax(), xs[1] * 2, "text"))
    x, flags = torch.zeros(3, 2, dtype=torch.double).T, torch.ones(2, dtype=torch.uint8)
    for _ in range(2):
        y, best, doubled, text = executor([x, flags])
    assert (y.dtype, best.dtype, doubled.dtype, text) == (torch.float, torch.int32, torch.uint8, "text")
    assert x.unique().tolist() == [2]
    torch.testing.assert_close(y, layer(x.float()))
    assert caplog.text.count("not contiguous") == 1


def test_outputs_refuse_backward_and_are_otherwise_plain():
    y = wrap(torch.sum)(torch.ones(3))
    with pytest.raises(poptorch.Error, match=r"backward\(\) cannot be called explicitly"):
        y.backward()
    torch.save(y, saved := io.BytesIO())
    saved.seek(0)
    assert {type(z) for z in (y + 1, copy.deepcopy(y), torch.load(saved))} == {torch.Tensor}
    assert (repr(y), f"{y:.1f}") == ("tensor(3.)", "3.0")


def test_custom_containers():
    class Bag:
        def __init__(self, item):
            self.item = item

    class Parser(poptorch.ICustomArgParser):
        def yieldTensors(self, struct):
            yield struct.item

        def reconstruct(self, original_structure, tensor_iterator):
            return Bag(next(tensor_iterator))

    poptorch.registerCustomArgParser(Bag, Parser())
    executor = wrap(lambda bag: Bag(bag.item + 1))
    assert [executor(Bag(ONE * n)).item for n in (1, 5)] == [2, 6]


class Counter(nn.Module):
    def __init__(self, step=lambda m: m.y.add_(1)):
        super().__init__()
        self.step = step
        self.register_buffer("y", torch.ones(1))

    def forward(self):
        self.step(self)
        return self.y


def test_the_life_cycle():
    model = Counter()
    executor = wrap(model)
    for method in (executor.copyWeightsToDevice, executor.attachToDevice, executor.detachFromDevice):
        with pytest.raises(poptorch.Error, match="Model has not been compiled or has been destroyed"):
            method()
    assert (executor.isCompiled(), executor.isAttachedToDevice(), executor._executable_inputs) == (
        False,
        False,
        None,
    )
    assert executor.compile() is None
    assert executor.compilationTime().total_seconds() > 0
    assert [executor() for _ in range(3)] == [2, 3, 4]
    assert model.y == 1
    executor.copyWeightsToHost()
    assert model.y == executor.y == 4
    with pytest.raises(poptorch.Error, match="Device is already attached"):
        executor.attachToDevice()
    executor.detachFromDevice()
    with pytest.raises(poptorch.Error, match="Device is not attached"):
        executor.detachFromDevice()
    model.y.fill_(10)
    assert (executor(), executor.isAttachedToDevice()) == (11, True)
    executor.load_state_dict({"y": ONE * 20})
    assert executor() == 21
    executor.destroy()
    executor.destroy()
    assert not executor.isCompiled()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda m: setattr(m, "y", m.y + 1), "Buffer y is reassigned within"),
        (lambda m: setattr(m, "y", None), "Buffer y is removed from"),
    ],
)
def test_buffers_may_only_change_in_place(step, message):
    model = Counter(step)
    with pytest.raises(poptorch.Error, match=message):
        wrap(model)()
    assert model.y.tolist() == [1]


def test_attributes_are_the_models_and_the_mode_is_that_of_the_compile():
    model, x = small_cnn()
    executor = wrap(wrap(model))
    expected = executor(x)
    assert executor.model is executor._user_model is model
    assert (repr(executor), executor.state_dict().keys()) == (repr(model), model.state_dict().keys())
    executor.train()
    assert model.training
    assert torch.equal(executor(x), expected)


def test_connection_types():
    offline = poptorch.inferenceModel(nn.ReLU(), poptorch.Options().useOfflineIpuTarget(1))
    offline.compile(ONE)
    assert offline.profile().to_dict()["target"]["tiles"] == 1216
    with pytest.raises(AssertionError, match="Trying to run a model on an offline device"):
        offline(ONE)
    lazy = wrap(nn.ReLU(), chip().connectionType(poptorch.ConnectionType.OnDemand))
    lazy.compile(ONE)
    assert (lazy.isAttachedToDevice(), lazy(ONE), lazy.isAttachedToDevice()) == (False, 1, True)


def test_cycle_counts_and_latencies_are_simulated():
    with pytest.raises(poptorch.Error, match="Cycle count logging is disabled"):
        wrap(nn.ReLU()).cycleCount()
    executor = wrap(
        nn.Linear(8, 8),
        chip().logCycleCount(True).deviceIterations(4).outputMode(poptorch.OutputMode.EveryN, 2),
    )
    with pytest.raises(poptorch.Error, match="run the model at least once"):
        executor.cycleCount()
    assert (executor.getPerfCounters()["input"], executor.getLatency()) == ([[]], (0, 0, 0))
    executor(torch.ones(4, 8))
    profile, counters = executor.profile().to_dict(), executor.getPerfCounters()
    assert executor.cycleCount() == profile["cycles"]["total"]
    assert (len(counters["input"][0]), len(counters["output"][0])) == (4, 2)
    assert counters["output_complete"][0][-1] == profile["seconds"]
    assert executor.getComputeLatency() == pytest.approx([profile["ops"][0]["cycles"] / 1330e6] * 3)
    parts = executor.getHostIpuLatency(), executor.getComputeLatency(), executor.getIpuHostLatency()
    assert executor.getLatency()[2] == pytest.approx(sum(part[2] for part in parts))


def test_the_random_state_can_be_put_back():
    options = chip()
    options.Precision.enableStochasticRounding(True)
    executor, x = wrap(lambda x: x.half(), options), torch.randn(200)
    executor(x)
    state, second = executor.rng_state, executor(x)
    executor.rng_state = state
    assert torch.equal(executor(x), second)


def test_compile_hooks():
    events = []
    with (
        poptorch.registerPreCompileHook(lambda: events.append("before")),
        poptorch.registerPostCompileHook(lambda: events.append("after")),
    ):
        wrap(lambda x: events.append(poptorch.isRunningOnIpu()) or x)(ONE)
    wrap(nn.ReLU())(ONE)
    assert (events, poptorch.isRunningOnIpu()) == (["before", True, "after"], False)


def test_the_popart_ir_has_names_scopes_and_groups():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Sequential(nn.Conv2d(1, 2, 1), nn.ReLU())
            self.side = nn.Conv2d(1, 2, 1)

        def forward(self, x):
            with poptorch.NameScope("outer"), poptorch.MultiConv():
                a, b = self.layer(x), self.side(x)
            torch.ops.poptorch.push_name_scope("tail")
            with poptorch.NameScope("inner"):
                y = a + b
            torch.ops.poptorch.pop_name_scope()
            return poptorch.nop(self.layer(y[:, :1])).log_softmax(1)

    model, x = Model(), torch.randn(1, 1, 3, 3)
    executor = wrap(model)
    torch.testing.assert_close(executor(x), model(x))
    text = executor._debugGetPopartIR()
    assert '"name":"tail/inner/Add:InPlace"' in text
    names = [op["name"].removesuffix(":InPlace") for op in json.loads(text)["maingraph"]]
    assert names == [
        *("outer/layer/0/MultiConv", "outer/layer/1/Relu", "tail/inner/Add", "Slice"),
        *("layer/0/Conv", "layer/1/Relu", "Nop", "LogSoftmax"),
    ]


def test_markers_keep_values():
    def model(x):
        a, b = poptorch.recomputationCheckpoint(
            x, x + torch.ones(3, device="ipu" if poptorch.isRunningOnIpu() else "cpu")
        )
        with poptorch.Attribute(sharding={"a": "b"}):
            a = poptorch.set_overlap_for_input(a, poptorch.OverlapMode.NoOverlap)
        return [poptorch.identity_loss(a * b, how) for how in ("sum", "mean", "none")]

    x = torch.randn(3)
    torch.testing.assert_close(wrap(model)(x), model(x))


@pytest.mark.parametrize(
    ("variables", "tiles"),
    [
        ({}, 1472),
        ({"POPTORCH_SMALL_IPU_MODEL": "1"}, 4),
        ({"POPTORCH_SMALL_IPU_MODEL": "1", "POPTORCH_IPU_MODEL": "1"}, 1472),
        ({"POPTORCH_IPU_MODEL": "1", "POPTORCH_IPU_MODEL_VERSION": "ipu1"}, 1216),
        ({"POPTORCH_SMALL_IPU_MODEL": "1", "POPTORCH_DEFAULT_OPTIONS": '{"setTarget": "mk1"}'}, 1216),
    ],
)
def test_the_emulators_variables(monkeypatch, variables, tiles):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    executor = poptorch.inferenceModel(nn.ReLU())
    executor(ONE)
    assert executor.profile().to_dict()["target"]["tiles"] == tiles


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("POPTORCH_IPU_MODEL_VERSION", "ipu3", "Invalid IPU model version"),
        ("POPTORCH_DEFAULT_OPTIONS", '{"Training.nothing": 1}', "Cannot apply Training.nothing"),
        ("POPLAR_ENGINE_OPTIONS", "{autoReport}", "not valid JSON"),
    ],
)
def test_wrong_variables(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(poptorch.Error, match=message):
        poptorch.inferenceModel(nn.ReLU())(ONE)


def test_what_is_missing_says_so():
    with pytest.raises(poptorch.Error, match=r"test_poplar_executor\.py:\d+ uses .*no beam search"):
        poptorch.ctc_beam_search_decoder()


def test_the_package_surface():
    assert poptorch.__version__.startswith("3.4.0")
    assert poptorch.poptorch_core.Error is poptorch.Error
    assert poptorch._poplar_executor.PoplarExecutor is type(wrap(abs))
    assert [mode.value for mode in poptorch.enums.OutputMode] == [0, 1, 2, 3, 4]
    assert not poptorch.ipuHardwareIsAvailable()
    with pytest.raises(ValueError, match="Unknown log level"):
        poptorch.setLogLevel("LOUD")


def test_the_first_calls_shapes_are_kept_and_not_its_tensors():
    executor, x = wrap(torch.relu), torch.ones(2)
    nn.Parameter(executor(x))
    with pytest.raises(poptorch.Error, match="Shape mismatch"):
        executor(x.unsqueeze_(0))


def test_aliased_inputs_are_refused_before_they_are_copied():
    x = torch.zeros(2, 2).T
    with pytest.raises(poptorch.Error, match="shares its memory"):
        wrap(lambda a, b: (a.add_(1), b + 0))(x, x)


def test_weight_copies_do_not_attach():
    executor = wrap(Counter())
    executor()
    executor.detachFromDevice()
    executor.copyWeightsToDevice()
    with pytest.raises(poptorch.Error, match="'poptorch_py_error': Device is not attached"):
        executor.copyWeightsToHost()
