"""Prints the seconds and the megabytes that it takes to compile and run a stack of convolutions.

    python benchmarks/scaling.py layers|batch|tiles FACTOR

Neither counts the start of Python and torch, which would hide how the rest grows.
"""

import sys
import time
from pathlib import Path

import torch
from torch import nn

import tilesim

BASE = {"layers": 20, "batch": 4, "tiles": 1472}


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000


def compile_and_run(layers, batch, tiles):
    blocks = (nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()) for _ in range(layers))
    options = tilesim.Options().setTarget(tilesim.Target.load().replace(tiles=tiles))
    tilesim.inferenceModel(nn.Sequential(*blocks).eval(), options)(torch.randn(batch, 64, 56, 56))


if __name__ == "__main__":
    axis, factor = sys.argv[1], int(sys.argv[2])
    torch.set_grad_enabled(False)
    compile_and_run(layers=1, batch=1, tiles=4)
    before, start = megabytes("VmRSS"), time.perf_counter()
    compile_and_run(**{**BASE, axis: BASE[axis] * factor})
    print(time.perf_counter() - start, megabytes("VmHWM") - before)
