"""Generates text from distilgpt2, with its key-value cache resident on the tiles.

python examples/generate.py ["A prompt"]    (needs transformers, and downloads the model)
"""

import sys

import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import tilesim

NEW_TOKENS = 20


class LayerCache(nn.Module):
    """Buffers that `forward` changes stay on the tiles from call to call."""

    def __init__(self, shape):
        super().__init__()
        self.register_buffer("keys", torch.zeros(shape))
        self.register_buffer("values", torch.zeros(shape))


class NextToken(nn.Module):
    """One step of greedy decoding. Its shapes never change, so one program serves every step."""

    def __init__(self, model, length):
        super().__init__()
        config = model.config
        shape = (1, config.n_head, length, config.n_embd // config.n_head)
        self.model, self.length = model, length
        self.layers = nn.ModuleList(LayerCache(shape) for _ in range(config.n_layer))

    def forward(self, token, position):
        def update(key, value, layer, *_args, **_kwargs):
            own = self.layers[layer]
            return own.keys.index_copy_(2, position, key), own.values.index_copy_(2, position, value)

        cache = DynamicCache()
        cache.update = update
        is_past = (torch.arange(self.length) <= position).view(1, 1, 1, -1)
        output = self.model(
            token[None], position_ids=position[None], attention_mask=is_past, past_key_values=cache
        )
        return output.logits[0].argmax(-1)


def generate(model, prompt, count, options=None):
    """The prompt's tokens with `count` more, and the profile of one step."""
    tokens = list(prompt)
    step = tilesim.inferenceModel(NextToken(model, len(prompt) + count), options)
    for position in range(len(prompt) + count - 1):
        following = step(torch.tensor([tokens[position]]), torch.tensor([position]))
        if position + 1 == len(tokens):
            tokens.append(following.item())
    return tokens, step.profile()


if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    prompt = tokenizer(
        sys.argv[1] if len(sys.argv) > 1 else "The fastest way to multiply is", return_tensors="pt"
    )

    tokens, profile = generate(model, prompt.input_ids[0].tolist(), NEW_TOKENS)
    on_cpu = model.generate(
        **prompt, max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=None, pad_token_id=0
    )

    print(profile, end="\n\n")
    print(tokenizer.decode(tokens), end="\n\n")
    assert tokens == on_cpu[0].tolist(), "the CPU gives other tokens"
    print(f"The CPU gives the same tokens. The chip makes {1 / profile.to_dict()['seconds']:,.0f} a second.")
