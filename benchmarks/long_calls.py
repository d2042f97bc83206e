"""Times estimates of 2^20 iterations, or accumulation steps, against those of 2^8."""

import time

import torch
from torch import nn

import tilesim

LIMIT = 2


class Regression(nn.Sequential):
    def forward(self, x, target=None):
        y = super().forward(x)
        return y if target is None else nn.functional.mse_loss(y, target)


def seconds(count, trains):
    """A pipeline of two chips, in two replicas."""
    with torch.device("meta"):
        model = Regression(*(layer for _ in range(8) for layer in (nn.Linear(256, 256), nn.Tanh())))
        x = torch.zeros(2 * count, 256)
    tilesim.BeginBlock(model[8], ipu_id=1)
    options, start = tilesim.Options().replicationFactor(2), time.perf_counter()
    if trains:
        options.Training.gradientAccumulation(count)
        tilesim.trainingModel(model, options).estimate(x, x)
    else:
        tilesim.estimate(model, x, options=options.deviceIterations(count))
    return time.perf_counter() - start


if __name__ == "__main__":
    for name, trains in (("Device iterations", False), ("Accumulation steps", True)):
        short, long = (min(seconds(count, trains) for _ in range(3)) for count in (2**8, 2**20))
        print(f"{name}: {long / short:.2f} times as long ({short:.2f} s and {long:.2f} s)")
        if long > LIMIT * short:
            raise SystemExit(f"That is over the limit of {LIMIT}.")
