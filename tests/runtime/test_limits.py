"""Absurd input is refused before the work on it starts, by an error that names the limit."""

import math
import re
from pathlib import Path

import pytest
import torch

import tilesim
from language_support import language_model
from support import chip, line_of, sharded, stack
from tilesim.compiler.frontend.recorder import recording
from tilesim.tiles import limits


def meta(*shape):
    return torch.empty(shape, device="meta")


def never_captured(x):
    raise AssertionError("the model was captured")


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        (lambda: chip(10**9), "65,536"),
        (lambda: chip(tile_bytes=2**40), "1,073,741,824"),
        (lambda: chip().setChips(10**6), "256"),
        (lambda: chip().setChips(16).replicationFactor(17), "256"),
        (lambda: chip(2**16).setChips(9), "524,288 tiles"),
        (lambda: chip(2**16).replicationFactor(64), "524,288 tiles"),
        (lambda: chip(2**16, tile_bytes=2**30), "16 TiB"),
        (lambda: chip(tile_bytes=2**30).deviceIterations(2**21), "1,048,576"),
    ],
)
def test_an_absurd_system(options, limit):
    with pytest.raises(tilesim.Error, match=limit):
        tilesim.estimate(never_captured, meta(256), options=options())


def test_blocks_count_towards_the_system():
    with pytest.raises(tilesim.Error, match=r"9 x 65,536 tiles.*524,288 tiles"):
        tilesim.estimate(stack(9, chips=9), torch.ones(1, 32), options=sharded(chip(2**16)))


def test_an_absurd_tensor_is_named():
    def outer(x):
        return (x[:, None] * x).sum()

    limit = ".*limit for one tensor is 17,179,869,184 elements"
    with pytest.raises(tilesim.Error, match=f"^x has the shape{limit}"):
        tilesim.inferenceModel(never_captured)(torch.ones(1).expand(2**20, 2**20))
    with pytest.raises(tilesim.Error, match=f"^weight has the shape{limit}"):
        tilesim.estimate(torch.nn.Linear(2**20, 2**20, device="meta"), meta(1, 2**20))
    with pytest.raises(tilesim.Error, match=re.escape(f"aten::mul at {line_of(outer, 'None')}") + limit):
        tilesim.estimate(outer, meta(2**20))


def test_the_largest_tensor_is_estimated():
    assert not tilesim.estimate(torch.relu, meta(limits.MOST_ELEMENTS)).fits


def refused_loop(step):
    """How many trips of a million ran."""
    trips = []

    def model(x):
        for trip in range(10**6):
            step(x)
            trips.append(trip)

    with pytest.raises(tilesim.Error, match=rf"{re.escape(__file__)}:\d+ takes.*20,000 ops.*for_loop"):
        tilesim.estimate(model, torch.ones(3))
    return len(trips)


@pytest.mark.parametrize("step", [lambda x: x + x.shape[0], lambda x: x.__setitem__(0, 1)])
def test_capture_stops_at_the_op_that_passes_the_limit(monkeypatch, step):
    monkeypatch.setattr(recording, "MOST_OPS", 50)
    assert refused_loop(step) == 50


@pytest.mark.long
def test_a_python_loop_of_a_million_ops():
    assert refused_loop(lambda x: x + 1) == limits.MOST_OPS


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: list(x.T),
        lambda x: x.unbind(dim=-1),
        lambda x: x.split(1, 1),
        lambda x: torch.split(x, 2, dim=1),
        lambda x: x.chunk(chunks=10**6, dim=1),
        lambda x: x.tensor_split(10**6),
    ],
)
def test_a_million_pieces(cut):
    with pytest.raises(tilesim.Error, match="limit of 20,000 ops"):
        tilesim.estimate(cut, meta(2, 10**6))


def test_a_few_long_pieces_pass():
    assert tilesim.estimate(
        lambda x: (*x, *x.split(1), *x.chunk(10**6), *x.split(10**5, 1)), torch.empty(2, 10**6)
    ).fits


def test_nested_loops():
    def inner(x):
        return tilesim.for_loop(2**20, torch.tanh, [x])

    with pytest.raises(tilesim.Error, match="at most 268,435,456 trips"):
        tilesim.estimate(lambda x: tilesim.for_loop(2**20, inner, [x]), torch.ones(3))


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (tilesim.optim.SGD, "lr", math.inf),
        (tilesim.optim.SGD, "weight_decay", 1e300),
        (tilesim.optim.SGD, "dampening", math.nan),
        (tilesim.optim.SGD, "loss_scaling", 1e-300),
        (tilesim.optim.Adam, "loss_scaling", 1e300),
        (tilesim.optim.Adam, "eps", 10**400),
        (tilesim.optim.RMSprop, "alpha", math.inf),
    ],
    ids=lambda value: f"{value!s:.12}",
)
def test_a_hyperparameter_that_float32_cannot_hold(kind, name, value):
    model = torch.nn.Linear(2, 2)
    with pytest.raises(tilesim.Error, match=r"at most 3\.4e\+38|at least 1\.2e-38"):
        tilesim.trainingModel(model, chip(), kind(model.parameters(), **{"lr": 0.1, name: value}))


def test_a_bound_on_a_norm_may_be_infinite():
    tilesim.optim.LAMB(torch.nn.Linear(2, 2).parameters(), max_weight_norm=math.inf)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"max_new_tokens": 10**400}, "max_new_tokens.*16,777,216"),
        ({"max_length": 9.5}, "max_length must be a whole number"),
        ({"num_beams": 0}, "num_beams.*from 1 to 65,536"),
        ({"num_return_sequences": 2**40}, "num_return_sequences.*65,536"),
        ({"num_beams": 2**16}, "times its beams.*65,536, not 131072"),
        ({"prefill_chunk_size": -1}, "prefill_chunk_size"),
        ({"input_ids": [[1, 2]]}, r"\[batch, tokens\], not list"),
        ({"input_ids": torch.ones(3).long()}, r"not the shape \[3\]"),
    ],
)
def test_an_absurd_generation(how, message):
    executor = tilesim.inferenceModel(language_model(num_hidden_layers=1), chip())
    with pytest.raises(tilesim.Error, match=message):
        executor.generate(**{"input_ids": torch.ones(2, 1).long(), "max_new_tokens": 1} | how)


@pytest.mark.parametrize(
    ("how", "limit"),
    [({"cycles": lambda rows, width: 10**400}, r"1e\+09"), ({"result_width": 10**400}, "17,179,869,184")],
)
def test_an_absurd_vertex(how, limit):
    op = tilesim.vertex(**{"cycles": max, "name": f"absurd {min(how)}"} | how)(abs)
    with pytest.raises(tilesim.Error, match=limit):
        tilesim.estimate(lambda x: op(x), meta(2, 4), options=chip())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tilesim.SerialPhasedExecution("a", "b").phase(2), "no phase 2.*from 0 to 1"),
        (lambda: tilesim.Phase("a").stage("a"), "no stage 'a'"),
        (lambda: tilesim.identity_loss(1.0, "sum"), "takes a tensor, not float"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(tilesim.Error, match=message):
        call()


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    table = page.partition("## Limits")[2].partition("\n## ")[0]
    for name, value in vars(limits).items():
        if name.startswith("MOST_"):
            forms = (
                f"{value:,}",
                f"2^{value.bit_length() - 1}",
                f"{value / 2**30:g} GiB",
                f"{value >> 40} TiB",
            )
            assert any(f"| {form} |" in table for form in forms), name
