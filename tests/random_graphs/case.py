"""Case: a model as lines of Python, with its tensors and its chip. It can be held against CPU torch."""

import warnings
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import tilesim
from support import chip

INPUTS, BUFFERS = ("a", "b", "c"), ("s", "t")


class Model(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        self.w = torch.nn.Parameter(case.weight.clone(), requires_grad=False)
        for name, value in zip(BUFFERS, case.buffers, strict=True):
            self.register_buffer(name, value.clone())
        self.code = compile("\n".join(case.lines), "<random graph>", "exec")
        self.result = compile(f"[{', '.join(case.results + case.endings)}]", "<random graph>", "eval")

    def variables(self, *inputs):
        names = {"torch": torch, "F": F, "self": self, **dict(zip(INPUTS, inputs, strict=True))}
        exec(self.code, names)
        return names

    def forward(self, a, b, c):
        return eval(self.result, self.variables(a, b, c))


@dataclass(frozen=True)
class Case:
    weight: torch.Tensor
    buffers: list
    calls: list  # the inputs of each
    chip: dict  # arguments of `support.chip`
    chips: int
    iterations: int
    lines: tuple = ()
    results: tuple = ()  # which must be exact
    endings: tuple = ()  # which may round

    def model(self):
        return Model(self)

    def variables(self, model, inputs):
        return model.variables(*inputs)

    def micro_batches(self, inputs):
        return zip(*(x.chunk(self.iterations) for x in inputs), strict=True)

    def check(self):
        """Results, inputs and buffers must all agree, call after call."""
        options = chip(**self.chip).deviceIterations(self.iterations)
        ours, theirs = self.model(), self.model()
        executor = tilesim.inferenceModel(ours, options.setChips(self.chips) if self.chips > 1 else options)
        for inputs in self.calls:
            given, kept = ([x.clone() for x in inputs] for _ in range(2))
            with warnings.catch_warnings(action="ignore"):
                actual = executor(*given)
                parts = [[y.clone() for y in theirs(*batch)] for batch in self.micro_batches(kept)]
            joined = [torch.cat(torch.atleast_1d(own)) for own in zip(*parts, strict=True)]
            expected, exact = joined if self.iterations > 1 else parts[0], len(self.results)
            torch.testing.assert_close(
                {"results": actual[:exact], "inputs": given},
                {"results": expected[:exact], "inputs": kept},
                rtol=0,
                atol=0,
            )
            torch.testing.assert_close(actual[exact:], expected[exact:], rtol=1e-4, atol=1e-4)
        executor.copyWeightsToHost()
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)

    def __str__(self):
        tensors = zip((*INPUTS, *BUFFERS), (*self.calls[0], *self.buffers), strict=True)
        return "\n".join(
            [
                f"# {self.chip}, {self.chips} chips, {self.iterations} iterations",
                "# " + "; ".join(f"{n}: {x.dtype}{list(x.shape)} by {x.stride()}" for n, x in tensors),
                *self.lines,
                f"return {', '.join(self.results + self.endings)}",
            ]
        )
