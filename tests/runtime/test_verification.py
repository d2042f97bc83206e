import os
from dataclasses import replace
from itertools import count

import pytest
import torch
from torch import nn
from torch.ao.quantization import DeQuantStub, QuantStub, convert, get_default_qconfig, prepare

import tilesim
from support import chip, line_of, small_cnn
from tilesim.compiler.frontend.sources.script import quantized_ops
from tilesim.runtime.execution.device import Device

pytestmark = pytest.mark.filterwarnings("ignore:The tiles have no float64")


def test_a_match_leaves_the_model_and_its_input_alone():
    model, x = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(3)), torch.randn(4, 3)
    before = x.clone()
    result = tilesim.verify(model, x, options=chip())
    assert (result.ok, result.first_mismatch, result.profile.fits) == (True, None, True)
    assert result.max_abs_error < 1e-5
    assert torch.equal(x, before)
    assert model[1].num_batches_tracked == 0


def test_a_fault_on_the_tiles_is_traced_to_its_layer(monkeypatch):
    write = Device._write

    def faulty_write(device, copy, tensor, replica):
        write(device, copy, tensor * 1.5 if copy.region.buffer.name == "4.weight" else tensor, replica)

    monkeypatch.setattr(Device, "_write", faulty_write)
    result = tilesim.verify(*small_cnn(), options=chip())
    assert (result.ok, result.first_mismatch) == (False, "4")
    assert result.max_abs_error > 1e-3
    assert "first layer to diverge is 4" in str(result)


def test_a_layer_that_behaves_otherwise_when_captured_is_named():
    class TwoFaced(nn.Module):
        def forward(self, x):
            return x * (2 if torch.compiler.is_exporting() else 3)

    result = tilesim.verify(
        nn.Sequential(nn.Linear(3, 3), TwoFaced(), nn.Tanh()), torch.randn(2, 3), options=chip()
    )
    assert (result.ok, result.first_mismatch) == (False, "1")


def test_nans_must_agree():
    assert tilesim.verify(torch.log, torch.tensor([-1.0, 0, 1]), options=chip()).max_abs_error == 0


class Chaotic(nn.Module):
    """Shows that the tiles compute float64 as float32."""

    def forward(self, x):
        return (x * 1e9).sin()


class Counting(nn.Module):
    """Python state is fixed at compile time."""

    calls = 0

    def forward(self, x):
        Counting.calls += 1
        return x.abs() + Counting.calls


def blamed(*layers, x, options=None):
    result = tilesim.verify(nn.Sequential(*layers).to(x.dtype), x, options=options or chip())
    assert not result
    return result.first_mismatch


def test_a_failure_says_what_how_far_and_where(caplog):
    def model(x):
        return x, {"shifted": x + torch.tensor([0, 0.5, 2]) * torch.compiler.is_exporting()}

    result = tilesim.verify(model, torch.ones(2, 3), options=chip())
    what = "output[1].shifted: 4 of 6 elements differ; worst at [0, 2]: 3, CPU 1, tolerance 0.0001"
    where = line_of(model, "shifted")
    assert what in str(result)
    assert f"own forward: mul at {where}." in str(result)
    assert caplog.messages == [str(result)]
    # pytest shows 240 letters of it.
    assert what in repr(result)
    assert os.path.basename(where) in repr(result)
    assert len(repr(result)) <= 240


@pytest.mark.parametrize(
    ("limits", "is_ok"),
    [
        ({}, True),
        ({"atol": 0}, False),
        ({"atol": 1e-6}, True),
        ({"rtol": 1e-6}, True),
        ({"rtol": 1e-12}, False),
    ],
)
def test_the_tolerance_can_be_set(limits, is_ok):
    assert tilesim.verify(torch.exp, torch.rand(9).double(), options=chip(), **limits).ok is is_ok


@pytest.mark.parametrize("mask", [-1e4, -1e9, torch.finfo().min])
@pytest.mark.parametrize("shift", [0, 0.01])
def test_a_mask_does_not_widen_the_tolerance(mask, shift):
    def model(x):
        return (x.exp() + shift * torch.compiler.is_exporting()).masked_fill(x < 0, mask)

    assert tilesim.verify(model, torch.tensor([1.0, 2, -1]), options=chip()).ok is (shift == 0)


@pytest.mark.parametrize(
    ("other", "text"),
    [
        (lambda x: {"b": x, "a": -x}, "the tiles give output.b, CPU output.a"),
        (lambda x: {"a": x}, "the tiles give 1 tensors, CPU 2"),
        (lambda x: {"a": x.half(), "b": -x}, "output.a: its type is torch.float16, CPU torch.float32"),
    ],
)
def test_keys_and_types_must_agree(other, text):
    def model(x):
        return other(x) if torch.compiler.is_exporting() else {"a": x, "b": -x}

    assert text in str(tilesim.verify(model, torch.ones(3), options=chip()))


def test_a_model_may_hold_a_sparse_buffer():
    model = nn.Linear(4, 4)
    model.register_buffer("unused", torch.eye(4).to_sparse())
    assert tilesim.verify(model, torch.randn(2, 4), options=chip())


def test_ops_that_differ_only_together_are_named_from_the_first():
    model = nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU()).eval().half()
    model[1].running_var.uniform_(0.5, 2)
    result = tilesim.verify(model, torch.randn(1, 16, 8, 8).half(), options=chip(), rtol=2e-3, atol=1e-5)
    assert result.first_mismatch in ("0", "1")


def test_a_tolerance_is_checked_unless_it_is_the_models_own():
    with pytest.raises(tilesim.Error, match="atol must be a finite number"):
        tilesim.verify(torch.exp, torch.ones(2), atol=-1)
    assert tilesim.verify(lambda x, atol: x + atol, torch.ones(2), options=chip(), atol=-1)


def test_an_op_is_blamed_and_not_the_layer_that_it_is_fused_into():
    model, x = nn.Sequential(nn.Linear(4, 4), Chaotic(), nn.Tanh()).double(), torch.randn(3, 4).double()
    result = tilesim.verify(model, x, options=chip())
    assert [op["kind"] for op in result.profile.to_dict()["ops"]] == ["matmul"]
    assert f"is 1: aten::sin at {line_of(Chaotic, 'sin()')}." in str(result)


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


CONTROL = {
    "loop": Wrapped(lambda x: tilesim.for_loop(3, lambda y: y * 2 + x, [x])[0]),
    "lstm": Recurrent(4, 4),
    "branch": Wrapped(lambda x: tilesim.cond(x.sum() > 0, torch.exp, [x], torch.cos, [x])[0]),
    "cond": Wrapped(lambda x: torch.cond(x.sum() > 0, lambda y: y.exp(), lambda y: y.cos(), (x,))),
    "host": Wrapped(tilesim.CPU(torch.cos, "cos")),
}


@pytest.mark.parametrize("name", CONTROL)
@pytest.mark.parametrize("fault", [Chaotic(), Counting()], ids=["tiles", "capture"])
def test_control_flow_is_not_blamed_for_what_follows(name, fault):
    assert blamed(CONTROL[name], fault, nn.SiLU(), x=torch.randn(5, 4).double()) == "1"


def test_a_loop_is_blamed_for_its_own_fault():
    loop = Wrapped(lambda x: tilesim.for_loop(2, lambda y: (y * 1e9).sin(), [x])[0])
    assert blamed(nn.Tanh(), loop, nn.Tanh(), x=torch.randn(5).double()) == "1"


def test_a_fault_that_only_the_last_micro_batch_shows():
    x = torch.tensor([0, 0, 0, 0.3]).double()
    assert (
        blamed(nn.Tanh(), Chaotic(), nn.Tanh(), x=x, options=chip().deviceIterations(2).replicationFactor(2))
        == "1"
    )


def test_a_layer_that_capture_skips_is_blamed():
    skipped = Wrapped(lambda x: x if torch.compiler.is_exporting() else x * 2)
    assert blamed(nn.Tanh(), skipped, nn.Tanh(), x=torch.randn(5)) == "1"


def test_an_argument_that_is_changed_otherwise_is_named():
    result = tilesim.verify(lambda x: x.mul_(1e9).sin_().sum() * 0, torch.rand(3).double(), options=chip())
    assert "argument x: 3 of 3 elements differ" in str(result)
    assert "aten::sin" in str(result)


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_quantized_layer_that_differs_is_named(is_traced, monkeypatch):
    x = torch.randn(4, 8)
    model = nn.Sequential(QuantStub(), nn.Linear(8, 8), nn.Linear(8, 8), DeQuantStub()).eval()
    model.qconfig = get_default_qconfig("fbgemm")
    model = prepare(model)
    model(x)
    model = convert(model)
    assert tilesim.verify(nn.Sequential(model, Counting()), x, options=chip()).first_mismatch == "1"

    # Stands in for a kernel of torch's that saturates.
    apply, linears = quantized_ops.apply, count()

    def second_is_off(kind, args, *rest):
        if kind != "quantized::linear" or next(linears) % 2 == 0:
            return apply(kind, args, *rest)
        x, weights, scale, zero_point = args
        return replace(apply(kind, [x, weights, 2 * scale, zero_point], *rest), scale=scale)

    monkeypatch.setattr(quantized_ops, "apply", second_is_off)
    result = tilesim.verify(torch.jit.trace(model, x) if is_traced else model, x, options=chip())
    assert "diverge is 2: quantized::linear at" in str(result)
    result = tilesim.verify(torch.jit.trace(model[:-1], x) if is_traced else model[:-1], x, options=chip())
    assert "diverge is 2: quantized::linear at" in str(result)
