"""A small model that trains, for the tests of reports, advice, sweeps and verification."""

import torch
from torch import nn

import tilesim
from support import chip


class Deep(nn.Module):
    def __init__(self, depth=6, width=32):
        super().__init__()
        self.layers = nn.Sequential(
            *(own for _ in range(depth) for own in (nn.Linear(width, width), nn.Tanh()))
        )

    def forward(self, x, target):
        return nn.functional.mse_loss(self.layers(x), target)


def batch(samples, width=32):
    return torch.randn(samples, width), torch.randn(samples, width)


def accumulating(count, options=None):
    options = options or chip()
    options.Training.gradientAccumulation(count)
    return options


def trainer(model=None, options=None, kind=tilesim.optim.AdamW, **arguments):
    model = model or Deep()
    return tilesim.trainingModel(model, options or chip(), kind(model.parameters(), lr=0.01, **arguments))
