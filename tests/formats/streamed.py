"""The model of streamed.tilesim, of whose weights only some stay on its one tile."""

import torch
from torch import nn

import tilesim


def ramp():
    return torch.linspace(-1, 2, 32).view(1, 32)


def wrapped():
    model = nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(4)))
    for number, layer in enumerate(model, 1):
        layer.weight.data.copy_(torch.eye(32).roll(number, 0) * number)
    target = tilesim.Target.load().replace(tiles=1, tile_bytes=20 * 1024)
    return tilesim.inferenceModel(model, tilesim.Options().setTarget(target).enableWeightStreaming())
