"""A parallel plan that loses to the serial one is kept, and the advice says so."""

import torch
from torch import nn

import tilesim
from support import chip, figures, line_of, sharded
from tilesim.compiler.digest import graph_digest
from tilesim.compiler.frontend import capture
from tilesim.compiler.frontend.calls.arguments import bind

SERIAL = tilesim.MultiConvPlanType.Serial
LARGE, SMALL = torch.ones(1, 16, 32, 32).half(), torch.ones(1, 16, 3, 3).half()


class Pair(nn.Module):
    """Its larger convolution gets 2 of 16 tiles, which costs more than it saves unless the image is tiny."""

    def __init__(self, scope=None):
        super().__init__()
        self.wide, self.narrow = nn.Conv2d(16, 16, 3).half(), nn.Conv2d(16, 1, 1).half()
        self.scope = (scope or tilesim.MultiConv()).perConvReservedTiles(14)

    def forward(self, x):
        with self.scope:
            return self.wide(x), self.narrow(x)


def tips(model, *inputs, options=None):
    profile = tilesim.estimate(model, *inputs, options=options or chip(16))
    return profile.to_dict(), [tip for tip in profile.advice() if "MultiConv" in tip["title"]]


def test_a_small_loss_is_told_with_its_line():
    pair = Pair()

    def model(x):
        return pair(x), tilesim.for_loop(2000, torch.sin, [x])

    data, (tip,) = tips(model, LARGE)
    assert data["ops"][0]["plan"]["type"] == "parallel"
    assert tip["code"][0].endswith(f"Serial)  # at {line_of(Pair, 'tilesim.MultiConv()')}")
    pair.scope = eval(tip["code"][0])
    serial = figures(model, LARGE, options=chip(16))["cycles"]["total"]
    assert tip["result"]["cycles"] == serial > 0.99 * data["cycles"]["total"]
    assert f"by {data['cycles']['total'] - serial:,} cycles" in tip["text"]
    assert not tips(pair, LARGE)[1]


def test_each_line_is_judged_alone_also_in_blocks_and_loops():
    first = Pair(tilesim.MultiConv())
    second = Pair(tilesim.MultiConv())
    third = Pair(tilesim.MultiConv())

    def model(x, y):
        tilesim.Block.start("a", 0)
        early = first(x), second(y)
        tilesim.Block.start("b", 1)
        return early, tilesim.for_loop(2, lambda a: a + sum(z.mean() for z in third(a)), [x])

    lines = {
        tip["code"][0].partition("# at ")[2]
        for tip in tips(model, LARGE, SMALL, options=sharded(chip(16)))[1]
    }
    test = test_each_line_is_judged_alone_also_in_blocks_and_loops
    assert lines == {line_of(test, "first ="), line_of(test, "third =")}


def test_of_the_layers_of_one_line_only_those_that_lose_are_named():
    class Both(nn.ModuleList):
        def forward(self, x, y):
            return self[0](x), self[1](y)

    model = Both([Pair(), Pair()])
    _, (tip,) = tips(model, SMALL, LARGE)
    assert tip["code"][0].endswith("only for 1.wide/multiconv")
    model[1].scope.planType(SERIAL)
    assert tip["result"]["cycles"] == figures(model, SMALL, LARGE, options=chip(16))["cycles"]["total"]


def test_the_line_of_a_scope_is_no_part_of_the_models_digest():
    models = Pair(), Pair(tilesim.MultiConv())
    assert len({graph_digest(capture(own, bind(own, (SMALL,), {})).graph) for own in models}) == 1
