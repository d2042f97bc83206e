"""What the tests of groups, pipelines that train, and off-chip memory share."""

import torch
import transformers
from torch import nn

import tilesim
from support import chip
from training_support import Classifier, accumulating


def location(on_chip=False, sharded=False):
    settings = tilesim.TensorLocationSettings().useOnChipStorage(on_chip)
    return settings.useReplicatedTensorSharding(sharded).minElementsForReplicatedTensorSharding(4)


def system(accumulation=1, replicas=1, group=1, tiles=7, **locations):
    """As in `system(3, Optimizer=location())`."""
    options = accumulating(accumulation, chip(tiles).replicationFactor(replicas).setTensorParallel(group))
    for kind, settings in locations.items():
        getattr(options.TensorLocations, f"set{kind}Location")(settings)
    return options


def staged(chips=(0, 1, 2), middle=nn.Identity):
    model = Classifier(
        nn.Sequential(nn.Linear(5, 12), middle(), nn.Tanh()),
        nn.Sequential(nn.Linear(12, 24), nn.Tanh(), nn.LayerNorm(24)),
        nn.Linear(24, 3),
    )
    for layer, number in zip(model.layers, chips, strict=False):
        tilesim.BeginBlock(layer, ipu_id=number)
    return model


class Language(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, words, labels=None):
        scores = self.network(words).logits
        if labels is None:
            return scores
        return scores, nn.functional.cross_entropy(scores.flatten(0, 1), labels.flatten())


def gpt2(heads=4, words=44):
    """Its head is tied to its embedding."""
    sizes = {"n_layer": 2, "n_embd": 4 * heads, "n_head": heads, "vocab_size": words, "n_positions": 8}
    plain = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "bos_token_id": 0, "eos_token_id": 0}
    return Language(transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False, **sizes, **plain)))


def sentences(count, steps=2):
    return [tuple(torch.randint(44, (2, count, 6))) for _ in range(steps)]
