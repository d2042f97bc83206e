"""How much memory per tile, and how much off-chip bandwidth, does a decoder need for 1,000 tokens a second?

python examples/decoder_study.py    (needs transformers, but downloads nothing)
"""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import tilesim

GOAL = 1000  # tokens a second
LENGTHS = {"prompt_tokens": 128, "new_tokens": 64}

# An estimate needs the shapes of the weights, and not their values.
sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 6, "vocab_size": 4096}
with torch.device("meta"):
    model = (
        LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=16, num_key_value_heads=4)).half().eval()
    )

# What the tiles cannot hold is loaded again for each token.
chip = tilesim.Target.load("mk2").replace(tiles=256)
options = tilesim.Options().setTarget(chip).enableWeightStreaming()
designs = {
    "tile_bytes": ["256KiB", "512KiB", "768KiB", "1MiB"],
    "offchip_gigabytes_per_second": [16, 64, 128, 256, 512],
}
result = tilesim.sweep(model, vary=LENGTHS | designs, options=options, directory="decoder-study")
result.save("decoder-study", x=["tile_bytes", "offchip_gigabytes_per_second", "joules_per_sample"])
print(result, end="\n\n")

# The last axis rises fastest, so the first row of a size that meets the goal has the least bandwidth.
enough = {}
for row in result.rows:
    if row["fits"] and row["tokens_per_second"] >= GOAL:
        enough.setdefault(row["tile_bytes"], row)
for size, row in enough.items():
    print(
        f"{size // 1024:>4} KiB a tile: {row['offchip_gigabytes_per_second']:>3g} GB/s is enough, for "
        f"{row['tokens_per_second']:,.0f} tokens/s and {row['joules_per_sample']:.2f} J an answer"
    )

# A profile says why: here for the design with least memory.
least = {name: enough[min(enough)][name] for name in designs}
print()
print(tilesim.estimate_generation(model, **LENGTHS, options=options.setTarget(chip.replace(**least))))
