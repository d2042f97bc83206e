"""PopTorch's optimizers. They can be imported, but tilesim does not train."""

from tilesim.runtime.compat.missing import LAMB, SGD, Adam, AdamW, Optimizer, RMSprop

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop"]
