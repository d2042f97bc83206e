"""The run in groups.tilesim, saved after one call on `ramp`. It has every step that leaves a chip."""

import torch
from torch import nn

import tilesim


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList(torch.linspace(-1, 1, 16).view(4, 4) / n for n in (1, 2, 3))

    def forward(self, x):
        for number, weight in enumerate(self.weights):
            tilesim.Block.start(ipu_id=number // 2)
            x = (x @ weight).tanh()
        return tilesim.identity_loss(x.square(), "mean")


def ramp():
    return torch.linspace(-1, 2, 24).view(6, 4)


def trainer():
    model, options = Net(), tilesim.Options().setTarget(tilesim.Target.load().replace(tiles=2))
    options.setTensorParallel(2).replicationFactor(2).Training.gradientAccumulation(3)
    location = tilesim.TensorLocationSettings().useOnChipStorage(False).useReplicatedTensorSharding()
    options.TensorLocations.setOptimizerLocation(location.minElementsForReplicatedTensorSharding(2))
    return tilesim.trainingModel(model, options, torch.optim.Adam(model.parameters(), 0.1, eps=1e-3))
