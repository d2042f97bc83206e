"""Runs the samples of one OpInfo entry on the CPU and on the tiles, and gives a verdict."""

import copy
import random
import traceback
from dataclasses import dataclass

import torch
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

import tilesim
from tilesim.tiles.errors import InvalidProgramError

# From the best to the worst. An entry gets the worst verdict of its samples.
VERDICTS = ("passed", "shape only", "refused", "wrong", "crashed")
TILES = 7
_HALVES = (torch.float16, torch.bfloat16)
# Both relative and absolute: for the narrow types, four times their epsilon. Integers are exact.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3.2e-2}

_TARGET = tilesim.Target.load("mk2").replace(tiles=TILES)
_PLACE_OF_DIM = {"sort": 0, "argsort": 0, "median": 0, "nanmedian": 0, "topk": 1, "kthvalue": 1}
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
    torch.manual_seed(seed)
    return worst(op, list(op.sample_inputs("cpu", dtype)), _judge_sample, dtype, count, seed)


def worst(op, samples, judge_sample, dtype, count, seed):
    """Tries the first `count` samples, and as many again drawn from the rest."""
    rest = range(count, len(samples))
    drawn = random.Random(f"{seed} {op.full_name}").sample(rest, min(count, len(rest)))
    outcomes = [
        Outcome(outcome.verdict, f"sample {number}: {outcome.detail}")
        for number in [*range(min(count, len(samples))), *drawn]
        if (outcome := judge_sample(op, samples[number], dtype))
    ]
    untried = Outcome("refused", "torch itself runs none of the samples on the CPU")
    return max(outcomes, key=lambda outcome: VERDICTS.index(outcome.verdict), default=untried)


def as_function(op, sample):
    """A function of all of a sample's tensors, and those."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs), _is_size)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def model(*tensors):
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = tree_unflatten([given.get(*pair) for pair in enumerate(leaves)], structure)
        return op(first, *args, **kwargs)

    return model, [leaves[place] for place in places]


def options():
    return tilesim.Options().setTarget(_TARGET)


def failure(error):
    if isinstance(error, tilesim.Error) and not isinstance(error, InvalidProgramError):
        return Outcome("refused", str(error))
    return Outcome("crashed", "".join(traceback.format_exception(error, limit=-3)))


def by_shapes(actual, expected):
    ours, theirs = _forms(actual), _forms(expected)
    return Outcome("shape only") if ours == theirs else Outcome("wrong", f"{ours} for {theirs}")


def by_values(op, sample, dtype, actual, expected, in_float):
    """`in_float` gives torch's result for the same values in float32."""
    fault = _difference(op, sample, actual, expected, _tolerance(op, dtype))
    if fault and dtype in _HALVES and _forms(actual) == _forms(expected):
        # Some of torch's kernels round to half at every step. To be nearer the truth is no fault.
        exact = tree_map(lambda x: _cast(x, torch.float32, dtype), in_float())
        fault = _difference(op, sample, actual, exact, _tolerance(op, dtype)) and fault
    return Outcome("wrong", f"{sample.summary()}\n{fault}") if fault else Outcome("passed")


def widened(tensors):
    return [own.float() if own.dtype in _HALVES else own for own in map(copy_of, tensors)]


def _judge_sample(op, sample, dtype):
    # Every tensor is an input, so that none can be folded into a constant.
    model, tensors = as_function(op, sample)
    ours, theirs = ([*map(copy_of, tensors)] for _ in range(2))
    noise = torch.get_rng_state()
    try:
        expected = model(*theirs)
    except Exception:
        return None
    has_values = op.name not in _UNINITIALISED and torch.equal(noise, torch.get_rng_state())

    try:
        actual = tilesim.inferenceModel(model, options())(*ours)
    except Exception as error:
        return failure(error)
    if not has_values:
        return by_shapes(actual, expected)
    wide = widened(tensors)
    return by_values(op, sample, dtype, (actual, ours), (expected, theirs), lambda: (model(*wide), wide))


def _difference(op, sample, actual, expected, tolerance):
    """What is wrong, if anything."""
    try:
        for got, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
            if not isinstance(wanted, torch.Tensor):
                assert got == wanted, f"{got} is not {wanted}"
            elif wanted.is_floating_point():
                torch.testing.assert_close(got, wanted, equal_nan=True, **tolerance)
            elif not _differ_only_in_ties(op, sample, got, wanted):
                torch.testing.assert_close(got, wanted)
    except (AssertionError, TypeError, ValueError) as error:
        return str(error)
    return None


def _differ_only_in_ties(op, sample, got, wanted):
    """Torch does not say which of several equal elements these ops name."""
    if op.name not in _PLACE_OF_DIM or sample.kwargs.get("stable") or _forms(got) != _forms(wanted):
        return False
    x, place = sample.input, _PLACE_OF_DIM[op.name]
    dim = sample.args[place] if place < len(sample.args) else sample.kwargs.get("dim", -1)
    if wanted.dtype != torch.int64 or torch.equal(got, wanted) or not x.dim():
        return False
    got, wanted = (places if places.dim() == x.dim() else places.unsqueeze(dim) for places in (got, wanted))
    are_valid = got.min() >= 0 and got.max() < x.shape[dim] and got.sort(dim).values.diff(dim=dim).all()
    return are_valid and torch.equal(x.gather(dim, got), x.gather(dim, wanted))


def _cast(value, old, new):
    return value.to(new) if isinstance(value, torch.Tensor) and value.dtype == old else value


def _is_size(value):
    return isinstance(value, torch.Size | slice)


def copy_of(tensor):
    """With the same strides, and the same place in its storage."""
    return copy.deepcopy(tensor.detach()) if tensor.layout == torch.strided else tensor.clone()


def _forms(result):
    return [(tensor.shape, tensor.dtype) for tensor in tree_leaves(result) if torch.is_tensor(tensor)]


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
