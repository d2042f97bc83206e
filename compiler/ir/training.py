"""What shapes a training program, as plain data. Numbers that may change between calls are not here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ...tiles.numbers import FLOAT, HALF, DType
from .graph import Node

Recomputation: TypeAlias = Literal["none", "checkpoints", "norms", "stages"]  # the last in pipelines

OPTIMIZER = "optimizer:"  # begins the names of its ops, and of the states that belong to no weight

# The states that all optimizers may have. Those of one group or one weight have their names from below.
LOSS_SCALE = "optimizer:loss_scaling"
LOSS_SCALE_FACTOR = "optimizer:loss_scale_factor"  # which automatic loss scaling adjusts
MAX_GRAD_NORM = "optimizer:max_grad_norm"
MICRO_BATCH = "optimizer:micro_batch"  # how many are in the accumulators; later stages add their number

# A group's states: how many steps each weight has taken, and the factor with which velocities are stored.
STEPS, VELOCITY_SCALE = "steps", "velocity_scale"

# What PopTorch puts before a weight's name, for its gradient and for its value after the step.
GRADIENT, UPDATED = "Gradient___", "UpdatedVar___"
FINAL_LOSS_SCALE = "finalLossScale"  # its name for the scale with the automatic factor


def group_state(group: int, name: str) -> str:
    return f"optimizer:group{group}:{name}"


def weight_state(weight: str, name: str) -> str:
    return f"{weight}:{name}"


@dataclass(frozen=True)
class ParameterGroup:
    names: tuple[str, ...]
    has_momentum: bool = False  # for SGD and RMSprop
    is_nesterov: bool = False
    decouples_decay: bool = False  # as AdamW does
    is_centered: bool = False


@dataclass(frozen=True)
class Optimizer:
    rule: Literal["sgd", "adam", "lamb", "rmsprop"]
    groups: tuple[ParameterGroup, ...]
    clips: bool = False
    accumulator_type: DType = FLOAT
    first_type: DType = FLOAT  # of velocities and first moments
    second_type: DType = FLOAT
    combines: bool = False  # SGD accumulates in its velocity, which has the weight's type
    dampens_first_step: bool = False  # as PopTorch's SGD does, and torch's does not
    corrects_bias: bool = True
    is_tf_variant: bool = False

    @property
    def needs_running_mean(self) -> bool:
        """A sum of many gradients would overflow a half."""
        return self.accumulator_type == HALF and not self.combines


@dataclass(frozen=True)
class Training:
    optimizer: Optimizer
    accumulation: int = 1  # micro-batches for each step
    averages: bool = True  # over them, and does not just add
    keeps_running_mean: bool = False  # in the accumulators, which then cannot overflow
    scales_automatically: bool = False
    recomputation: Recomputation = "none"


@dataclass(frozen=True)
class Backward:
    """What a capture found of the backward pass. Its seed is the state `LOSS_SCALE`."""

    weights: tuple[str, ...]  # those that have gradients, which are the graph's last outputs
    loss_type: DType
    checkpoints: frozenset[str]  # the labels of the values that the model asks to keep
    notes: tuple[str, ...]
    served: Mapping[Node, Node]  # for each op of the backward pass, the forward op that it belongs to
