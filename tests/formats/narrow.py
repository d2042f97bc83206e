"""The model of float8.tilesim and int4.tilesim. Both have a user's vertex, a forced plan and bfloat16."""

import torch
from torch import nn

import tilesim


@tilesim.vertex(cycles=lambda rows, width: 10 + rows * width, name="formats.mirror")
def mirror(x):
    return x[:, ::-1]


class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.table, self.first = nn.Embedding(8, 16), nn.Linear(16, width, bias=False)
        self.last = nn.Linear(width, 2, bias=False)
        for x in self.bfloat16().parameters():
            x.data.copy_((torch.arange(x.numel()) * 5 % 7 - 3).view(x.shape) / 4)

    def forward(self, words):
        return self.last(mirror(self.first(self.table(words)).relu()))


def ramp():
    return torch.arange(4).view(2, 2) * 2


def _wrapped(width, options):
    return tilesim.inferenceModel(Net(width), options.forcePlan("last/matmul", {"split": {"inputs": 2}}))


def float8():
    """Split automatically, among two groups."""
    options = tilesim.Options().setTarget(tilesim.Target.load("c600").replace(tiles=2))
    options.Precision.enableFloat8(activation_exponent=-1, weight_exponent=-2)
    return _wrapped(16, options.setTensorParallel(2).setChips(4).deviceIterations(2))


def int4():
    """Its weights are loaded ahead, by I/O tiles."""
    options = tilesim.Options().setTarget(tilesim.Target.load().replace(tiles=34)).enableWeightStreaming()
    options.TensorLocations.numIOTiles(32)
    options.TensorLocations.setWeightLocation(tilesim.TensorLocationSettings().useOnChipStorage(False))
    options.Precision.setWeightType("int4")
    return _wrapped(32, options)
