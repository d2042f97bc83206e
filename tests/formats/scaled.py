"""The run in scaled.tilesim and scaled.json, saved after one call on `ramp`: halves, scaled and clipped."""

import torch

import tilesim
from formats.training import Net


def ramp():
    return torch.linspace(-1, 2, 12).view(4, 3).half()


def trainer():
    model, options = Net().half(), tilesim.Options().setTarget(tilesim.Target.load().replace(tiles=1))
    options.replicationFactor(2).Training.setAutomaticLossScaling(True).gradientAccumulation(2)
    options.TensorLocations.setOptimizerLocation(tilesim.TensorLocationSettings().useOnChipStorage(False))
    how = {"momentum": 0.5, "nesterov": True, "accum_type": torch.half, "max_grad_norm": 0.25}
    optimizer = tilesim.optim.SGD(model.parameters(), 0.1, use_combined_accum=False, **how)
    return tilesim.trainingModel(model, options, optimizer)
