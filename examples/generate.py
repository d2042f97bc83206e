"""Generates text on the simulated chip, and checks it against the CPU.

python examples/generate.py ["A prompt"]    (needs transformers, and downloads the model)
"""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

import tilesim

tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
prompt = tokenizer(
    sys.argv[1] if len(sys.argv) > 1 else "The fastest way to multiply is", return_tensors="pt"
)

executor = tilesim.inferenceModel(model)
tokens = executor.generate(**prompt, max_new_tokens=20)
print(tokenizer.decode(tokens[0]), executor.profile(), sep="\n\n")
assert tokens.equal(model.generate(**prompt, max_new_tokens=20)), "the CPU gives other tokens"
