"""PopTorch's optimizers: they describe the update that the tiles make, and make the same one on the CPU."""

from .adam import LAMB, Adam, AdamW
from .base import Optimizer
from .rmsprop import RMSprop
from .sgd import SGD
from .variables import VariableAttributes

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "VariableAttributes"]
