"""Split a model that is too large for one chip, and run it as a pipeline.

python examples/split.py
"""

import torch
from torch import nn

import tilesim

ITERATIONS = 16

torch.manual_seed(0)
torch.set_grad_enabled(False)
layer = nn.TransformerEncoderLayer(256, nhead=4, dim_feedforward=1024, batch_first=True)
model = nn.TransformerEncoder(layer, num_layers=8, enable_nested_tensor=False).eval()
x = torch.randn(ITERATIONS, 32, 256)

# A chip of 16 tiles has 10 MB, and the weights take 25.
options = tilesim.Options().setTarget(tilesim.Target.load().replace(tiles=16)).deviceIterations(ITERATIONS)
print("Fits on one chip:", tilesim.estimate(model, x, options=options).fits, end="\n\n")

executor = tilesim.inferenceModel(model, options.setChips("auto"))
torch.testing.assert_close(executor(x), model(x), rtol=1e-4, atol=1e-4)
print(executor.profile())
print(f"\nFrom a sample's input to its output: {executor.getLatency()[2] * 1e3:.1f} ms")

executor.profile().plot("pipeline").savefig("pipeline.png", dpi=110)
print("Drew pipeline.png")
