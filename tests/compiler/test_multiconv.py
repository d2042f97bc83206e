import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import tilesim
from support import check, chip, chip_cycles, figures, kinds, line_of, tile_counts, with_statistics
from tilesim import MultiConv, MultiConvPlanType

FULL = 1472


class Branches(nn.Module):
    def __init__(self, scope, widths, inputs=16):
        super().__init__()
        self.scope = scope
        self.convs = nn.ModuleList(nn.Conv2d(inputs, width, 3, padding=1) for width in widths)

    def forward(self, x):
        with self.scope:
            return [conv(x).relu() for conv in self.convs]


def group(profile):
    (op,) = [op for op in profile["ops"] if op["kind"] == "multiconv"]
    return op


def tiles(op):
    return {tile for first, last in op["tiles"] for tile in range(first, last + 1)}


def large(scope, widths=(128, 16), dtype=torch.float):
    model, x = Branches(scope, widths, 64).to(dtype), torch.zeros(4, 64, 56, 56, dtype=dtype)
    return group(figures(model, x, options=chip(FULL)))


def test_parallel_members_share_their_steps_on_tiles_of_their_own():
    x = torch.randn(1, 16, 12, 12)
    parallel, serial = (
        group(
            check(Branches(MultiConv().planType(kind), [16, 32, 24]), x, options=chip(FULL))
            .profile()
            .to_dict()
        )
        for kind in MultiConvPlanType
    )
    assert (parallel["plan"]["type"], serial["plan"]["type"]) == ("parallel", "serial")
    assert [member["module"] for member in parallel["members"]] == ["convs.0", "convs.1", "convs.2"]
    assert all(not tiles(a) & tiles(b) for a, b in itertools.combinations(parallel["members"], 2))
    assert parallel["macs"] == serial["macs"] == 144 * 144 * 72
    assert parallel["cycles_by_phase"]["sync"] <= 300 < serial["cycles_by_phase"]["sync"]
    assert (
        max(member["cycles"] for member in parallel["members"]) <= parallel["cycles"] < 0.6 * serial["cycles"]
    )
    assert sum(member["cycles"] for member in serial["members"]) == serial["cycles"]
    assert parallel["plan"]["predicted"]["cycles"] == pytest.approx(parallel["cycles"], rel=0.1)


def test_reserved_tiles_and_back_off_free_tiles():
    def largest(scope):
        return len(tiles(large(scope)["members"][0]))

    assert largest(MultiConv().perConvReservedTiles(600)) <= FULL - 600 < largest(MultiConv())
    assert largest(MultiConv().cycleBackOff(1.0)) < 0.7 * largest(MultiConv().cycleBackOff(0.0))


@pytest.mark.parametrize("proportions", [(0.03, 0.9), (0.9, 0.01), (0.02, 0.02)])
def test_each_member_keeps_to_its_own_proportion(proportions):
    members = large(MultiConv().availableMemoryProportions(proportions))["members"]
    assert all(m["temp_bytes"] <= share * 624 * 1024 for m, share in zip(members, proportions, strict=True))
    assert len({member["plan"]["serial"]["trips"] for member in members}) == 1


def test_a_looser_proportion_does_not_trap_a_member_in_a_slow_plan():
    convs = nn.ModuleList(
        nn.Conv2d(64, width, size, padding=size // 2) for width, size in ((128, 3), (64, 3), (32, 1))
    )

    def cycles(proportion):
        def model(x):
            with MultiConv().availableMemoryProportions(proportion):
                return [conv(x) for conv in convs]

        convs.half()
        return group(figures(model, torch.zeros(1, 64, 14, 14).half(), options=chip(FULL)))["cycles"]

    assert cycles(0.005) <= 1.05 * cycles(0.004)


def test_partials_types_are_per_member():
    members = large(MultiConv().partialsTypes([torch.half, torch.float]), dtype=torch.half)["members"]
    assert [member["plan"]["partials"] for member in members] == ["float16", "float32"]


@pytest.mark.parametrize("kind", MultiConvPlanType)
def test_dithering_moves_tiles_and_changes_no_split(kind):
    def members(dithers):
        model = Branches(MultiConv().planType(kind).enableConvDithering(dithers), [4, 6], inputs=2)
        op = group(check(model, torch.randn(1, 2, 3, 3), options=chip(FULL)).profile().to_dict())
        assert op["plan"]["type"] == kind.name.lower()
        return op["members"]

    (_, plain), (_, moved) = members(False), members([False, True])
    assert tiles(plain) != tiles(moved)
    assert plain["plan"] == moved["plan"]


def test_too_few_tiles_fall_back_to_serial_with_a_warning():
    with pytest.warns(UserWarning, match="runs serially: its 3 convolutions need a tile each"):
        profile = check(Branches(MultiConv(), [4, 4, 4]), torch.randn(1, 16, 4, 4), options=chip(2)).profile()
    assert group(profile.to_dict())["plan"]["type"] == "serial"
    assert "multiconv (serial)" in str(profile)


def test_other_ops_are_scheduled_around_the_group():
    first, second, up = nn.Conv2d(3, 4, 3), nn.Conv1d(3, 4, 3), nn.ConvTranspose2d(3, 2, 2)
    norm = with_statistics(nn.BatchNorm2d(4))

    def model(x):
        with torch.no_grad(), MultiConv():
            a = F.max_pool2d(norm(first(x)), 2)
            b = second(x.tanh_().flatten(2))
            return a, b.sum(), up(x)

    executor = check(model, torch.randn(2, 3, 8, 8))
    assert kinds(executor) == ["elementwise", "multiconv", "pool", "reduce", "conv"]
    assert "= multiconv(add(conv2d(" in executor.graph(after="group_convolutions")


def test_each_entry_of_one_scope_is_an_op():
    block = Branches(MultiConv(), [16])
    assert kinds(check(lambda x: block(block(x)[0]), torch.randn(1, 16, 4, 4))) == ["multiconv"] * 2


def test_a_convolution_whose_result_is_unused_still_counts_for_the_lists():
    block = Branches(MultiConv().availableMemoryProportions([0.5, 0.25]), [4, 8])
    (member,) = group(figures(lambda x: block(x)[1], torch.ones(1, 16, 4, 4)))["members"]
    assert member["plan"]["temp_limit_bytes"] == 0.25 * 624 * 1024


def nested(x, w):
    with MultiConv(), MultiConv():
        return F.conv1d(x, w)


def empty(x, w):
    with MultiConv():
        return F.conv_transpose1d(x, w)


def dependent(x, w):
    with MultiConv():
        y = F.conv1d(x, w)
        return F.conv1d(y.tanh().flip(2), w)


def miscounted(x, w):
    with MultiConv().partialsTypes([torch.half] * 2):
        return F.conv1d(x, w)


@pytest.mark.parametrize(
    ("model", "message", "text"),
    [
        (nested, "Nested poptorch.MultiConv is not supported", "with"),
        (empty, "Unexpected end_multi_conv", "with"),
        (dependent, "must not depend on each other", "y = "),
        (miscounted, "does not match the number of input sets", "with"),
    ],
)
def test_wrong_scopes_fail_when_compiled_and_not_on_the_cpu(model, message, text):
    x, w = torch.ones(1, 2, 5), torch.ones(2, 2, 1)
    with pytest.raises(tilesim.Error, match=message) as caught:
        figures(model, x, w)
    assert line_of(model, text) in str(caught.value)
    assert model(x, w).shape == x.shape
    assert kinds(check(Branches(MultiConv(), [2], 1), torch.ones(1, 1, 2, 2))) == ["multiconv"]


@pytest.mark.parametrize(
    ("setter", "value", "kind", "message"),
    [
        ("availableMemoryProportions", 1, AssertionError, "Invalid available memory proportion"),
        ("availableMemoryProportions", [], AssertionError, "Invalid available memory proportion"),
        ("availableMemoryProportions", [0.5, 1.5], AssertionError, "Invalid available memory proportion"),
        ("partialsTypes", "half", ValueError, "Invalid partials types"),
        ("partialsTypes", [torch.int], ValueError, "Invalid partials types"),
        ("enableConvDithering", 1, ValueError, "value must be bool or list of bools"),
        ("planType", "parallel", AssertionError, "Invalid plan type"),
        ("perConvReservedTiles", 1.5, AssertionError, "takes an int"),
        ("cycleBackOff", 1, AssertionError, "takes a float"),
    ],
)
def test_wrong_settings(setter, value, kind, message):
    with pytest.raises(kind, match=message):
        getattr(MultiConv(), setter)(value)


def test_automatic_grouping_finds_independent_convolutions_and_gains():
    convs = nn.ModuleList(nn.Conv2d(16, 16, size, padding=size // 2) for size in (1, 3, 1, 3, 5))

    def model(x):
        return torch.cat([convs[1](convs[0](x)), convs[3](convs[2](x).relu()), convs[4](x)], 1)

    x = torch.randn(1, 16, 8, 8)
    plain = figures(model, x, options=chip(FULL))
    grouped = check(model, x, options=chip(FULL).enableAutoMultiConv()).profile().to_dict()
    found = [[member["module"] for member in op["members"]] for op in grouped["ops"] if "members" in op]
    assert found == [["convs.0", "convs.2", "convs.4"], ["convs.1", "convs.3"]]
    assert chip_cycles(grouped) < 0.8 * chip_cycles(plain)


def test_automatic_grouping_leaves_alone_what_fills_the_chip():
    convs = nn.ModuleList(nn.Conv2d(64, width, 3) for width in (64, 48))
    profile = figures(
        lambda x: [c(x) for c in convs], torch.ones(2, 64, 20, 20), options=chip(2).enableAutoMultiConv()
    )
    assert [op["kind"] for op in profile["ops"]] == ["conv", "conv"]


_layers = st.tuples(
    st.integers(1, 20), st.integers(1, 3), st.integers(1, 2), st.sampled_from([1, 2, 6]), st.booleans()
)


@pytest.mark.filterwarnings("ignore:No plan for", "ignore:.*runs serially")
@given(
    st.lists(_layers, min_size=1, max_size=4),
    tile_counts,
    st.sampled_from([0.6, 0.002, 0.0005]),
    st.booleans(),
)
def test_random_groups(layers, tile_count, proportion, dithers):
    convs = [
        (nn.Conv2d(6, width * groups, size, stride, groups=groups), twice)
        for width, size, stride, groups, twice in layers
    ]
    scope = MultiConv().enableConvDithering(dithers)

    def model(x, y):
        with scope:
            return [(conv(x).relu(), conv(y.abs()) if twice else None) for conv, twice in convs]

    check(model, torch.randn(2, 6, 9, 7), torch.randn(1, 6, 5, 5), options=chip(tile_count, proportion))


def gradients(dy, x, w, stride=1, groups=1):
    geometry = [stride] * 2, [1, 1], [1, 1], False, [0, 0], groups
    return torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, [True, True, False])[:2]


@pytest.mark.parametrize("kind", MultiConvPlanType)
def test_gradients_make_one_group_for_the_inputs_and_one_for_the_weights(kind):
    def step(x, dy, w, small_dy, grouped_w):
        with MultiConv().planType(kind).availableMemoryProportions([0.5, 0.25]):
            return gradients(dy, x, w), gradients(small_dy, x, grouped_w, stride=2, groups=2)

    shapes = (2, 4, 9, 9), (2, 8, 9, 9), (8, 4, 3, 3), (2, 6, 5, 5), (6, 2, 3, 3)
    ops = check(step, *map(torch.randn, shapes), options=chip(120)).profile().to_dict()["ops"]
    limits = [[member["plan"]["temp_limit_bytes"] for member in op["members"]] for op in ops]
    assert limits == [[0.5 * 624 * 1024, 0.25 * 624 * 1024]] * 2
    assert {op["plan"]["type"] for op in ops} == {kind.name.lower()}


def test_independent_ops_after_a_parallel_group_share_their_steps():
    def step(x, first, second):
        with MultiConv():
            a, b = F.conv2d(x, first, padding=1), F.conv2d(x, second, padding=1)
        a, b = a * x, b - x
        return a, b, a.amax() + b

    executor = check(step, torch.randn(1, 8, 6, 6), *torch.randn(2, 8, 8, 3, 3), options=chip(120))
    assert kinds(executor) == ["multiconv", "elementwise", "reduce", "elementwise"]
    origins = executor.profile().to_dict()["ops"][1]["origins"]
    assert {origin["op"] for origin in origins} >= {"aten::mul", "aten::sub"}
