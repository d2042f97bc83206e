"""A tensor that the caller did not pass holds no batch."""

from functools import partial

import pytest
import torch

import poptorch
import tilesim
from support import chip

WEIGHTS, HALF, X = torch.tensor([1.0, 2, 3, 4]), torch.tensor(0.5), torch.ones(4)


def scaled(x, w=WEIGHTS, *, more=(HALF,)):
    return x * w.sum() * more[0]


def in_two():
    return chip(3).deviceIterations(2)


def test_each_micro_batch_gets_the_whole_of_a_default():
    executor = tilesim.inferenceModel(scaled, in_two())
    assert executor(X).tolist() == [5] * 4
    assert executor(X, WEIGHTS).tolist() == [1.5, 1.5, 3.5, 3.5]
    assert tilesim.inferenceModel(partial(scaled, w=X[:3]), in_two())(X).tolist() == [1.5] * 4
    assert tilesim.verify(scaled, X, options=in_two().replicationFactor(2))
    assert (
        tilesim.estimate(lambda w=WEIGHTS, *, x: x * w.sum(), x=X[:2], options=in_two()).to_dict()["samples"]
        == 2
    )


def test_a_fixed_program_takes_the_default_or_one_for_each_micro_batch(tmp_path):
    first = poptorch.inferenceModel(scaled, in_two())
    first.compileAndExport(tmp_path, X)
    again = poptorch.inferenceModel(scaled, in_two())
    again.loadExecutable(tmp_path)
    for executor in (first, again, tilesim.load(tmp_path)):
        assert executor(X).tolist() == [5] * 4
        assert executor(X, torch.cat([WEIGHTS, X])).tolist() == [5, 5, 2, 2]
        with pytest.raises(tilesim.Error, match=r"Shape mismatch for w: expected torch.Size\(\[8\]\)"):
            executor(X, WEIGHTS)


def test_a_sweep_leaves_defaults_alone():
    rows = tilesim.sweep(scaled, X, vary={"batch": [2, 6]}, options=in_two(), workers=0, progress=False).rows
    assert [row["fits"] for row in rows] == [True, True]


def test_a_default_that_changes_is_refused():
    with pytest.raises(tilesim.Error, match="changes its default w in place"):
        tilesim.inferenceModel(lambda x, w=WEIGHTS: x * w.add_(1).sum(), in_two())(X)
    assert WEIGHTS.tolist() == [1, 2, 3, 4]
