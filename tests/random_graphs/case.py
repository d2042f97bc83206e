"""Case: a model as lines of Python, with its tensors and its system. It can be held against CPU torch."""

import tempfile
import warnings
from dataclasses import dataclass
from itertools import cycle

import torch

import tilesim
from random_graphs.model import BUFFERS, INPUTS, Model
from random_graphs.products import ExactProducts
from random_graphs.system import System


@dataclass(frozen=True)
class Case:
    system: System
    buffers: list
    calls: list  # the inputs of each
    weight_kinds: tuple = ()
    lines: tuple = ()
    results: tuple = ()  # which must be exact
    endings: tuple = ()  # which may round

    def model(self):
        return Model(self)

    def micro_batches(self, inputs):
        return zip(*(x.chunk(self.system.micro_batches) for x in inputs), strict=True)

    def replicas(self):
        """They share their parameters."""
        first, *others = (self.model() for _ in range(self.system.replicas))
        for other in others:
            for name, x in first.named_parameters():
                path, _, own = name.rpartition(".")
                other.get_submodule(path).register_parameter(own, x)
        return [first, *others]

    def on_cpu(self, replicas, calls):
        """Each micro-batch's variables and outputs."""
        for inputs in calls:
            for model, batch in zip(cycle(replicas), self.micro_batches(inputs)):
                with torch.no_grad():
                    names, outputs = self._forward(model, batch)
                yield names, outputs

    def _forward(self, model, batch):
        with ExactProducts(self.system.float8):
            names = model.variables(*batch)
        return names, [y.clone() for y in model.outputs(names)]

    def _on_tiles(self, model, calls):
        executor = tilesim.inferenceModel(model, self.system.options())
        return executor, self._called(executor, *calls)

    def _called(self, executor, first, second):
        """A file that is saved between the calls must go on in the same way."""
        results = [executor(*first)]
        if not self.system.is_saved:
            return [*results, executor(*second)]
        with tempfile.TemporaryDirectory() as folder:
            executor.save(folder)
            loaded = tilesim.load(folder)(*(x.clone() for x in second))
        results.append(executor(*second))
        both = loaded, results[1]
        if self.system.replicas > 1:  # a file holds only the first replica's buffers
            both = ([y.chunk(self.system.micro_batches)[0] for y in own] for own in both)
        _assert_equal(*both, "the loaded executor's results")
        return results

    def check(self):
        """Results, inputs, buffers and weights must all agree. Gives the profile."""
        ours, theirs, count = self.model(), self.replicas(), self.system.micro_batches
        given, kept = (self.fresh_calls() for _ in range(2))
        with warnings.catch_warnings(action="ignore"):
            parts = [outputs for _, outputs in self.on_cpu(theirs, kept)]
            executor, calls = self._on_tiles(ours, given)
        for number, actual in enumerate(calls):
            own, exact = parts[number * count : (number + 1) * count], len(self.results)
            expected = [torch.cat(torch.atleast_1d(y)) if count > 1 else y[0] for y in zip(*own, strict=True)]
            _assert_equal(actual[:exact], expected[:exact], f"the results of call {number}")
            _assert_equal(given[number], kept[number], f"the inputs of call {number}")
            torch.testing.assert_close(actual[exact:], expected[exact:], rtol=1e-4, atol=1e-4)
        executor.copyWeightsToHost()
        _assert_equal(*([getattr(own, name) for name in BUFFERS] for own in (ours, theirs[0])), "the buffers")
        self._check_weights(dict(ours.named_parameters()), dict(theirs[0].named_parameters()))
        return executor.profile()

    def _check_weights(self, actual, expected):
        _assert_equal(actual.values(), expected.values(), "the weights")

    def fresh_calls(self):
        return [[x.clone() for x in inputs] for inputs in self.calls]

    def __str__(self):
        tensors = zip((*INPUTS, *BUFFERS), (*self.calls[0], *self.buffers), strict=True)
        return "\n".join(
            [
                f"# {self.system}",
                "# " + "; ".join(f"{n}: {x.dtype}{list(x.shape)} by {x.stride()}" for n, x in tensors),
                *self.lines,
                f"return {', '.join(self.results + self.endings)}",
            ]
        )


def _assert_equal(actual, expected, what):
    """As doubles, since torch compares float8 by its bits, in which the two zeros differ."""
    assert [x.dtype for x in actual] == [x.dtype for x in expected], f"The types of {what} differ."
    doubles = ({what: [x.detach().double() for x in own]} for own in (actual, expected))
    torch.testing.assert_close(*doubles, rtol=0, atol=0)
