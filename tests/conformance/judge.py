"""Runs the samples of one OpInfo entry on the CPU and on the tiles, and gives a verdict."""

import copy
import random
import traceback
from dataclasses import dataclass

import torch
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import tilesim
from tilesim.tiles.errors import InvalidProgramError

# From the best to the worst. An entry gets the worst verdict of its samples.
VERDICTS = ("passed", "shape only", "refused", "wrong", "crashed")
TILES = 7
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3}  # both relative and absolute; integers are exact

_TARGET = tilesim.Target.load("mk2").replace(tiles=TILES)
_UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}

# OpInfo reseeds torch inside each random op, which is no part of the op.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""


def entries(dtype):
    return {op.full_name: op for op in common_methods_invocations.op_db if op.supports_dtype(dtype, "cpu")}


def judge(op, dtype, count, seed):
    """Tries the first `count` samples, and as many again drawn from the rest."""
    torch.manual_seed(seed)
    samples = list(op.sample_inputs("cpu", dtype))
    rest = range(count, len(samples))
    drawn = random.Random(f"{seed} {op.full_name}").sample(rest, min(count, len(rest)))
    outcomes = [
        Outcome(outcome.verdict, f"sample {number}: {outcome.detail}")
        for number in [*range(min(count, len(samples))), *drawn]
        if (outcome := _judge_sample(op, samples[number], dtype))
    ]
    untried = Outcome("refused", "torch itself runs none of the samples on the CPU")
    return max(outcomes, key=lambda outcome: VERDICTS.index(outcome.verdict), default=untried)


def _judge_sample(op, sample, dtype):
    # Every tensor is an input, so that none can be folded into a constant.
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs), _is_size)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def model(*tensors):
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = tree_unflatten([given.get(*pair) for pair in enumerate(leaves)], structure)
        return op(first, *args, **kwargs)

    ours, theirs = ([_copy(leaves[place]) for place in places] for _ in range(2))
    noise = torch.get_rng_state()
    try:
        expected = model(*theirs)
    except Exception:
        return None
    has_values = op.name not in _UNINITIALISED and torch.equal(noise, torch.get_rng_state())

    options = tilesim.Options().setTarget(_TARGET)
    try:
        actual = tilesim.inferenceModel(model, options)(*ours)
    except Exception as error:
        if isinstance(error, tilesim.Error) and not isinstance(error, InvalidProgramError):
            return Outcome("refused", str(error))
        return Outcome("crashed", "".join(traceback.format_exception(error, limit=-3)))
    try:
        if has_values:
            for got, wanted in zip(tree_leaves((actual, ours)), tree_leaves((expected, theirs)), strict=True):
                _compare(got, wanted, _tolerance(op, dtype))
        else:
            assert _forms(actual) == _forms(expected), f"{_forms(actual)} is not {_forms(expected)}"
    except (AssertionError, TypeError, ValueError) as error:
        return Outcome("wrong", f"{sample.summary()}\n{error}")
    return Outcome("passed" if has_values else "shape only")


def _compare(actual, expected, tolerance):
    if not isinstance(expected, torch.Tensor):
        assert actual == expected, f"{actual} is not {expected}"
    else:
        tolerance = tolerance if expected.is_floating_point() else {}
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)


def _is_size(value):
    return isinstance(value, torch.Size | slice)


def _copy(tensor):
    """With the same strides, and the same place in its storage."""
    return copy.deepcopy(tensor.detach()) if tensor.layout == torch.strided else tensor.clone()


def _forms(result):
    return [(tensor.shape, tensor.dtype) for tensor in tree_leaves(result)]


def _tolerance(op, dtype):
    """Ours, or what the entry allows in every test of this type."""
    relative = absolute = TOLERANCES.get(dtype, TOLERANCES[torch.float32])
    for decorator in op.get_decorators(None, None, "cpu", dtype, {}):
        if isinstance(decorator, precisionOverride):
            absolute = max(absolute, decorator.d.get(dtype, 0))
        elif isinstance(decorator, toleranceOverride) and dtype in decorator.d:
            relative = max(relative, decorator.d[dtype].rtol)
            absolute = max(absolute, decorator.d[dtype].atol)
    return {"rtol": relative, "atol": absolute}
