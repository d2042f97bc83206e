"""The run in training.tilesim, which was saved after one call on `ramp`."""

import torch
from torch import nn

import tilesim


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(-1, 1, 6).view(3, 2))

    def forward(self, x):
        return tilesim.identity_loss((x @ self.weight).tanh().square(), "mean")


def ramp():
    return torch.linspace(-1, 2, 12).view(4, 3)


def trainer():
    model, options = Net(), tilesim.Options().setTarget(tilesim.Target.load().replace(tiles=2))
    options.Training.gradientAccumulation(2)
    return tilesim.trainingModel(model, options, torch.optim.Adam(model.parameters(), 0.1))
