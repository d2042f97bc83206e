"""What users pickle of ours. `pickled.pkl` is `pickle.dumps(objects())` in the first release."""

import torch
from torch import nn

import poptorch
import tilesim


class Marked(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv1d(1, 2, 1)
        self.second = tilesim.BeginBlock(torch.tanh, "last", ipu_id=1)
        self.scopes = tilesim.NameScope("outer"), tilesim.MultiConv().cycleBackOff(0.2), tilesim.Block("a", 0)
        self.on_host = tilesim.CPU(torch.abs, "abs")

    def forward(self, x):
        with self.scopes[0], self.scopes[1], self.scopes[2]:
            x = self.first(x)
        return self.on_host(self.second(x))


def objects():
    options = tilesim.Options().setTarget(tilesim.Target.load("mk2").replace(tiles=4))
    options.outputMode(tilesim.OutputMode.All).anchorTensor("x", "x", tilesim.OutputMode.Final)
    options.setExecutionStrategy(tilesim.ShardedExecution(tilesim.Stage("a").ipu(0), "last"))
    return [api.inferenceModel(Marked(), options.clone()) for api in (tilesim, poptorch)]
