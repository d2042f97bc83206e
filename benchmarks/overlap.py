"""The throughput that ResNet-50 loses to overlapped host transfers, beside published figures for a C600."""

import torch
from workloads import build

import tilesim

ITERATIONS = 1000
# Samples a second without host transfers and with overlapped ones, from the ResNet-50 example of
# github.com/graphcore/PopRT. None is for a run that was out of memory.
PUBLISHED = {
    ("float", 1): (1796, 1759),
    ("float", 4): (2957, 2864),
    ("float", 16): (3903, 3756),
    ("half", 1): (3653, 3529),
    ("half", 4): (7438, 7030),
    ("half", 16): (11825, 11393),
    ("half", 64): (16084, 15249),
    ("half", 96): (16790, None),
}


def rates(dtype, batch):
    with torch.device("meta"):
        model, inputs = build("resnet50", dtype, {"batch": batch * ITERATIONS})
    base = tilesim.Options().setTarget("c600").deviceIterations(ITERATIONS)
    base.Precision.setPartialsType(getattr(torch, dtype))
    overlapped = base.clone().enableOverlappedIO(True)
    overlapped.TensorLocations.numIOTiles(32)
    for options in (base.enableSyntheticData(True), overlapped):
        profile = tilesim.estimate(model, *inputs, options=options)
        yield profile.to_dict()["samples_per_second"] if profile.fits else None


def loss(alone, overlapped):
    return "out of memory" if overlapped is None else f"{1 - overlapped / alone:.1%}"


if __name__ == "__main__":
    for (dtype, batch), published in PUBLISHED.items():
        name = {"float": "float32", "half": "float16, half partials"}[dtype]
        print(f"| {name} | {batch} | {loss(*rates(dtype, batch))} | {loss(*published)} |", flush=True)
