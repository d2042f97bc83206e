"""Run a small network on the simulated chip, and look at what the compiler made of it."""

import torch
from torch import nn

import tilesim

model = nn.Sequential(
    nn.Conv2d(3, 32, 3, padding=1),
    nn.BatchNorm2d(32),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(32 * 16 * 16, 10),
).eval()
images = torch.randn(8, 3, 32, 32)

executor = tilesim.inferenceModel(model)
logits = executor(images)
print(executor.profile(), executor.graph(), tilesim.verify(model, images), sep="\n\n")

print("\nThe same model on smaller chips:")
for tiles in (4, 16, 64, 256):
    options = tilesim.Options().setTarget(tilesim.Target.load("mk2").replace(tiles=tiles))
    figures = tilesim.estimate(model, images, options=options).to_dict()
    fullest = max(figures["memory"]["peak_by_tile"])
    verdict = "fits" if figures["fits"] else "does not fit"
    print(f"{tiles:4} tiles: {figures['cycles']['total']:8,} cycles, fullest tile {fullest:8,} B: {verdict}")
