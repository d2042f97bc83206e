"""Find the fastest batch and precision for a network on three small chips. Run it again, and it resumes."""

import torch
from torch import nn

import tilesim

model = nn.Sequential(
    nn.Conv2d(3, 32, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(32 * 16 * 16, 10),
).eval()
small_tiles = tilesim.Target.load("mk2").replace(tile_bytes=128 * 1024)

result = tilesim.sweep(
    model,
    torch.randn(1, 3, 32, 32),
    vary={"batch": [1, 8, 64], "precision": ["float32", "float16"], "tiles": [8, 32, 128]},
    options=tilesim.Options().setTarget(small_tiles),
    directory="sweep-example",
)
print(result)

quick = [row for row in result.rows if row["fits"] and row["seconds"] < 100e-6]
choice = max(quick, key=lambda row: row["samples_per_second"])
print(f"Within 100 us a call: batch {choice['batch']} in {choice['precision']} on {choice['tiles']} tiles")
print("The table and the plot are in sweep-example/")
