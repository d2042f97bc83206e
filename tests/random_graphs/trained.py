"""TrainedCase: a case whose gradients are held against CPU torch, through `trainingModel`."""

import warnings

import torch

import tilesim
from random_graphs.case import Case, Model
from support import chip


class TrainedModel(Model):
    """Each float input has a parameter added, which gets its gradient."""

    def __init__(self, case):
        super().__init__(case)
        self.w.requires_grad_()
        self.offsets = torch.nn.ParameterList(
            torch.zeros_like(x, dtype=x.dtype if x.is_floating_point() else torch.float)
            for x in case.calls[0]
        )

    def variables(self, *inputs):
        pairs = zip(inputs, self.offsets, strict=True)
        return super().variables(*(x + offset if x.is_floating_point() else x for x, offset in pairs))

    def loss(self, results):
        """Every element has a weight of its own. The first term makes sure that there is a gradient."""
        terms = [(y.float() * (torch.arange(y.numel()) % 7 - 2).view(y.shape)).sum() for y in results]
        return tilesim.identity_loss(sum(terms, self.w[0, 0]), "sum")

    def forward(self, a, b, c):
        return self.loss(super().forward(a, b, c))


class TrainedCase(Case):
    @torch.enable_grad()
    def variables(self, model, inputs):
        """Autograd refuses some changes in place only when it runs."""
        names = model.variables(*inputs)
        model.loss(x for x in (*names.values(), *model.buffers()) if torch.is_tensor(x)).backward()
        return names

    def model(self):
        return TrainedModel(self)

    def check(self):
        ours, theirs, (inputs,) = self.model(), self.model(), self.calls
        with warnings.catch_warnings(action="ignore"), torch.enable_grad():
            theirs(*(x.clone() for x in inputs)).backward()
            expected = {name: x.grad for name, x in theirs.named_parameters() if x.grad is not None}
            options = chip(**self.chip)
            for name in expected:
                options.anchorTensor(name, f"Gradient___{name}")
            executor = tilesim.trainingModel(ours, options)
            executor(*(x.clone() for x in inputs))
        # Unlike results, gradients may be too large for halves to hold exactly.
        has_halves = "float16" in str(self)
        for name, x in expected.items():
            tolerance = (4e-3 if has_halves else 1e-4) * max(1, x.abs().max().item())
            torch.testing.assert_close(
                {name: executor.getAnchoredTensor(name)}, {name: x}, rtol=0, atol=tolerance, equal_nan=True
            )
        executor.copyWeightsToHost()
        torch.testing.assert_close(dict(ours.named_buffers()), dict(theirs.named_buffers()), rtol=0, atol=0)
