"""Takes the gradients of one OpInfo entry's samples on the CPU and on the tiles, and gives a verdict."""

import torch
from torch.utils._pytree import tree_leaves

import judge as values
import tilesim

_WITH_TIES = ("sort", "msort", "topk", "kthvalue", "median", "nanmedian")  # whose order torch leaves open


def entries(dtype):
    return {
        name: op
        for name, op in values.entries(dtype).items()
        if op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    }


def judge(op, dtype, count, seed):
    torch.manual_seed(seed)
    with torch.enable_grad():
        samples = list(op.sample_inputs("cpu", dtype, requires_grad=True))
        return values.worst(op, samples, _judge_sample, dtype, count, seed)


class _Weighted(torch.nn.Module):
    """The loss gives each element of each result a weight of its own, so that every gradient counts."""

    def __init__(self, function, tensors, are_trained):
        super().__init__()
        self.function, self.are_trained = function, are_trained
        pairs = list(zip(map(values.copy_of, tensors), are_trained, strict=True))
        self.trained = torch.nn.ParameterList(x for x, is_trained in pairs if is_trained)
        self.offset = torch.nn.Parameter(torch.zeros(()))  # so that a sample of empty tensors trains too
        self.inputs = [x for x, is_trained in pairs if not is_trained]

    def results(self, inputs):
        trained, inputs = iter(self.trained), iter(inputs)
        results = self.function(*(next(trained if is_trained else inputs) for is_trained in self.are_trained))
        results = [y.to_dense() for y in tree_leaves(results) if torch.is_tensor(y) and y.requires_grad]
        return [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in results]

    def forward(self, inputs, weights):
        terms = [(y * weight).float().sum() for y, weight in zip(self.results(inputs), weights, strict=True)]
        return tilesim.identity_loss(sum(terms, self.offset), "sum")

    def on_cpu(self, weights):
        """By the parameter's number."""
        loss = self([*map(values.copy_of, self.inputs)], weights)
        found = torch.autograd.grad(loss, [*self.trained], allow_unused=True)
        return {n: x.to_dense() for n, x in enumerate(found) if x is not None and x.numel()}

    def on_tiles(self, weights, wanted):
        options = values.options()
        for n in wanted:
            options.anchorTensor(str(n), f"Gradient___trained.{n}")
        executor = tilesim.trainingModel(self, options)
        executor(self.inputs, weights)
        return {n: executor.getAnchoredTensor(str(n)) for n in wanted}


def _judge_sample(op, sample, dtype):
    function, tensors = values.as_function(op, sample)
    are_trained = [x.requires_grad for x in tensors]
    try:
        model, noise = _Weighted(function, tensors, are_trained), torch.get_rng_state()
        results = model.results(map(values.copy_of, model.inputs))
        has_values = torch.equal(noise, torch.get_rng_state())
        weights = [torch.randn(y.shape).to(y.dtype) for y in results]
        expected = model.on_cpu(weights)
    except Exception:
        return None
    if not results:
        return None

    def in_float():
        return _Weighted(function, values.widened(tensors), are_trained).on_cpu(values.widened(weights))

    try:
        actual = model.on_tiles(weights, list(expected))
    except Exception as error:
        return values.failure(error)
    if not has_values:
        return values.by_shapes(actual, expected)
    outcome = values.by_values(op, sample, dtype, actual, expected, in_float)
    if outcome.verdict == "wrong" and op.name in _WITH_TIES and not sample.kwargs.get("stable"):
        actual, expected = (_among_ties(sample.input, found[0]) for found in (actual, expected))
        return values.by_values(op, sample, dtype, actual, expected, lambda: expected)
    return outcome


def _among_ties(x, gradient):
    """In an order that does not depend on which of several equal elements got which gradient."""
    gradient, order = gradient.flatten().sort()
    return gradient[x.flatten()[order].argsort(stable=True)]
