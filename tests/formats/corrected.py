"""The model of corrected.tilesim, a file without weights from before its graph was corrected."""

import torch
from torch import nn

import poptorch


class Corrected(nn.Linear):
    def forward(self, x):
        return nn.functional.dropout(super().forward(x), training=False) % 0.1


def wrapped(outputs=3):
    model = Corrected(4, outputs).half()
    nn.init.constant_(model.weight, 3), nn.init.constant_(model.bias, 1)
    return poptorch.inferenceModel(model, poptorch.Options().deviceIterations(2)), torch.ones(2, 4).half()
