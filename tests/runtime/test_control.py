"""Loops, branches, run-time slices and calls of the host."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import poptorch
import tilesim
from support import check, chip, chip_cycles, figures, kinds, line_of, program_of
from tilesim import cond, for_loop
from tilesim.tiles.program.steps import leaves

RECURRENT = {
    "lstm": lambda: nn.LSTM(5, 7, num_layers=2, bidirectional=True, batch_first=True),
    "projected": lambda: nn.LSTM(5, 7, proj_size=3, bias=False),
    "gru": lambda: nn.GRU(5, 70, bidirectional=True),
    "relu": lambda: nn.RNN(5, 7, nonlinearity="relu", num_layers=2, dropout=0.5),
    "scripted": lambda: torch.jit.trace(nn.RNN(5, 7), torch.randn(6, 3, 5)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers(name):
    check(RECURRENT[name]().eval(), torch.randn(6, 3, 5))


def test_an_empty_batch():
    check(RECURRENT["lstm"](), torch.randn(0, 6, 5))


def test_first_states_one_step_and_half():
    lstm = nn.LSTM(5, 7).half()
    check(lambda x, h: lstm(x, (h, -h)), torch.randn(1, 5).half(), torch.randn(1, 7).half(), tolerance=3e-3)


def test_a_serial_split_inside_a_loop():
    executor = check(nn.LSTM(64, 96), torch.randn(3, 40, 64), options=chip(5, proportion=0.01))
    (loop,) = [op for op in executor.profile().to_dict()["ops"] if op["kind"] == "loop"]
    assert loop["members"][0]["plan"]["serial"]["trips"] > 1


def test_a_longer_sequence_takes_more_cycles_and_no_more_code():
    gru = nn.GRU(8, 16)
    short, long = (program_of(gru, torch.ones(steps, 2, 8)) for steps in (4, 400))
    assert [len(list(leaves(op.steps))) for op in short.ops if op.kind == "loop"] == [
        len(list(leaves(op.steps))) for op in long.ops if op.kind == "loop"
    ]
    (loop,) = [op for op in figures(gru, torch.ones(400, 2, 8))["ops"] if op["kind"] == "loop"]
    assert loop["macs"] == loop["members"][0]["macs"] == 400 * 2 * 16 * 48
    assert 0.7 * loop["cycles"] < sum(member["cycles"] for member in loop["members"]) < loop["cycles"]
    assert {origin["op"] for origin in loop["members"][0]["origins"]} == {"aten::gru"}


def nested(x, y):
    def outer(a, count):
        (a,) = for_loop(3, lambda b: b * 0.5 + a + y, [a])
        return cond(count % 2 == 0, lambda v: v + count, [a], torch.sin, [x])[0], count + 1

    return for_loop(4, outer, [x, torch.zeros((), dtype=torch.long)])


def filled(x, y):
    def step(out, i):
        out[i] = x[i].cumsum(0) + tilesim.dynamic_slice(y, 0, i, 1, 1)[0]
        return out, i + 1

    return for_loop(len(x), step, [torch.zeros_like(x), torch.tensor(0)])


LOOPS = {
    "swap": lambda x, y: for_loop(3, lambda a, b: (b, a + b), [x, y]),
    "same_twice": lambda x, y: for_loop(2, lambda a, b: (a.mul_(2), a), [x, x]),
    "transposing": lambda x, y: for_loop(3, lambda a: a.T + y, [x]),
    "unchanged": lambda x, y: for_loop(2, lambda a, b, c: (a, y, torch.ones_like(c)), [x, x, y]),
    "outer_survives": lambda x, y: (lambda z: for_loop(3, lambda a: (z * 2).tanh() + a, [x]))(y + 1),
    "no_shared_memory": lambda x, y: for_loop(3, lambda a, b: (a + b.add_(1), x), [x, y]),
    "own_result": lambda x, y: cond(x[0, 0] > 0, lambda: y, [], lambda: y, [])[0].add_(1),
    "no_trips": lambda x, y: for_loop(0, torch.sin, [x]),
    "nested": nested,
    "filled": filled,
    "torch_cond": lambda x, y: [
        torch.cond(flag, lambda a: {"v": a @ y}, lambda a: {"v": x.clone()}, (x,))
        for flag in (x.sum() > 0, x.sum() < 0)
    ],
}


@pytest.mark.parametrize("name", LOOPS)
def test_loop(name):
    with torch.compiler.set_stance("force_eager"):
        check(LOOPS[name], torch.randn(9, 9), torch.randn(9, 9))


def test_passes_and_scopes_work_in_a_body_and_a_shared_weight_rests_once():
    convs, norm, head = [nn.Conv2d(4, 4, 1) for _ in range(2)], nn.BatchNorm2d(4).eval(), nn.Linear(5, 5)
    model = nn.ModuleList([*convs, norm, head])

    def body(x):
        with tilesim.MultiConv():
            return head(model[2](model[0](x)).relu() + model[1](x))

    executor = check(lambda x: model[3](for_loop(3, body, [x])[0]), torch.randn(1, 4, 5, 5))
    profile = executor.profile().to_dict()
    assert [member["kind"] for member in profile["ops"][0]["members"]][:3] == [
        "multiconv",
        "elementwise",
        "matmul",
    ]
    assert [buffer["name"] for buffer in profile["memory"]["buffers"]].count("model.3.weight") == 1
    assert "    %" in executor.graph()
    assert "(3 trips)" in str(executor.profile())


def test_each_call_takes_its_own_branch_and_the_dearer_is_counted(tmp_path):
    table, layer = torch.randn(3, 64), nn.Linear(64, 64)

    def model(i, x):
        return cond(i < 3, lambda: table[i], [], layer, [x])

    executor, x = tilesim.inferenceModel(model, chip()), torch.randn(1, 64)
    executor(torch.tensor([0]), x)
    executor.save(tmp_path / "file")
    for i in torch.tensor([[1], [7], [2]]):  # 7 would trap if the other side ran too
        torch.testing.assert_close(
            (executor(i, x), tilesim.load(tmp_path / "file")(i, x)), (model(i, x),) * 2
        )
    branch = executor.profile().to_dict()["ops"][-1]
    costs = [member["cycles"] for member in branch["members"]]
    assert max(costs) < branch["cycles"]
    assert branch["macs"] == 64 * 64


def counts_outside(x):
    count = torch.zeros(1)
    return for_loop(2, lambda a: a + count.add_(1), [x])


def carries_outside(x):
    def body(a):
        nonlocal x
        x = x + 1
        return a + x

    return for_loop(2, body, [x])


def leaks(x):
    seen = []
    for_loop(2, lambda a: seen.append(a + 1) or a, [x])
    return seen


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (counts_outside, "changes an outer tensor"),
        (carries_outside, "reads x and assigns to it"),
        (lambda x: nn.utils.rnn.pack_padded_sequence(x.view(4, 2), [4, 2]), "Pad it instead"),
        (lambda x: poptorch.dynamic_slice(x, 1, x[0].int(), 2, 1), "has no axis 1"),
        (lambda x: tilesim.dynamic_update(x, x[:3], 0, x[0].int(), 2), r"\[3\], but the slice has \[2\]"),
        (lambda x: tilesim.CPU(lambda a: a * x, "f")(x + 1), "'f' reads an outer tensor"),
        (lambda x: tilesim.CPU(lambda a: (a, a.sum().item()), "f")(x)[1] * x, "no plain numbers"),
        (lambda x: tilesim.CPU(lambda a: (a, str(a)), "f")(x), "'f' gave other plain values"),
        (leaks, "aten::add .* used outside"),
        (lambda x: for_loop(2, torch.sum, [x]), r"gives torch.float32\[\], but it takes torch.float32\[8\]"),
        (lambda x: for_loop(2, torch.sin, x), "Object is not list"),
        (lambda x: for_loop(2, torch.add, [x, 1]), "at index 1 is not torch.tensor"),
        (lambda x: for_loop(10**9, torch.sin, [x]), "at most 1,048,576 trips"),
        (lambda x: cond(x > 0, torch.sin, [x], torch.cos, [x]), "one element"),
        (lambda x: cond(x[0] > 0, torch.sin, [x], torch.sum, [x]), "one branch gives"),
        (lambda x: torch.while_loop(lambda a: a.sum() < 9, lambda a: (a + 1,), (x,)), "while_loop"),
        (lambda x: poptorch.dynamic_slice(x, 0, x[0].int(), 7, 1), r"slice \(7\) must be a factor"),
        (lambda x: tilesim.dynamic_slice(x, 0, x[0].int(), 0, 1), "must be different"),
        (lambda x: tilesim.dynamic_slice(x, 0, x[0].int(), 8, 1), "dynamic_slice .*index 8 is out of range"),
        (lambda x: tilesim.dynamic_update(x, x.half(), 0, x[0].int(), 8), "same dtype"),
        (lambda x: tilesim.CPU(torch.nonzero, "hits")(x + 1), "empty tensors"),
        (lambda x: tilesim.CPU(torch.unique, "distinct")(x.cumsum(0)), "'distinct' gave .* but on zeros"),
    ],
)
def test_misuse_names_its_line(model, message):
    with pytest.raises(tilesim.Error, match=message) as caught:
        tilesim.inferenceModel(model, chip())(torch.ones(8))
    assert line_of(model, "").rpartition(":")[0] in str(caught.value)


def test_slices_follow_their_start():
    def model(x, start):
        part = tilesim.dynamic_slice(x, 1, start, 4, 2)
        return part, tilesim.dynamic_update(x, -x[:, :3], 1, start, 3)

    executor, x = tilesim.inferenceModel(model, chip()), torch.randn(2, 9, 3)
    for start in (0, 5):
        expected = x[:, start : start + 4 : 2], x.slice_scatter(-x[:, :3], 1, start, start + 3)
        torch.testing.assert_close(executor(x, torch.tensor([start])), expected)


def test_printing_shows_real_values_on_every_trip_also_from_a_file(capsys, tmp_path):
    def body(x):
        return tilesim.ipu_print_tensor(x + 1, "x", digits=1, float_format="fixed")

    executor = check(lambda x: for_loop(2, body, [x]), torch.tensor([0.5, 2]))
    assert capsys.readouterr().err == "x: (1.5, 3.0)\nx: (2.5, 4.0)\n"
    executor.save(tmp_path / "file")
    tilesim.load(tmp_path / "file")(torch.zeros(2))
    assert capsys.readouterr().err == "x: (1.0, 1.0)\nx: (2.0, 2.0)\n"


def test_a_cpu_function_gets_real_values_and_costs_host_time(tmp_path):
    seen, layer = [], nn.Linear(3, 3)

    def inverse(x, scale):
        seen.append(x.numpy().copy())
        return torch.linalg.pinv(x) * scale, x.argmax()

    def model(x):
        y, position = tilesim.CPU(inverse, "inverse")(x + 1, scale=2)
        return F.relu(tilesim.CPU(layer, "layer")(y)), position + 1

    x = torch.randn(3, 3)
    executor = check(model, x)
    assert [values.tolist() for values in seen[:2]] == [torch.zeros(3, 3).tolist(), (x + 1).tolist()]
    assert kinds(executor).count("host") == 2
    profile = executor.profile().to_dict()
    assert profile["cycles"]["host"] > 6 * 8.81 * 1330 > chip_cycles(profile)
    with pytest.raises(tilesim.Error, match="export_model=False"):
        executor.save(tmp_path / "file")


def test_a_cpu_function_may_change_its_argument():
    def model(x):
        y = x - 1
        return tilesim.CPU(nn.ReLU(inplace=True), "relu")(y) + y

    check(model, torch.randn(9))
    with torch.inference_mode():
        check(model, torch.randn(9))


def test_a_cpu_function_cannot_read_a_buffer_that_changes_on_the_tiles():
    norm = nn.BatchNorm1d(3)

    def model(x):
        return tilesim.CPU(lambda a: a - norm.running_mean, "centre")(norm(x))

    with pytest.raises(tilesim.Error, match=r"'centre' reads norm\.running_mean"):
        check(model, torch.randn(4, 3))
    norm.eval()
    check(model, torch.randn(4, 3))
