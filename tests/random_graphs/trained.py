"""TrainedCase: a case that takes two steps of an optimizer, through `trainingModel` and on the CPU.

The first step's loss is multiplied by 0, and its weight decay negates the weights. So the second one reads
weights that have been updated, and are still exact.
"""

from dataclasses import dataclass
from itertools import cycle

import torch

import tilesim
from random_graphs.case import Case
from random_graphs.model import BUFFERS, TrainedModel


@dataclass(frozen=True)
class TrainedCase(Case):
    momentum: float = 0

    def model(self):
        return TrainedModel(self)

    def _optimizer(self, model):
        return torch.optim.SGD(model.parameters(), lr=1, weight_decay=2, momentum=self.momentum)

    def on_cpu(self, replicas, calls):
        optimizer = self._optimizer(replicas[0])
        for gain, inputs in enumerate(calls):
            optimizer.zero_grad()
            for model, batch in zip(cycle(replicas), self.micro_batches(inputs)):
                with torch.enable_grad():
                    names, outputs = self._forward(model, batch)
                    # Autograd refuses some changes in place only when it runs.
                    every = [x for x in (*names.values(), *model.buffers()) if torch.is_tensor(x)]
                    model.loss(outputs or every, gain).backward()
                    for name in BUFFERS:
                        setattr(model, name, _without_history(getattr(model, name)))
                yield names, outputs
            optimizer.step()

    def _on_tiles(self, model, calls):
        options, ones = self.system.options(), torch.ones(self.system.micro_batches)
        options.Training.accumulationAndReplicationReductionType(tilesim.ReductionType.Sum)
        executor = tilesim.trainingModel(model, options, self._optimizer(model))
        return executor, self._called(
            executor, *((*inputs, gain * ones) for gain, inputs in enumerate(calls))
        )

    def _check_weights(self, actual, expected):
        """Unlike results, gradients may be too large for 16 bits to hold exactly."""
        share = 3.2e-2 if "bfloat16" in str(self) else 4e-3 if "float16" in str(self) else 1e-4
        for name, x in expected.items():
            tolerance = share * max(1, x.double().abs().max().item())
            torch.testing.assert_close(
                {name: actual[name]}, {name: x}, rtol=0, atol=tolerance, equal_nan=True
            )

    def __str__(self):
        return f"# Trained with a momentum of {self.momentum}\n{super().__str__()}"


def _without_history(x):
    """It still needs a gradient if it did, so torch refuses in the next call what it would have."""
    return x.detach().requires_grad_().clone() if x.requires_grad else x
