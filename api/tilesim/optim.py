"""Optimizers with the arguments that the tiles need, such as loss scaling and the types of the state."""

from tilesim.runtime.optim import LAMB, SGD, Adam, AdamW, Optimizer, RMSprop, VariableAttributes

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "VariableAttributes"]
