"""Each setting that changes results does so, or is refused."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import poptorch
import tilesim
import torch_glow
from poptorch import CommGroupType
from support import chip, figures, line_of


def summing(iterations):
    return chip(3).deviceIterations(iterations).outputMode(tilesim.OutputMode.Sum)


@pytest.mark.parametrize(
    ("dtype", "total"),
    [
        (torch.half, torch.half),
        (torch.int32, torch.int32),
        (torch.uint8, torch.long),
        (torch.bool, torch.long),
    ],
)
def test_a_sum_of_outputs_neither_stalls_nor_wraps(dtype, total):
    options = summing(2100).anchorTensor("x", "x")
    executor = tilesim.inferenceModel(lambda x: x, options)
    for result in (executor(torch.ones(2100, dtype=dtype)), executor.getAnchoredTensor("x")):
        assert (result.tolist(), result.dtype) == ([2100], total)


def test_a_sum_of_quantized_outputs_is_refused():
    with pytest.raises(tilesim.Error, match="cannot add quantized"):
        figures(
            lambda x: torch.quantize_per_tensor(x, 0.1, 3, torch.quint8), torch.ones(2), options=summing(2)
        )


def grouped(size, kind, replicas=4):
    return chip(3).deviceIterations(2).inputReplicaGrouping(size, kind).replicationFactor(replicas)


@pytest.mark.parametrize(
    ("size", "kind", "rows"),
    [
        (2, CommGroupType.Consecutive, [0, 0, 1, 1, 2, 2, 3, 3]),
        (2, CommGroupType.Orthogonal, [0, 1, 0, 1, 2, 3, 2, 3]),
        (4, CommGroupType.All, [0, 0, 0, 0, 1, 1, 1, 1]),
        (1, CommGroupType.NoGrouping, list(range(8))),
    ],
)
def test_the_replicas_of_a_group_share_a_micro_batch(size, kind, rows, tmp_path):
    options, expected = grouped(size, kind), [row + 1 for row in rows]
    (x,) = poptorch.DataLoader(options, torch.arange(8.0 / size))
    executor = tilesim.inferenceModel(lambda x: x + 1, options)
    assert executor(x).tolist() == expected
    assert "at batch 1," in str(executor.profile())
    executor.save(tmp_path / "file")
    assert (
        tilesim.load(tmp_path / "file")(x).tolist()
        == expected
        == poptorch.load(tmp_path / "file")(x).tolist()
    )
    assert tilesim.verify(lambda x: x.add_(1), x, options=options)


@pytest.mark.parametrize(("size", "kind"), [(3, CommGroupType.Consecutive), (2, CommGroupType.All)])
def test_groups_must_suit_the_replicas(size, kind):
    with pytest.raises(tilesim.Error, match="does not suit 4 replicas"):
        figures(torch.relu, torch.ones(8), options=grouped(size, kind))


def test_a_stored_program_refuses_other_settings(tmp_path):
    def final(options):
        return options.outputMode(tilesim.OutputMode.Final)

    poptorch.inferenceModel(torch.relu, chip(3).deviceIterations(2)).compileAndExport(tmp_path, torch.ones(2))
    with pytest.raises(tilesim.Error, match="other options: outputMode"):
        poptorch.load(tmp_path, final)
    with pytest.raises(tilesim.Error, match="other options: outputMode"):
        poptorch.inferenceModel(lambda x: x.relu(), final(chip(3).deviceIterations(2))).loadExecutable(
            tmp_path
        )
    same = poptorch.load(tmp_path, lambda options: options.outputMode(tilesim.OutputMode.All))
    assert same(torch.ones(2)).tolist() == [1, 1]


def test_buffers_are_not_broadcast():
    model, x = nn.BatchNorm1d(2), torch.randn(4, 2)
    assert tilesim.verify(model, x, options=chip().replicationFactor(2).broadcastBuffers(False))
    with pytest.raises(tilesim.Error, match="does not support broadcasting buffers"):
        figures(model, x, options=chip().replicationFactor(2).broadcastBuffers(True))


def trapping():
    options = chip(3)
    options.Precision.enableFloatingPointExceptions(True)
    return options


@pytest.mark.filterwarnings("ignore:Floating-point exceptions")
@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x: (1 / x).clamp(-1, 1), 0),
        (lambda x: x.sqrt().nan_to_num(), -1),
        (lambda x: x - x, torch.inf),
        (lambda x: (x * 100).half(), 1000),
        (lambda x: tilesim.for_loop(3, lambda y: (y * y).relu(), [x])[0], 1e10),
    ],
)
def test_floating_point_exceptions(function, bad):
    executor, good = tilesim.inferenceModel(function, trapping()), torch.tensor([1.0, 2])
    torch.testing.assert_close(executor(good), function(good))
    with pytest.raises(tilesim.Error, match="floating-point exception") as caught:
        executor(torch.tensor([1.0, bad]))
    assert line_of(function, "lambda") in str(caught.value)


def test_infinities_on_purpose_are_no_exception():
    def model(x):
        masked = x.masked_fill(x < 0, -torch.inf)
        return masked.softmax(1), masked.logsumexp(1), torch.xlogy(x * 0, x * 0), F.softplus(x * 500)

    x = torch.tensor([[1.0, -1], [-2, 3]])
    with pytest.warns(UserWarning, match="real chips do not need"):
        torch.testing.assert_close(tilesim.inferenceModel(model, trapping())(x), model(x))


def with_keys(**keys):
    options = chip(3)
    for key, value in keys.items():
        options._Popart.set(key, value)
    return options


def test_keys_of_the_back_end_act_as_their_setters():
    model, x = nn.Sequential(nn.Conv1d(4, 4, 1), nn.Linear(4, 4)).half(), torch.ones(1, 4, 4).half()

    def partials(**keys):
        data = figures(model, x, options=with_keys(**keys))
        assert not data["ignored_options"]
        return [op["plan"]["partials"] for op in data["ops"]]

    assert partials(partialsTypeMatMuls="half") == ["float32", "float16"]
    assert partials(convolutionOptions={"partialsType": "half"}) == ["float16", "float32"]
    assert figures(model, x, options=with_keys(syntheticDataMode=2))["cycles"]["host"] == 0
    rounding = tilesim.inferenceModel(lambda x: x.half(), with_keys(enableStochasticRounding=True))
    assert len(rounding(torch.full((99,), 1 + 2**-11)).unique()) == 2
    with pytest.raises(tilesim.Error, match="floating-point exception"):
        tilesim.inferenceModel(torch.log, with_keys(enableFloatingPointChecks=True))(torch.zeros(1))
    with pytest.raises(tilesim.Error, match="disagrees with replicationFactor"):
        figures(model, x, options=with_keys(replicatedGraphCount=2))


@pytest.fixture
def glow_in_half():
    torch_glow.enable_convert_to_fp16()
    yield
    torch_glow.disable_convert_to_fp16()


@pytest.mark.usefixtures("glow_in_half")
@pytest.mark.parametrize(
    ("own", "default", "is_half"),
    [(None, None, True), (False, None, False), (None, False, False), (True, False, True)],
)
def test_a_groups_precision_wins_over_the_specs_and_the_switch(own, default, is_half):
    x = torch.tensor([1 + 2**-15])
    spec = torch_glow.generate_glow_compilation_spec(None, "CPU", x)
    group, defaults = (
        spec.compilation_groups_at(0).get_settings(),
        spec.get_default_compilation_group_settings(),
    )
    for settings, value in ((group, own), (defaults, default)):
        if value is not None:
            settings.set_convert_to_fp16(value)
    lowered = torch_glow.to_glow(nn.ReLU(), copy.deepcopy(pickle.loads(pickle.dumps(spec))), chip(3))
    assert lowered(x).item() == (1 if is_half else x.item())


@pytest.mark.usefixtures("glow_in_half")
@pytest.mark.parametrize(("clips", "largest"), [(False, torch.inf), (True, 65504)])
def test_glow_clips_to_half(clips, largest):
    layer, x = nn.Linear(1, 2, bias=False), torch.tensor([[-1e6], [4]])
    layer.weight.copy_(torch.tensor([[1e5], [0.5]]))
    spec = torch_glow.generate_glow_compilation_spec(layer, "CPU", x)
    spec.compilation_groups_at(0).get_settings().set_clip_fp16(clips)
    assert torch_glow.to_glow(layer, spec, chip(3))(x).tolist() == [[-largest, -largest / 2], [largest, 2]]
