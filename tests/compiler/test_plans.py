"""The planning stage on whole models: what it gives, and how well it predicts."""

import ast
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tilesim
from support import check, chip, kinds, sharded, small_cnn, stack
from tilesim.compiler import lowering, passes
from tilesim.compiler.frontend.calls.arguments import bind
from tilesim.compiler.ir import ops
from tilesim.compiler.planning import plan
from tilesim.compiler.request import CompileRequest
from tilesim.runtime.compilation import compile_call
from tilesim.runtime.options.settings import settings_of

pytestmark = pytest.mark.usefixtures("_without_audit")


class Inception(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(32, 32, size, padding=size // 2) for size in (1, 3, 5))

    def forward(self, x):
        with tilesim.MultiConv():
            branches = [conv(x) for conv in self.convs]
        return torch.cat([*branches, F.avg_pool2d(x, 3, 1, 1)], 1).relu().mean((2, 3))


def retrieval(table, indices):
    scores = F.embedding(indices, table).sum(1)
    updated = table.index_add(0, indices[:, 0], scores)
    return tilesim.cond(scores.sum() > 0, lambda x: x.cumsum(0), [updated], lambda x: x.sort(1)[0], [updated])


def encoder():
    layer = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()


MODELS = {
    "cnn": lambda: (small_cnn()[0], torch.zeros(32, 3, 10, 10)),
    "inception": lambda: (Inception(), torch.zeros(2, 32, 14, 14)),
    "encoder": lambda: (encoder(), torch.zeros(2, 64, 128)),
    "lstm": lambda: (nn.LSTM(64, 96), torch.zeros(5, 16, 64)),
    "retrieval": lambda: (retrieval, torch.zeros(2000, 64), torch.zeros(200, 8, dtype=torch.long)),
    "two_chips": lambda: (stack(4, 128, chips=2), torch.zeros(64, 128)),
}
# By what factor a prediction may miss: for all ops of a kind together, and for the worst of them.
BOUNDS = {
    **dict.fromkeys(["conv", "matmul"], (1.03, 1.2)),
    **dict.fromkeys(["elementwise", "reduce", "pool", "scan", "sort"], (1.05, 1.15)),
    **dict.fromkeys(["multiconv", "scatter", "concat", "update", "link", "loop", "branch"], (1.05, 1.1)),
    "gather": (1.15, 1.3),
}


@cache
def planned(name, tiles):
    """The final graph, its plans, and the profile."""
    model, *inputs = MODELS[name]()
    settings = settings_of(sharded(chip(tiles)))
    compiled = compile_call(CompileRequest(model, bind(model, inputs, {}), settings))
    graph = [*compiled.graphs.values()][-1]
    return graph, plan(graph, settings, lambda *_: None), compiled.profile.to_dict()


def counted(entries, runs=1):
    for entry in entries:
        yield entry, entry["cycles"] / runs
        trips = entry["plan"]["trips"] if entry["kind"] == "loop" else 1
        yield from counted(entry.get("members", ()), runs * trips)


def test_predictions_hold_for_every_kind_of_op():
    pairs = defaultdict(list)
    for name in MODELS:
        for tiles in (64, 1472):
            _, plans, profile = planned(name, tiles)
            for op, (entry, cycles) in zip(plans.all_ops(), counted(profile["ops"]), strict=True):
                assert (op.site.name, op.summary()) == (entry["name"], entry["plan"])
                pairs[op.site.kind].append((op.cycles, cycles))
    misses = {}
    for kind, own in pairs.items():
        ratios = [sum(p for p, _ in own) / sum(c for _, c in own), *(p / c for p, c in own)]
        total, *each = (max(ratio, 1 / ratio) for ratio in ratios)
        misses[kind] = total, max(each)
    assert misses.keys() == BOUNDS.keys()
    assert not {k: own for k, own in misses.items() if own[0] > BOUNDS[k][0] or own[1] > BOUNDS[k][1]}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("tiles", [64, 1472])
def test_a_whole_model_is_predicted(name, tiles):
    _, plans, profile = planned(name, tiles)
    predicted = sum(op.cycles for stage in plans.stages for op in stage.ops)
    assert predicted == pytest.approx(sum(op["cycles"] for op in profile["ops"]), rel=0.1)


@pytest.mark.parametrize("name", MODELS)
def test_every_value_is_stored_once_on_its_chip(name):
    graph, plans, _ = planned(name, 64)
    for node in graph.nodes:
        if not isinstance(node.op, ops.View | ops.MultiConv | ops.Control):
            found = [own[node] for own in plans.placements.values() if node in own]
            assert [(own.index.shape, own.tensor.layout.is_stored) for own in found] == [(node.shape, True)]


@pytest.mark.parametrize(
    ("package", "allowed"),
    [(lowering, {"plans", "problem"}), (passes, {"worthwhile_group", "stacked_bytes_per_trip"})],
)
def test_other_stages_use_none_of_the_planners_insides(package, allowed):
    used = set()
    for path in Path(package.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("planning"):
                used |= set(node.module.split(".")[1:]) or {alias.name for alias in node.names}
    assert used == allowed


def test_what_passes_through_a_pipeline_stage_is_copied():
    def model(x):
        with tilesim.Block(ipu_id=0):
            a = x.sin()
        with tilesim.Block(ipu_id=1):
            b = a.cos()
        with tilesim.Block(ipu_id=2):
            return a + b

    executor = check(model, torch.randn(3, 4, 5), options=chip().deviceIterations(3))
    assert executor.graph().count("float32[1, 4, 5] = copy(") == kinds(executor).count("concat") == 1
