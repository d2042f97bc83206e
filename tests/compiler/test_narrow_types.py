"""bfloat16, float8, and weights that stay as narrow as they were stored."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_map_only

import tilesim
from support import check, chip, chip_cycles, figures

pytestmark = pytest.mark.filterwarnings("ignore:Real IPUs have no bfloat16")

E4M3, E5M2 = torch.float8_e4m3fnuz, torch.float8_e5m2fnuz
NARROW_FLOATS = [torch.bfloat16, E4M3, E5M2, torch.float8_e4m3fn, torch.float8_e5m2]


def weight_bytes(data):
    return sum(own["bytes"] for own in data["memory"]["buffers"] if own["category"] == "weight")


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    torch.testing.assert_close(actual.float(), expected.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_every_value_is_read_and_rounded_as_in_torch(dtype):
    codes = torch.arange(256**dtype.itemsize).to({1: torch.uint8, 2: torch.int16}[dtype.itemsize]).view(dtype)
    values = codes.float().sort().values
    ties = values[1:] / 2 + values[:-1] / 2
    x = torch.cat(
        [values, ties, ties.nextafter(values[1:]), ties.nextafter(values[:-1]), 1.1 * values, 2 * values]
    )
    read, rounded = tilesim.inferenceModel(lambda codes, x: (codes.float(), x.to(dtype)), chip(13))(codes, x)
    assert_same(read, codes.float())
    assert_same(rounded, x.to(dtype))


OPS = {
    "arithmetic": lambda x, y: (x * 1.003 + y) / 3 - 0.1,
    "a factor": lambda x, y: torch.add(x, y, alpha=0.37),
    "a comparison": lambda x, y: x.clamp(-0.3337, 1.003) >= 1.003,
    "with float16": lambda x, y: (x + y.half(), x.half() == y, (x.float() * 1.1).half().bfloat16()),
    "padding and bits": lambda x, y: F.pad(x, (1, 2), value=1.003).view(torch.int16),
    "a lookup": lambda x, y: (x[y.argmax(0) % 5], F.max_pool1d(y, 3, padding=1)),
}


@pytest.mark.parametrize("name", OPS)
def test_bfloat16_rounds_after_each_op(name):
    check(OPS[name], *torch.randn(2, 5, 32).bfloat16(), tolerance=0)


def test_bfloat16_costs_what_float16_does_and_keeps_its_range():
    def model(dtype):
        return nn.Sequential(
            nn.Linear(24, 40), nn.LayerNorm(40), nn.GELU(), nn.Linear(40, 9), nn.Softmax(1)
        ).to(dtype)

    x = torch.randn(6, 24)
    data = check(model(torch.bfloat16), 1e9 * x.bfloat16(), tolerance=1e-2).profile().to_dict()
    half = figures(model(torch.half), x.half())
    assert (data["cycles"], data["memory"]["peak_by_tile"]) == (
        half["cycles"],
        half["memory"]["peak_by_tile"],
    )


def test_a_bfloat16_model_trains_on_replicas():
    class Regression(nn.Linear):
        def forward(self, x):
            return F.mse_loss(super().forward(x), x)

    executor = tilesim.trainingModel(Regression(8, 8).bfloat16(), chip().replicationFactor(2))
    x = torch.randn(4, 8).bfloat16()
    assert tilesim.verify(executor, x)
    assert executor(x).mean() > [executor(x) for _ in range(9)][-1].mean()


class Stored(nn.Module):
    def __init__(self, codes, widen):
        super().__init__()
        self.register_buffer("codes", codes)
        self.register_buffer("scale", torch.rand(96, 1) / 99)
        self.widen = widen

    def forward(self, x):
        return F.linear(x, self.widen(self.codes) * self.scale)


BYTES = torch.randint(256, (96, 128), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
STORED = {
    "int8": (BYTES.view(torch.int8), lambda codes: codes.float()),
    "float16": (BYTES.half(), lambda codes: codes.float()),
    "float8": (BYTES.to(torch.float8_e4m3fn), lambda codes: codes.float()),
    "two in a byte": (
        BYTES[:, :64],
        lambda codes: torch.stack([codes & 15, codes >> 4], -1).flatten(1) - 8.0,
    ),
    "eight in a word": (
        BYTES[:, :64].contiguous().view(torch.int32),
        lambda codes: (codes[..., None] >> torch.arange(0, 32, 4) & 15).flatten(1),
    ),
    "a codebook": (BYTES % 16, lambda codes: torch.linspace(-1, 1, 16)[codes.long()]),
}


@pytest.mark.parametrize("name", STORED)
def test_a_weight_stays_as_it_was_stored_and_widening_costs_cycles(name):
    model, x = Stored(*STORED[name]), torch.randn(2, 128)
    data = check(model, x).profile().to_dict()
    assert weight_bytes(data) < 1.15 * model.codes.nbytes + 2 * model.scale.nbytes
    assert chip_cycles(data) > 1.5 * chip_cycles(figures(nn.Linear(128, 96, bias=False), x))


def test_stored_codes_are_shared_among_a_group():
    model, x = Stored(*STORED["two in a byte"]), torch.randn(2, 128)
    data = check(model, x, options=chip().setTensorParallel(2)).profile().to_dict()
    assert weight_bytes(data) < 0.7 * model.codes.nbytes


class Wrapped(torch.Tensor):
    """As torchao's tensors are."""

    @staticmethod
    def __new__(cls, codes):
        made = torch.Tensor._make_wrapper_subclass(cls, codes.shape)
        made.codes = codes
        return made

    def __tensor_flatten__(self):
        return ["codes"], None

    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        if op is torch.ops.aten.detach.default:
            return cls(args[0].codes)
        return op(*tree_map_only(cls, lambda x: x.codes.float() / 99, args), **kwargs or {})


def test_a_tensor_that_wraps_its_codes():
    model, x = nn.Linear(128, 96, bias=False), torch.randn(2, 128)
    model.weight = nn.Parameter(Wrapped(BYTES), requires_grad=False)
    result = tilesim.verify(model, x, options=chip())
    assert result
    (codes,) = (own for own in result.profile.to_dict()["memory"]["buffers"] if own["category"] == "weight")
    assert (codes["name"], codes["bytes"] < 1.15 * BYTES.nbytes) == ("weight.codes", True)


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.conv = nn.Embedding(50, 128), nn.Conv1d(128, 6, 3, padding=1)
        self.odd, self.kept = nn.Linear(7, 4), nn.Linear(4, 4)
        self.columns = nn.Parameter(torch.randn(128, 10))

    def forward(self, ids):
        x = self.words(ids)
        return self.kept(self.odd(self.conv(x.mT))), x @ self.columns, F.linear(x, self.words.weight)


def on_steps(rows, top, group):
    grouped = rows.reshape(len(rows), -1, group or rows[0].numel())
    scales = grouped.abs().amax(-1, keepdim=True) / top
    return ((grouped / scales).round() * scales).view(rows.shape)


@pytest.mark.parametrize(("name", "top", "group"), [("int8", 127, 0), ("int4", 7, 64)])
@pytest.mark.parametrize("shards", [1, 2])
def test_any_models_weights_as_integers(name, top, group, shards):
    model, ids, options = Layers(), torch.randint(50, (2, 7)), chip().setTensorParallel(shards)
    options.Precision.setWeightType(name, skip=["kept"])
    twin = copy.deepcopy(model)
    for rows in (twin.words.weight, twin.conv.weight, twin.columns.T):
        rows.copy_(on_steps(rows, top, group))
    twin.odd.weight.copy_(on_steps(twin.odd.weight, 127, 0))
    executor = tilesim.inferenceModel(model, options)
    torch.testing.assert_close(executor(ids), twin(ids), rtol=1e-4, atol=1e-4)
    as_floats = sum(x.nbytes for x in model.parameters()) / shards
    assert weight_bytes(executor.profile().to_dict()) < (0.4 if name == "int8" else 0.25) * as_floats


def as_integers(name, tiles=7):
    options = chip(tiles)
    options.Precision.setWeightType(name)
    return options


def test_each_output_channel_of_a_transposed_convolution_has_its_scale():
    model, x = nn.ConvTranspose1d(6, 4, 3, stride=2, groups=2, bias=False), torch.randn(1, 6, 5)
    model.weight.mul_(torch.tensor([1e-3, 1.0])[:, None])
    twin = copy.deepcopy(model)
    for rows in twin.weight.view(2, 3, 2, 3).transpose(1, 2):
        rows.copy_(on_steps(rows, 127, 0))
    torch.testing.assert_close(
        tilesim.inferenceModel(model, as_integers("int8"))(x), twin(x), rtol=1e-4, atol=1e-8
    )


def test_masks_and_transforms_are_not_rounded():
    mask = torch.full((8, 8), -torch.inf).triu(1)
    check(
        lambda x, rows: ((x + mask[rows]).softmax(1), x @ torch.arange(64.0).view(8, 8).cos()),
        torch.randn(2, 8),
        torch.tensor([2, 5]),
        options=as_integers("int4"),
    )


@pytest.mark.parametrize("depth", [70, 100, 72, 80])
def test_four_bits_never_take_more_bytes_than_eight(depth):
    model, x = nn.Linear(depth, 64), torch.ones(1, depth)
    four, eight = (weight_bytes(figures(model, x, options=as_integers(name))) for name in ("int4", "int8"))
    assert four <= eight


def in_a_loop(weight, x):
    (last,) = tilesim.for_loop(1, lambda x: [F.linear(x, weight)], [x])
    return (last + F.linear(x, weight)) / 2


def in_branches(weight, x):
    def inner(x):
        return tilesim.cond(x.sum() > 0, lambda x: x @ columns, [x], lambda x: F.linear(x, weight), [x])[0]

    columns = weight.T
    return tilesim.cond(x.abs().sum() > 0, inner, [x], lambda x: -F.linear(x, weight), [x])[0]


@pytest.mark.parametrize("reader", [in_a_loop, in_branches, lambda weight, x: (weight @ x.T).T])
@pytest.mark.parametrize("name", ["int8", "float8"])
def test_a_weight_is_narrow_wherever_it_is_read(reader, name):
    weight, x = torch.randn(64, 64) / 999, torch.randn(2, 64)
    options = as_integers(name) if name == "int8" else in_float8(weight_exponent=-9)
    plain, other = (
        tilesim.inferenceModel(model, options)
        for model in (lambda x: F.linear(x, weight), lambda x: reader(weight, x))
    )
    torch.testing.assert_close(other(x), plain(x), rtol=0, atol=1e-4 if name == "float8" else 1e-7)
    assert weight_bytes(other.profile().to_dict()) < 0.35 * weight.nbytes


def test_float8_knows_a_weight_that_is_gathered_or_widened():
    weight, x = (torch.randn(64, 64) / 999).bfloat16(), torch.randn(2, 64)
    wide, plain, sharded = weight.float(), in_float8(weight_exponent=-9), in_float8(weight_exponent=-9)
    location = tilesim.TensorLocationSettings().useReplicatedTensorSharding(True)
    sharded.replicationFactor(2).TensorLocations.setWeightLocation(
        location.minElementsForReplicatedTensorSharding(2)
    )
    expected = tilesim.inferenceModel(lambda x: F.linear(x, wide), plain)(x)
    for model, options in (
        (lambda x: F.linear(x, wide), sharded),
        (lambda x: F.linear(x, weight.float()), plain),
    ):
        torch.testing.assert_close(tilesim.inferenceModel(model, options)(x), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("preset", "dtype"), [("mk2", E4M3), ("c600", torch.float8_e4m3fn)])
def test_a_product_of_a_float8_that_the_target_lacks_is_refused(preset, dtype):
    with pytest.raises(tilesim.UnsupportedOpError, match=f"{preset} does not multiply float8"):
        figures(lambda x: x @ x, torch.ones(4, 4).to(dtype), options=chip(preset=preset))


def in_float8(*how, **named):
    options = chip(preset="c600")
    options.Precision.enableFloat8(True, *how, **named)
    return options


@pytest.mark.parametrize(("dtype", "of_x", "of_weights"), [(E4M3, 0, 0), (E4M3, -7, -3), (E5M2, 2, -9)])
def test_float8_equals_a_twin_that_rounds_the_same_operands(dtype, of_x, of_weights):
    """With an exponent of -7, the larger activations saturate."""

    def rounded(x, exponent):
        largest = torch.finfo(dtype).max
        return (x.float() / 2.0**exponent).clamp(-largest, largest).to(dtype).float() * 2.0**exponent

    class Products(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.first, self.last = (
                nn.Conv1d(5, 7, 3, padding=1),
                nn.Linear(70, 9),
                nn.Linear(70, 3),
            )

        def forward(self, x):
            return self.conv(x), self.first(x), x @ x.mT, self.last(x)

    model, x = Products().half(), torch.randn(2, 5, 70).half()
    twin = copy.deepcopy(model).float()
    for layer in (twin.conv, twin.first):
        layer.weight.copy_(rounded(layer.weight, of_weights))
    options = in_float8(["last"], dtype=dtype, activation_exponent=of_x, weight_exponent=of_weights)
    expected = *twin(rounded(x, of_x))[:3], twin.last(x.float())
    for ours, theirs in zip(tilesim.inferenceModel(model, options)(x), expected, strict=True):
        torch.testing.assert_close(ours, theirs.half(), rtol=0, atol=2e-3 * float(theirs.abs().max()))


def test_float8_halves_the_weights_and_verify_measures_it_against_the_unrounded_model(tmp_path):
    model, x = nn.Linear(256, 256).half(), torch.randn(96, 256).half()
    executor, result = (
        tilesim.inferenceModel(model, in_float8()),
        tilesim.verify(model, x, options=in_float8()),
    )
    assert result
    assert 0.02 < result.max_abs_error == float((executor(x).double() - model(x)).abs().max())
    data, half = result.profile.to_dict(), figures(model, x, options=chip(preset="c600"))
    assert weight_bytes(data) < 0.55 * weight_bytes(half)
    wider = in_float8()
    wider.setTarget(wider.target.replace(amp_units_float8=32))
    assert chip_cycles(figures(model, x, options=wider)) < chip_cycles(data) < 0.6 * chip_cycles(half)
    executor.save(tmp_path / "model.tilesim")
    assert tilesim.load(tmp_path / "model.tilesim")(x).equal(executor(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: in_float8().setTarget("mk2"), "mk2 has no float8"),
        (lambda: in_float8(["layer"]), "skip 'layer', but the model runs no such module"),
        (lambda: in_float8("0"), "skips a list of module paths"),
        (lambda: in_float8(dtype=torch.float8_e4m3fn), "multiply torch.float8_e4m3fnuz"),
        (lambda: in_float8(weight_exponent=40), "from -32 to 31"),
        (lambda: chip().Precision.setWeightType("int3"), 'must be "int8", "int4" or None'),
    ],
)
def test_wrong_settings_are_refused(make, message):
    with pytest.raises(tilesim.Error, match=message):
        figures(nn.Sequential(nn.Linear(4, 4)), torch.ones(1, 4), options=make())


def test_training_in_float8_is_refused():
    with pytest.raises(tilesim.Error, match="are for inference"):
        tilesim.trainingModel(nn.Linear(4, 4), in_float8())(torch.ones(1, 4))
