"""A loss and random labels for the models that the command line brings along."""

import sys
from contextlib import suppress
from typing import Any

import torch

from ....compiler.frontend.torch_private import tree_leaves, tree_map_only
from ....tiles.errors import Error
from ...annotations.training import identity_loss
from .builtin import with_loss
from .hub import decoder_start, random_tokens, trial_call, vocabulary

_Tensors = dict[str, torch.Tensor]


def classifier_with_loss(model: Any, args: tuple[Any, ...], kwargs: _Tensors) -> tuple[Any, _Tensors]:
    """With its keyword inputs, which have labels unless the user gave those."""
    if len(args) < 2 and "labels" not in kwargs:
        kwargs = {**kwargs, "labels": torch.randint(model.head.out_features, (_batch(args, kwargs),))}
    return with_loss(model), kwargs


def _batch(args: tuple[Any, ...], kwargs: _Tensors) -> int:
    return next((len(x) for x in (*args, *kwargs.values()) if x.dim()), 1)


def decoder_tokens(model: Any, args: tuple[Any, ...], kwargs: _Tensors) -> _Tensors:
    """A decoder learns from a whole sequence. That is as long as the encoder's, if that reads tokens."""
    if not decoder_start(model, args, kwargs):
        return {}
    first = next(iter((*args, *kwargs.values())))
    is_text = first.dim() == 2 and not first.is_floating_point()
    length = first.shape[1] if is_text else random_tokens(model).shape[1]
    return {"decoder_input_ids": torch.randint(vocabulary(model) or 1, (_batch(args, kwargs), length))}


def add_loss(model: Any, args: tuple[Any, ...], kwargs: _Tensors) -> _Tensors:
    """Makes a Hugging Face model return just a loss, and gives the labels that it needs for that."""
    batch = _batch(args, kwargs)
    # One sample, of zeros: the inputs of an estimate have no values.
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: torch.zeros_like(x[:1] if x.dim() else x), (args, kwargs)
    )
    try:
        result = trial_call(model, args, kwargs)
    except Exception as error:  # each family has its own
        raise Error(
            f"The inputs do not suit {type(model).__name__}: {type(error).__name__}: {error}"
        ) from None
    labels = {} if _has_loss(result) else _labels(result, batch)
    if labels:
        with suppress(Exception):  # this head wants other labels
            result = trial_call(model, args, kwargs | {name: x[:1] for name, x in labels.items()})
    if _has_loss(result):
        model.register_forward_hook(_own_loss)
        return labels
    print(
        f"{type(model).__name__} gives no loss with class labels, so it is trained on the squared error of "
        "its first output.",
        file=sys.stderr,
    )
    model.register_forward_hook(_squared_error)
    return {}


def _has_loss(result: Any) -> bool:
    return getattr(result, "loss", None) is not None


def _labels(result: Any, batch: int) -> _Tensors:
    """A class for each row of logits, or a number where there is only one."""
    heads = {"labels": "logits", "start_positions": "start_logits", "end_positions": "end_logits"}
    labels = {}
    for name, output in heads.items():
        if isinstance(logits := getattr(result, output, None), torch.Tensor) and logits.dim() > 1:
            shape, classes = (batch, *logits.shape[1:-1]), logits.shape[-1]
            labels[name] = torch.randint(classes, shape) if classes > 1 else torch.randn(shape)
    return labels


def _own_loss(_model: Any, _args: Any, result: Any) -> torch.Tensor:
    return identity_loss(result.loss, "mean")


def _squared_error(_model: Any, _args: Any, result: Any) -> torch.Tensor:
    """Against a ramp. Against zeros, a last layer norm would leave no gradient."""
    x = next(x for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.requires_grad).float()
    return identity_loss((x - torch.linspace(-1, 1, x.shape[-1] if x.dim() else 1)).square(), "mean")
