"""Listing an op's plans, and forcing one."""

import json
import pickle
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import poptorch
import tilesim
from support import check, chip, figures
from tilesim.reports.ops import rows
from tilesim.runtime.cli import main

CONV, IMAGE = nn.Conv2d(16, 32, 3), torch.randn(2, 16, 20, 20)


class Branches(nn.Module):
    def __init__(self, plan=tilesim.MultiConvPlanType.Parallel):
        super().__init__()
        self.a, self.b, self.c = nn.Conv2d(16, 16, 3), nn.Conv2d(16, 12, 1), nn.Conv2d(16, 8, 5, groups=2)
        self.plan = plan

    def forward(self, x):
        with tilesim.MultiConv().planType(self.plan):
            return self.a(x), self.b(x), self.c(x)


CASES = {
    "conv": (nn.Conv2d(6, 9, (3, 2), 2, 1, groups=3), torch.randn(3, 6, 11, 13)),
    "2/matmul": (nn.Sequential(nn.Linear(70, 50), nn.ReLU(), nn.Linear(50, 33)), torch.randn(19, 70)),
    "c/conv": (Branches(), torch.randn(1, 16, 9, 9)),
    "matmul#2": (nn.GRU(5, 20), torch.randn(3, 4, 5)),
    "pool": (lambda x: F.max_pool2d(x, 3, 2), torch.randn(3, 20, 15, 15)),
    "scan": (lambda x: x.cumsum(1), torch.randn(9, 7, 40)),
}


def entry(data, name):
    (op,) = (row.op for row in rows(data) if row.op["name"] == name)
    return op


def forced(plan, model=CONV, name="conv", options=None):
    options = (options or chip(64)).forcePlan(name, plan)
    return entry(check(model, IMAGE, options=options).profile().to_dict(), name)


@pytest.fixture(scope="module")
def listed():
    with torch.no_grad():
        return {name: check(*case, options=chip(23)).plans(name) for name, case in CASES.items()}


@given(st.sampled_from(list(CASES)), st.booleans(), st.data())
def test_any_listed_plan_can_be_forced_and_gives_the_right_values(listed, name, saves_memory, data):
    plans = listed[name].front if saves_memory else listed[name]
    plan = json.loads(json.dumps(plans[data.draw(st.integers(0, len(plans) - 1))]))
    op = entry(check(*CASES[name], options=chip(23).forcePlan(name, plan)).profile().to_dict(), name)
    assert op["is_forced"]
    assert op["plan"] == {key: plan[key] for key in op["plan"]}


@pytest.mark.parametrize("name", CASES)
def test_the_list_is_sorted_and_has_the_chosen_plan(listed, name):
    plans, usual = listed[name], figures(*CASES[name], options=chip(23))
    assert [plan["predicted"]["cycles"] for plan in plans] == sorted(p["predicted"]["cycles"] for p in plans)
    assert len({json.dumps(plan) for plan in plans}) == len(plans) > 5
    assert plans.chosen in plans
    assert entry(usual, name)["plan"].items() <= plans.chosen.items()
    options = chip(23)
    for op in (row.op for row in rows(usual) if row.op["kind"] == entry(usual, name)["kind"]):
        options.forcePlan(op["name"], op["plan"])
    assert figures(*CASES[name], options=options)["cycles"] == usual["cycles"]
    assert pickle.loads(pickle.dumps(plans)).chosen == plans.chosen


def test_the_front_has_what_each_memory_proportion_would_choose():
    plans = check(CONV, IMAGE, options=chip(64)).plans("conv")
    for proportion in (0.01, 0.005, 0.002):
        plan = figures(CONV, IMAGE, options=chip(64, proportion))["ops"][0]["plan"]
        fastest = next(p for p in plans.front if p["predicted"]["temp_bytes"] <= plan["temp_limit_bytes"])
        assert fastest["predicted"]["cycles"] == plan["predicted"]["cycles"]


def test_the_table_and_the_plot_mark_the_chosen_plan(listed):
    plans = listed["conv"]
    assert (str(plans).count("(chosen)"), len(str(plans).splitlines()) < 25) == (1, True)
    dots, star = plans.plot().axes[0].collections
    predicted = plans.chosen["predicted"]
    assert len(dots.get_offsets()) == len(plans)
    assert star.get_offsets().tolist() == [[predicted["temp_bytes"] / 1024, predicted["cycles"]]]


def test_a_plan_by_hand_fixes_only_what_it_names():
    split = {"batch": 2, "positions": [3, 2], "groups": 1, "inputs": 1, "outputs": 2}
    assert forced({"split": {"batch": 2, "positions": (3, 2), "outputs": 2}})["plan"]["split"] == split
    assert forced({"split": [2, 3, 2, 1, 1, 2]})["tiles"] == [[0, 23]]
    assert forced({"method": "HMAC"})["plan"]["method"] == "hmac"
    assert forced({"unrolled_axes": [0]})["plan"]["unrolled_axes"] == [0]
    loop = {"axis": "inputs", "trips": 2}
    assert forced({"serial": loop})["plan"]["serial"] == loop
    assert forced({"split": {"batch": 2}}, options=chip(64, 0.03))["plan"]["serial"]["trips"] > 1


def test_an_edited_plan_follows_its_split_and_not_its_old_block():
    plan = forced({"split": {"batch": 2, "positions": [3, 2]}})["plan"]
    plan["split"]["positions"] = [6, 1]
    assert forced(plan)["plan"]["block"]["positions"] == [3, 18]


def test_the_block_tells_apart_plans_with_one_split(listed):
    split = {"batch": 1, "positions": [], "groups": 3, "inputs": 1, "outputs": 1}
    twins = [plan for plan in listed["conv"] if (plan["split"], plan["method"]) == (split, "amp")]
    assert len(twins) > 1
    for plan in twins:
        assert figures(*CASES["conv"], options=chip(23).forcePlan("conv", plan))["ops"][0]["plan"] == plan


def test_a_plan_may_exceed_the_proportion_and_an_overflow_names_it():
    whole = {"split": {}, "serial": {"axis": None, "trips": 1}}
    assert forced(whole, options=chip(64, 0.01))["tiles"] == [[0, 0]]
    with pytest.raises(tilesim.OutOfMemoryError, match="another plan for conv"):
        forced(whole, options=chip(64, tile_bytes=2**16))


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"split": {"batch": 2, "positions": [18, 18]}}, "needs 648 tiles, and the chip has 64"),
        (
            {"split": {"positions": [7, 1]}},
            "7 equal blocks of positions .* size is 18. The nearest lower split is 6",
        ),
        ({"split": {"outputs": 8}, "method": "amp"}, "outputs, in steps of 16"),
        ({"split": {"rows": 2}}, "no axis 'rows'. Its axes are batch, positions"),
        ({"split": {"positions": [1, 1, 1]}}, "positions needs 2 or 1 or 0 numbers"),
        ({"split": {"batch": [1, 2]}}, "batch needs 1 numbers"),
        ({"split": [2, 2]}, "a list needs 6 numbers"),
        ({"split": {"batch": 0}}, "from 1 to"),
        ({"split": {"batch": 1.5}}, "whole numbers"),
        ({"method": "slic"}, "the methods for this op are amp, hmac"),
        ({"unrolled_axes": [1]}, r"can be \[\] or \[0\] or \[0, 1\]"),
        ({"serial": {"axis": "positions", "trips": 2}}, "a loop can run along"),
        ({"serial": {"axis": "inputs", "trips": 10**6}}, "at most 256 trips"),
        ({"serial": 4}, "serial is a loop"),
        ({"partials": "float16"}, "the model and its options give float32"),
        ({"splits": {}}, "did you mean 'split'"),
        ({}, "chooses nothing"),
    ],
)
def test_an_invalid_plan_names_its_line_and_the_constraint(plan, message):
    with pytest.raises(tilesim.Error, match=f"{__file__}:.*forced on conv is not valid: .*{message}"):
        forced(plan)


def test_a_plan_in_a_file_of_options_names_the_line_of_that_file(tmp_path):
    path = tmp_path / "plans.conf"
    path.write_text('# plans\nforcePlan("conv", {"method": "slic"})')
    with pytest.raises(tilesim.Error, match=r"plans\.conf:2: the plan forced on conv is not valid"):
        figures(CONV, IMAGE, options=chip().loadFromFile(path))
    path.write_text('forcePlan("conv", {"serial": 4})')
    with pytest.raises(tilesim.Error, match=r"line 1 of plans\.conf: the plan forced on conv is not valid"):
        chip().loadFromFile(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a", "Did you mean a/conv"),
        ("zzz", "with plans are: a/conv"),
        ("a/multiconv", "members do: a/conv, b/conv"),
    ],
)
def test_a_wrong_name(name, message):
    with pytest.raises(tilesim.Error, match=message):
        check(Branches(), IMAGE).plans(name)
    with pytest.raises(tilesim.Error, match=f"{__file__}:.*{message}"):
        forced({"split": {}}, Branches(), name)


def test_other_kinds_of_op():
    with pytest.raises(tilesim.Error, match="kind elementwise has no plans"):
        forced({"split": {}}, torch.relu, "elementwise")
    with pytest.raises(tilesim.Error, match="has only a split"):
        forced({"method": "amp"}, nn.MaxPool2d(2), "pool")
    assert forced({"split": {"channels": 2, "positions": [1, 5]}}, nn.MaxPool2d(2), "pool")["tiles"] == [
        [0, 9]
    ]


def test_the_members_of_a_group_share_the_tiles_and_one_loop():
    options = chip(40).forcePlan("b/conv", {"split": {"batch": 3}})
    plan = {"split": {"batch": 2, "positions": [18, 1]}, "serial": {"axis": "inputs", "trips": 2}}
    data = check(Branches(), IMAGE, options=options.forcePlan("a/conv", plan)).profile().to_dict()
    a, b, c = data["ops"][0]["members"]
    tiles = [[n for first, last in op["tiles"] for n in range(first, last + 1)] for op in (a, b, c)]
    assert ([*map(len, tiles)], sorted(n for own in tiles for n in own)) == ([36, 3, 1], list(range(40)))
    assert [op["plan"]["serial"]["trips"] for op in (a, b, c)] == [2, 2, 2]
    assert "Forced   a/conv, b/conv" in str(tilesim.Profile(data))
    for other, message in (({"split": {"batch": 4}}, "ones take 40"), ({"serial": {"trips": 3}}, "one loop")):
        with pytest.raises(tilesim.Error, match=message):
            figures(Branches(), IMAGE, options=options.forcePlan("b/conv", other))
    in_turn = Branches(tilesim.MultiConvPlanType.Serial)
    assert forced({"split": {"batch": 40}}, in_turn, "b/conv", options)["tiles"] == [[0, 39]]


def test_a_tied_weight_is_placed_for_the_forced_plan():
    table = nn.Embedding(64, 32)
    call = lambda ids: F.linear(table(ids), table.weight), torch.arange(2)
    plan = {"split": {"outputs": 2, "inputs": 2}}
    op = entry(check(*call, options=chip(16).forcePlan("matmul", plan)).profile().to_dict(), "matmul")
    assert op["plan"]["split"].items() >= plan["split"].items()
    assert op["exchange_bytes"] < table.weight.nbytes / 2


def test_a_gradient_can_be_forced():
    class Learner(nn.Linear):
        def forward(self, x):
            return tilesim.identity_loss(super().forward(x).square(), "sum")

    model, x = Learner(8, 8), torch.randn(6, 8)
    with torch.enable_grad():
        (expected,) = torch.autograd.grad(model(x), model.weight)
        before, options = (
            model.weight.detach().clone(),
            chip().forcePlan("backward/matmul", {"split": {"inputs": 3}}),
        )
        executor = tilesim.trainingModel(model, options, torch.optim.SGD(model.parameters(), lr=1))
        executor(x)
    torch.testing.assert_close(before - model.weight, expected)
    assert executor.plans("backward/matmul").chosen["split"]["inputs"] == 3


def test_plans_need_only_an_estimate_and_survive_the_cache_and_files(tmp_path):
    options = chip(64).enableExecutableCaching(tmp_path / "cache")
    small = tilesim.inferenceModel(CONV, chip(2, tile_bytes=2**13))
    assert not small.estimate(IMAGE).fits
    assert small.plans("conv")
    usual, cached = (check(CONV, IMAGE, options=options) for _ in range(2))
    assert usual.plans("conv") == cached.plans("conv")
    executor = check(CONV, IMAGE, options=options.forcePlan("conv", {"split": {"batch": 2}}))
    executor.save(tmp_path / "file")
    loaded = tilesim.load(tmp_path / "file")
    assert (
        loaded.profile().to_dict()["ops"]
        == executor.profile().to_dict()["ops"]
        != usual.profile().to_dict()["ops"]
    )
    with pytest.raises(tilesim.Error, match="no Python model"):
        loaded.plans("conv")
    assert "is_forced" not in figures(CONV, IMAGE, options=options.forcePlan("conv", None))["ops"][0]


def test_a_stored_program_neither_ignores_nor_misreports_a_forced_plan(tmp_path):
    def wrapped(parts):
        options = poptorch.Options().setTarget(chip().target)
        return poptorch.inferenceModel(
            CONV, options.forcePlan("conv", parts and {"split": {"outputs": parts}})
        )

    wrapped(2).compileAndExport(tmp_path / "file", IMAGE, export_model=False)
    with pytest.raises(tilesim.Error, match="other options: forcePlan"):
        wrapped(4).loadExecutable(tmp_path / "file")
    same, silent = wrapped(2), wrapped(None)
    for executor in (same, silent):
        executor.loadExecutable(tmp_path / "file")
    assert same.plans("conv").chosen["split"]["outputs"] == 2
    with pytest.raises(tilesim.Error, match="these options give conv another plan"):
        silent.plans("conv")


def test_a_split_keeps_the_loop_that_the_model_asks_for():
    def model(x):
        return tilesim.serializedMatMul(x, torch.eye(20), tilesim.MatMulSerializationMode.OutputChannels, 2)

    plan = forced({"split": {"batch": 2}, "dtype": "float"}, model, "matmul")["plan"]
    assert (plan["split"]["batch"], plan["serial"]) == (2, {"axis": "outputs", "trips": 2})


def test_the_rows_of_a_table_differ(listed):
    rows = [line.partition("split")[2] for line in str(listed["pool"]).splitlines()[3:]]
    assert len(set(rows)) == len(rows)


def test_command(tmp_path, monkeypatch, capsys):
    def command(line):
        monkeypatch.setattr(sys, "argv", ["tilesim", "plans", "cnn", "--target", "small.toml", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "small.toml").write_text("tiles = 16")
    name = command("")[1].split()[0]
    code, out, err = command(f"{name} --top 2")
    assert (code, out.count("(chosen)"), len(out.splitlines()) <= 8) == (0, 1, True)
    assert (tmp_path / err.split()[-1]).read_bytes().startswith(b"\x89PNG")
    data = json.loads(command(f"{name} --json -o a.png")[1])
    assert data["chosen"] in data["plans"]
    assert "no such op" in command("nothing")[2]
