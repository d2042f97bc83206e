"""The flags for training, and the executor that they describe."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...tiles.errors import Error

if TYPE_CHECKING:
    from ..options.options import Options
    from ..trainers import Trainer

_PANEL = "Training"


class OptimizerKind(StrEnum):
    sgd = "sgd"
    momentum = "momentum"
    adam = "adam"
    adamw = "adamw"
    rmsprop = "rmsprop"
    lamb = "lamb"


Train = Annotated[
    bool,
    typer.Option(
        "--train", help="A training step: forward, loss, backward and update.", rich_help_panel=_PANEL
    ),
]
OptimizerName = Annotated[
    OptimizerKind | None,
    typer.Option(
        case_sensitive=False,
        show_default="sgd",
        help="`momentum` is SGD with momentum.",
        rich_help_panel=_PANEL,
    ),
]
Accumulate = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="Add up the gradients of N batches for each step.", rich_help_panel=_PANEL
    ),
]
Recompute = Annotated[
    bool,
    typer.Option(
        "--recompute",
        help="Compute activations again in the backward pass, to save memory.",
        rich_help_panel=_PANEL,
    ),
]


def require_train(train: bool, given: Sequence[str]) -> None:
    if given and not train:
        raise Error(f"{given[0]} is for training. Add --train, or leave it out.")


def trainer_for(
    model: Callable[..., Any], options: "Options", optimizer: str | None = None, state_type: str | None = None
) -> "Trainer":
    import torch

    from ...compiler.frontend import owner_of
    from ..execution.training import TrainingExecutor
    from ..trainers import Trainer, named_optimizer

    if not (parameters := list(owner_of(model).parameters())):
        raise Error("The model has no parameters to train. Leave out --train.")
    own = named_optimizer(optimizer or "sgd", parameters, getattr(torch, state_type or "float32"))
    return Trainer(TrainingExecutor(model, options, own))
