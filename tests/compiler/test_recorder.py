"""Ordinary torch code that needs more than translation, and what a capture leaves as it was."""

import logging
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import tilesim
from support import check, chip, figures, line_of


@torch.library.custom_op("test_recorder::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float) -> torch.Tensor:
    return (x * factor).tanh()


@torch.library.custom_op("test_recorder::doubled_", mutates_args=["x"])
def doubled_(x: torch.Tensor) -> None:
    x[0].mul_(2)


@torch.library.custom_op("test_recorder::squared", mutates_args=())
def squared(x: torch.Tensor) -> torch.Tensor:
    return x @ x


def test_a_librarys_op_runs_its_torch_code_under_its_own_name():
    executor = check(lambda x: doubled_(x) or scaled(x, 0.5), torch.randn(3, 4))
    origins = {origin["op"] for op in executor.profile().to_dict()["ops"] for origin in op["origins"]}
    assert origins == {"test_recorder::scaled", "test_recorder::doubled_"}


def foreach(x):
    parts = [x.clone(), x.flip(0)]
    torch._foreach_add_(parts, [x, x], alpha=2)
    torch._foreach_addcmul_(parts, parts[::-1], [x, x], value=0.5)
    return torch._foreach_norm(parts), torch._foreach_mul(parts, [2.0, 3.0]), torch._foreach_sigmoid(parts)


def test_foreach_ops():
    check(foreach, torch.randn(3, 4))


def as_complex(x):
    return torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))


def changed_in_place(z, w):
    z = z.clone()
    z[0] *= w[1]
    z.imag.mul_(2)
    z[1:, 0] = 1 - 2j
    return z


TURNS = torch.polar(torch.ones(4, 3), torch.arange(12.0).view(4, 3))
CONJUGATE = TURNS.conj()
COMPLEX = {
    "product": lambda z, w: z * w,
    "quotient": lambda z, w: z / w + 2 / w - z / 3,
    "numbers and floats": lambda z, w: (z * (1 + 2j) - w.real * z).add(w, alpha=2) + 1j,
    "conjugate": lambda z, w: z.conj() * w + z.conj().imag,
    "a table": lambda z, w: z * TURNS[1:3].flip(0).repeat(2, 1) + TURNS[w.real.argmax(0)].sum(0),
    "a conjugate table": lambda z, w: z * CONJUGATE.imag + CONJUGATE,
    "polar": lambda z, w: torch.polar(z.abs(), w.angle()) + (1j * w.real).exp(),
    "joined": lambda z, w: torch.cat([z.T, torch.complex(w.imag, z.real).T, w.real.T]).mean(1),
    "chosen": lambda z, w: torch.where(z.real > 0, z, w.real.to(torch.complex64)),
    "matmul": lambda z, w: z @ w.mH,
    "in place": changed_in_place,
}


@pytest.mark.parametrize("function", COMPLEX.values(), ids=COMPLEX)
def test_complex_arithmetic(function):
    check(lambda x, y: torch.view_as_real(function(as_complex(x), as_complex(y))), *torch.randn(2, 4, 6))


def test_a_complex_buffer_is_a_weight():
    class Rotary(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("turns", TURNS.clone())

        def forward(self, x):
            return torch.view_as_real(as_complex(x.float()) * self.turns[None]).flatten(2).type_as(x)

    model, x = Rotary(), torch.randn(2, 4, 6)
    executor = check(model, x)
    model.turns *= 1j
    executor.copyWeightsToDevice()
    torch.testing.assert_close(executor(x), model(x))


@pytest.mark.parametrize("function", [as_complex, lambda x: as_complex(x).log().real])
def test_other_complex_work_is_refused(function):
    with pytest.raises(tilesim.UnsupportedOpError, match="hold only dense floats"):
        figures(function, torch.ones(2, 2))


TYPES = [torch.float32, torch.float16, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]


@pytest.mark.parametrize("source", TYPES)
def test_bytes_are_read_as_any_other_type(source):
    x = torch.randint(256, (3, 16), dtype=torch.uint8).view(source)
    executor = tilesim.inferenceModel(lambda x: [x.view(dtype) for dtype in TYPES], chip())
    for dtype, y in zip(TYPES, executor(x), strict=True):
        torch.testing.assert_close(y, x.view(dtype), rtol=0, atol=0, equal_nan=True)


def test_a_write_to_the_bits():
    def model(x):
        y = x * 3
        y.view(torch.int32)[1:] &= ~0xFFFF
        return y, (y + 1).half().view(torch.int16)

    check(model, torch.randn(3, 5), tolerance=0)


def test_the_bits_of_an_approximated_type_are_refused():
    with pytest.raises(tilesim.UnsupportedOpError, match="compute in another"):
        figures(lambda x: x.double().view(torch.int64), torch.ones(4))


def test_a_distribution_is_checked_on_the_tiles():
    def model(x):
        return torch.distributions.Normal(0.0, x, validate_args=True).log_prob(x)

    executor = check(model, torch.rand(5) + 0.1)
    with pytest.raises(tilesim.Error, match=re.escape(line_of(model, "Normal"))):
        executor(-torch.ones(5))


def assigned(x):
    y = x.clone()
    y[:, torch.arange(4) % 2 == 0] = x[:, :2] * 2
    return y


KNOWN = {
    "item": lambda x: x * torch.arange(4.0).sum().item(),
    "a branch": lambda x: x if torch.ones(3).cumsum(0)[-1] > 2 else -x,
    "a size": lambda x: x[:, : torch.tensor([1, 2]).max()],
    "a list": lambda x: x.split((torch.ones(2, dtype=torch.long) * 2).tolist(), 1),
    "numpy": lambda x: x * torch.from_numpy(np.sqrt(torch.arange(4.0).numpy())),
    "a list of tensors": lambda x: x * torch.tensor([torch.ones(2).sum()] * 4),
    "a mask": lambda x: x[torch.ones(3, 4, dtype=torch.bool).triu(1)],
    "masked_select": lambda x: x.masked_select(torch.arange(4) > 1),
    "an assignment at a mask": assigned,
    "repeats": lambda x: x.repeat_interleave(torch.arange(3), 0),
    "unique": lambda x: x[:, (torch.arange(6) // 2).unique()],
    "a changed constant": lambda x: x * torch.zeros(3).add_(2)[1:].mul_(3).sum().item(),
}


@pytest.mark.parametrize("function", KNOWN.values(), ids=KNOWN)
def test_values_that_depend_on_neither_inputs_nor_weights_are_known(function):
    check(function, torch.randn(3, 4), tolerance=0)


class Reader(nn.Module):
    def __init__(self, read):
        super().__init__()
        self.read, self.weight = read, nn.Parameter(torch.ones(3))
        self.register_buffer("buffer", torch.ones(3))

    def forward(self, x):
        return x * self.read(self, x)


UNKNOWN = [
    lambda m, x: m.weight.sum().item(),
    lambda m, x: m.buffer.tolist()[0],
    lambda m, x: m.buffer.numpy()[0],
    lambda m, x: torch.tensor([m.weight[0]]),
    lambda m, x: x[m.buffer > 0],
    lambda m, x: torch.rand(1).item(),
    lambda m, x: torch.zeros(3).add_(x).sum().item(),
]


@pytest.mark.parametrize("read", UNKNOWN)
def test_no_other_value_is_frozen(read):
    with pytest.raises(tilesim.Error, match=re.escape(line_of(read, "lambda")) + ".*needs a tensor's values"):
        figures(Reader(read), torch.ones(3))


ROWS = [
    lambda x, i: x[i],
    lambda x, i: x[None, :, i, 1:],
    lambda x, i: x[..., i, :],
    lambda x, i: x[i, [0, 2], i - 1],
    lambda x, i: x.__setitem__((slice(1, None), i), 7) or x,
    lambda x, i: x.select(1, i).mul_(2) + x.sum(1),
]


@pytest.mark.parametrize("function", ROWS)
def test_an_index_without_axes_is_read_at_run_time(function):
    executor = tilesim.inferenceModel(function, chip())
    for index in map(torch.tensor, (2, 0, -1)):
        x = torch.randn(3, 4, 5)
        torch.testing.assert_close(executor(x.clone(), index), function(x.clone(), index))


def test_a_gradient_inside_forward():
    layer = nn.Linear(4, 3)
    check(torch.func.grad(lambda x: layer(x).tanh().sum()), torch.randn(2, 4))
    assert layer.weight.grad is None


def test_forward_mode_gradients():
    check(torch.func.jacfwd(lambda x: (x * x).sin() * 2 + torch.ones(3) * x), torch.randn(3))


def test_a_gradient_through_a_loop_is_refused():
    def model(x):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return torch.autograd.grad((x + tilesim.for_loop(2, lambda y: y * y, [x])[0]).sum(), x)

    with pytest.raises(tilesim.Error, match="gradient through a loop"):
        figures(model, torch.ones(3))


def test_autocast_reaches_inside_composite_ops_and_keeps_no_fakes():
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)

    def model(x):
        return torch.inner(layer(x).float(), x)

    with torch.autocast("cpu", torch.half):
        assert tilesim.inferenceModel(model, chip())(x).dtype == model(x).dtype == torch.half
        assert type(layer(x)) is torch.Tensor


def test_autocast_holds_inside_a_librarys_op():
    with torch.autocast("cpu", torch.half):
        check(squared, torch.randn(4, 4), tolerance=1e-2)


def test_a_branch_may_call_modules_and_compiled_functions():
    first, second = nn.Linear(3, 3), torch.compile(nn.Linear(3, 3), fullgraph=True, backend="eager")

    def model(x):
        return torch.cond(x.sum() > 0, lambda y: first(y), lambda y: second(y), (x,))

    executor, x = tilesim.inferenceModel(model, chip()), torch.ones(3)
    torch.testing.assert_close((executor(x), executor(-x)), (first(x), second(-x)))


def test_a_capture_leaves_the_model_and_the_process_as_they_are(caplog):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    before, stderr, seen = model.state_dict(keep_vars=True), sys.stderr, []
    copies = {name: (x.clone(), x._version) for name, x in before.items()}

    def look(*_):
        now = model.state_dict(keep_vars=True)
        seen.append(all(now[name] is x for name, x in before.items()) and sys.stderr is stderr)
        logging.getLogger("torch.nn").disabled or seen.append("heard")

    model.register_forward_hook(look)
    figures(model, torch.randn(4, 3))
    assert seen == [True, "heard"]
    assert all(x.equal(copies[name][0]) and x._version == copies[name][1] for name, x in before.items())


def test_a_shape_error_is_raised_and_not_also_printed(capfd):
    with pytest.raises(RuntimeError):
        figures(lambda x: x @ x, torch.ones(2, 3))
    assert capfd.readouterr() == ("", "")


def test_buffers_that_overlap_may_not_change():
    model = Reader(lambda m, x: m.buffer.add_(1) + m.part)
    model.register_buffer("part", model.buffer[:1])
    with pytest.raises(tilesim.Error, match="buffer and part share their memory"):
        figures(model, torch.ones(3))


def test_torchs_private_names_are_in_one_module():
    """Importing that module, as every test does, shows that each of them exists."""
    root = Path(__file__).parents[2]
    private = re.compile(r"\btorch(\.\w+)*\._(?!_)\w+|from torch[\w.]* import [^\n]*\b_\w+")
    sources = [path for layer in ("compiler", "runtime", "api") for path in (root / layer).rglob("*.py")]
    assert [path.name for path in sources if private.search(path.read_text())] == ["torch_private.py"]


def test_a_capture_does_not_keep_dynamo_from_a_function():
    graphs, x = [], torch.ones(3)
    inner = torch.compile(lambda x: x.sin() + 1, backend=lambda graph, _: graphs.append(graph) or graph)
    figures(lambda x: torch.cond(x.sum() > 0, inner, torch.cos, (x,)), x)
    assert not graphs
    assert inner(x).equal(x.sin() + 1)
    assert len(graphs) == 1
