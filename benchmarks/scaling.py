"""Prints the seconds and the megabytes that it takes to compile and run a stack of layers.

    python benchmarks/scaling.py layers|batch|tiles|chips|sequence FACTOR

Neither counts the start of Python and torch, which would hide how the rest grows.
"""

import sys
import time
from pathlib import Path

import torch
from torch import nn

import tilesim


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000


def convolutions(layers=20, batch=4, tiles=1472, chips=1):
    blocks = (nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()) for _ in range(layers))
    options = tilesim.Options().setTarget(tilesim.Target.load().replace(tiles=tiles)).setChips(chips)
    tilesim.inferenceModel(nn.Sequential(*blocks).eval(), options)(torch.randn(batch, 64, 56, 56))


def recurrent(sequence):
    """Unlike that of attention, its work grows as the sequence does."""
    tilesim.inferenceModel(nn.LSTM(512, 512, 2).eval())(torch.randn(sequence, 4, 512))


WORK = {
    "layers": lambda factor: convolutions(layers=20 * factor),
    "batch": lambda factor: convolutions(batch=4 * factor),
    "tiles": lambda factor: convolutions(tiles=1472 * factor),
    "chips": lambda factor: convolutions(layers=20 * factor, chips=2 * factor),
    "sequence": lambda factor: recurrent(256 * factor),
}

if __name__ == "__main__":
    axis, factor = sys.argv[1], int(sys.argv[2])
    torch.set_grad_enabled(False)
    convolutions(layers=1, batch=1, tiles=4)
    before, start = megabytes("VmRSS"), time.perf_counter()
    WORK[axis](factor)
    print(time.perf_counter() - start, megabytes("VmHWM") - before)
