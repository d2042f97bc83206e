"""Vertices that users write."""

import copy
import pickle
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import tilesim
from support import check, chip, figures, kinds, line_of, sharded


def linear_cost(rows, width):
    return 100 + 5 * rows * width


vertex = tilesim.vertex(cycles=linear_cost)


@tilesim.vertex(cycles=linear_cost, gradient=lambda grad, x: grad - grad.mean(-1, keepdims=True))
def centred(x):
    return x - x.mean(-1, keepdims=True)


@tilesim.vertex(
    cycles=linear_cost,
    gradient=lambda grad, x, gain, mask: (grad * gain * mask, grad * x * mask, None),
    gradient_cycles=lambda rows, width: 9000 * rows,
)
def gated(x, gain, mask):
    return x * gain * mask


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(6, 8), nn.Linear(8, 8)
        self.gain = nn.Parameter(torch.randn(8))

    def forward(self, x):
        y = tilesim.recomputationCheckpoint(centred(self.first(x)).tanh())
        return tilesim.identity_loss(self.last(gated(y, self.gain, x[..., :1] > 0)).square(), "mean")


def vertex_ops(data):
    return [op for op in data["ops"] if op["kind"] == "vertex"]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(1, 40), st.booleans())
def test_each_row_goes_to_one_tile_and_padding_to_none(shape, tiles, transposes):
    seen = []

    @vertex
    def doubled(x):
        seen.append(x.copy())
        x *= 2  # its own copy
        return x

    def model(x):
        x = x.transpose(0, -1) if transposes else x
        return doubled(x) + x

    x = torch.randn(shape)
    (op,) = vertex_ops(check(model, x, options=chip(tiles)).profile().to_dict())
    *on_tiles, on_cpu = seen
    assert len(on_tiles) == op["plan"]["split"][0] <= tiles
    np.testing.assert_array_equal(np.concatenate(on_tiles), on_cpu)
    assert op["cycles_by_phase"]["compute"] >= 16 + linear_cost(*on_tiles[0].shape)


def test_a_kernel_cannot_reach_the_memory_around_its_rows():
    bases = []
    check(vertex(lambda x: bases.append(x.base) or x), torch.ones(14, 3))
    assert bases == [None] * 8


def test_the_cost_function_steers_the_plan_and_an_estimate_runs_no_kernel():
    def split(cycles):
        op = tilesim.vertex(cycles=cycles)(lambda x: 1 / 0)
        return figures(op, torch.ones(64, 4), options=chip(16))["ops"][0]["plan"]["split"]

    assert (split(linear_cost), split(lambda rows, width: 1000 if rows == 32 else 10**6)) == ([16, 1], [2, 1])


def test_its_split_can_be_listed_and_forced():
    x = torch.randn(12, 5)
    plans = check(centred, x).plans("vertex")
    assert sorted(plan["split"][0] for plan in plans) == [1, 2, 3, 4, 6]
    for plan in (plans[-1], {"split": {"rows": 1}}):
        (op,) = check(centred, x, options=chip().forcePlan("vertex", plan)).profile().to_dict()["ops"]
        assert (op["tiles"], op["cycles"]) == ([[0, 0]], 16 + linear_cost(12, 5))


@pytest.mark.filterwarnings("ignore:Real IPUs have no bfloat16", "ignore:.*no float64")
@pytest.mark.parametrize(
    "dtype", [torch.half, torch.bfloat16, torch.double, torch.int8, torch.long, torch.bool]
)
def test_types(dtype):
    check(vertex(lambda x: x[:, ::-1]), (10 * torch.randn(9, 5)).to(dtype))


def test_another_width_and_type():
    best = tilesim.vertex(cycles=linear_cost, result_width=1, result_dtype=torch.long)(
        lambda x: x.argmax(1)[:, None]
    )
    halves = tilesim.vertex(cycles=linear_cost, result_width=lambda width: width // 2)(lambda x: x[:, ::2])
    x = torch.randn(2, 5, 6)
    assert best(halves(x)).equal(x[..., ::2].argmax(-1, keepdim=True))
    check(lambda x: x.gather(-1, best(halves(x))), x)


def test_keywords_meta_tensors_and_long_doubles():
    x = torch.randn(3, 4)
    check(lambda x: gated(x, mask=x > 0, gain=x[0]), x)
    check(vertex(lambda x: x.astype(np.longdouble)), x)
    assert centred(x.to("meta")).shape == x.shape


def test_a_gradient_is_priced_by_the_width_of_the_input():
    total = tilesim.vertex(cycles=linear_cost, result_width=1, gradient=lambda g, x: g + 0 * x)(
        lambda x: x.sum(1, keepdims=True)
    )

    class Summing(nn.Linear):
        def forward(self, x):
            return tilesim.identity_loss(total(super().forward(x)), "sum")

    data = tilesim.trainingModel(Summing(4, 100), chip()).estimate(torch.ones(7, 4)).to_dict()
    assert [op["cycles_by_phase"]["compute"] >= linear_cost(1, 100) for op in vertex_ops(data)] == [
        True,
        True,
    ]


def test_no_rows():
    check(lambda x: (centred(x[:0]), x + 1), torch.ones(3, 4))


def test_on_weights_it_still_runs_on_the_tiles():
    weight = torch.randn(5, 4)
    assert "vertex" in kinds(check(lambda x: x + centred(weight), torch.ones(4)))


def test_in_loops_and_branches():
    def model(x):
        (x,) = tilesim.for_loop(3, lambda x: centred(x) * 2 + 1, [x])
        return tilesim.cond(x.sum() > 0, centred, [x], torch.relu, [x])

    check(model, torch.randn(9, 4))
    assert tilesim.verify(model, torch.randn(9, 4), options=chip()).ok


@pytest.mark.parametrize(
    "options",
    [chip().replicationFactor(2).deviceIterations(2), sharded().setChips(2), chip().setTensorParallel(2)],
)
def test_on_several_chips(options):
    layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(2))
    check(lambda x: layers[1](centred(layers[0](x))), torch.randn(8, 16), options=options)


def test_verify_blames_a_kernel_that_mixes_rows():
    class Mixing(nn.Module):
        forward = staticmethod(vertex(lambda x: x - x.mean(0)))

    result = tilesim.verify(nn.Sequential(nn.Tanh(), Mixing(), nn.Tanh()), torch.randn(20, 4), options=chip())
    assert (result.ok, result.first_mismatch) == (False, "1")


@pytest.mark.parametrize("recomputes", [False, True])
def test_training_follows_the_gradient_function(recomputes):
    with torch.enable_grad():
        model, x = Net(), torch.randn(5, 2, 6)
        twin, options = copy.deepcopy(model), chip()
        options.Training.enableRecomputation(recomputes)
        executor = tilesim.trainingModel(model, options, torch.optim.SGD(model.parameters(), lr=0.5))
        executor(x)
        y = twin.first(x)
        y = (y - y.mean(-1, keepdim=True)).tanh() * twin.gain * (x[..., :1] > 0)
        twin.last(y).square().mean().backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours, theirs - 0.5 * theirs.grad)
    backward = [op for op in vertex_ops(executor.profile().to_dict()) if op["role"] == "backward"]
    assert [op["plan"]["kernel"] for op in backward] == ["gated.gradient", "centred.gradient"]
    assert backward[0]["cycles"] > 18000 > backward[1]["cycles"]


def test_gradients_on_the_cpu():
    x, gain = (torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in ((2, 3, 4), (4,)))
    with torch.enable_grad():
        assert torch.autograd.gradcheck(lambda x, gain: gated(centred(x), gain, x > -9), (x, gain))


def test_without_a_gradient_function_training_is_refused():
    class Plain(nn.Linear):
        def forward(self, x):
            return tilesim.identity_loss(vertex(np.tanh)(super().forward(x)), "sum")

    line = re.escape(line_of(Plain.forward, "np.tanh"))
    with pytest.raises(tilesim.Error, match=f"{line}: the vertex tanh has no gradient"):
        tilesim.trainingModel(Plain(4, 4), chip())(torch.ones(2, 4))


def test_a_kernel_that_raises_names_its_line_and_leaves_the_executor_usable():
    def picky(x):
        if (x < 0).any():
            raise ValueError("negative")
        return x

    executor, x = tilesim.inferenceModel(vertex(picky), chip()), torch.rand(9, 3)
    for call in (executor, executor.model):
        with pytest.raises(tilesim.Error, match=re.escape(line_of(picky, "raise")) + ".*negative") as caught:
            call(-x)
        assert isinstance(caught.value.__cause__, ValueError)
        assert call(x).equal(x)


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda x: x[:, 1:], torch.ones(7, 3), r"the shape \[1, 2\], where \[1, 3\]"),
        (lambda x: x[0], torch.ones(7, 3), r"the shape \[3\]"),
        (lambda x: None, torch.ones(7, 3), "gave NoneType"),
        (lambda x: x / 2, torch.ones(7, 3, dtype=torch.int), "float64, for a result of int32"),
    ],
)
def test_a_wrong_result_names_the_kernels_line(function, x, message):
    with pytest.raises(tilesim.Error, match=f"{__file__}:{function.__code__.co_firstlineno}: .*{message}"):
        check(vertex(function), x)


@pytest.mark.parametrize(
    "cycles", [lambda r, w: -1, lambda r, w: np.nan, lambda r, w: "9", lambda r: 1, lambda r, w: 1e30]
)
def test_a_wrong_cost(cycles):
    with pytest.raises(tilesim.Error, match=f"{__file__}.*the cost function of the vertex negative"):
        figures(tilesim.vertex(cycles=cycles)(np.negative), torch.ones(3, 3))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: tilesim.vertex(np.tanh), "needs a cost function"),
        (lambda: tilesim.vertex(cycles=5), "needs a cost function"),
        (lambda: tilesim.vertex(cycles=linear_cost, result_dtype=np.int32), "result_dtype"),
        (lambda: tilesim.vertex(cycles=linear_cost, result_width=0)(np.tanh)(torch.ones(2)), "result_width"),
        (lambda: centred(torch.ones(2), 3), "only tensors"),
        (lambda: centred(torch.ones(())), "at least one element"),
        (lambda: gated(*map(torch.ones, [(2, 3), (4, 3), (1,)])), "broadcast"),
        (lambda: torch.jit.trace(centred, torch.ones(2, 3)), "cannot be traced"),
        (lambda: torch.export.export(Net(), (torch.ones(2, 6),)), "cannot be traced or exported"),
        (lambda: vertex(lambda x, *, eps: x)(torch.ones(2), eps=1), "eps by keyword"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_misuse(misuse, message):
    with pytest.raises(tilesim.Error, match=f"{__file__}.*{message}"):
        misuse()


def test_torch_compile_says_that_it_runs_on_the_cpu():
    x = torch.randn(4, 3)
    with pytest.warns(UserWarning, match="vertex centred runs on the CPU"):
        torch.testing.assert_close(
            torch.compile(lambda x: centred(x + 1), backend="eager")(x), centred(x + 1)
        )


def test_a_file_holds_only_the_name(tmp_path, monkeypatch):
    x, path = torch.randn(9, 4), tmp_path / "file"
    check(lambda x: centred(x), x).save(path)
    assert b"keepdims" not in path.read_bytes()
    torch.testing.assert_close(pickle.loads(pickle.dumps(tilesim.load(path)))(x), centred(x))
    monkeypatch.setattr("tilesim.runtime.annotations.vertices._kernels", {})
    with pytest.raises(tilesim.Error, match=r"uses the vertex 'centred'.*Import the module"):
        tilesim.load(path)


def test_vertices_of_one_name_stay_apart_and_cannot_be_saved(tmp_path):
    twice, thrice = (vertex(lambda x, factor=factor: factor * x) for factor in (2, 3))
    executor = check(lambda x: twice(x) + thrice(x) * twice(x), torch.randn(9, 4))
    with pytest.raises(tilesim.Error, match="several vertices named <lambda>"):
        executor.save(tmp_path / "file")


def test_a_file_never_silently_gets_a_namesake(tmp_path):
    def define(factor):
        return tilesim.vertex(cycles=linear_cost, name="scale")(lambda x: factor * x)

    executor = check(define(2), torch.ones(1, 2))
    executor.save(tmp_path / "file")
    define(3)
    with pytest.raises(tilesim.Error, match="several vertices named scale"):
        executor.save(tmp_path / "other")
    with pytest.warns(UserWarning, match="Several vertices have been named scale"):
        tilesim.load(tmp_path / "file")


def test_the_cache_follows_the_cost_and_never_keeps_a_kernel(tmp_path):
    def cycles(factor, cost):
        op = tilesim.vertex(cycles=lambda rows, width: cost)(lambda x: factor * x)
        executor = check(op, torch.ones(7, 2), options=chip().enableExecutableCaching(tmp_path))
        return executor.profile().to_dict()["cycles"]["compute"]

    assert [cycles(*pair) for pair in ((2, 100), (3, 100), (3, 200))] == [116, 116, 216]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_sweep_needs_no_python_of_the_kernel():
    op = vertex(lambda x: x)
    rows = tilesim.sweep(op, torch.ones(12, 2), vary={"tiles": [3, 12]}, workers=0, progress=False).rows
    assert [row["cycles"] for row in rows] == [
        figures(op, torch.ones(12, 2), options=chip(tiles))["cycles"]["total"] for tiles in (3, 12)
    ]
