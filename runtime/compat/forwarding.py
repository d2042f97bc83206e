"""The model's methods as an executor forwards them: they warn if they run the model, which is on the CPU."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...compiler.frontend import callers_stack_level, current_recording
from ...compiler.frontend.torch_private import tree_leaves

_LAYERS = ("linear", "conv", "embedding", "matmul", "mm", "bmm", "addmm", "einsum", "lstm", "gru", "rnn")


def forwarded(model: Any, name: str) -> Any:
    value = getattr(model, name)
    is_torchs = name != "forward" and hasattr(torch.nn.Module, name)
    if is_torchs or not (
        inspect.ismethod(value) or isinstance(value, functools.partial | torch.ScriptMethod)
    ):
        return value

    @functools.wraps(value)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if current_recording():
            return value(*args, **kwargs)
        warn = functools.cache(functools.partial(_warn, name))
        if name == "forward" or isinstance(value, torch.ScriptMethod):
            warn()
        with _Watch(model, warn):
            return value(*args, **kwargs)

    return watched


def _warn(name: str) -> None:
    warnings.warn(
        f"{name}() is the model's own method, and runs on the CPU. To run it on the chips, wrap a module "
        f"whose forward calls it. To stay on the CPU without this warning, call executor.model.{name}().",
        stacklevel=callers_stack_level(),
    )


class _Watch(TorchFunctionMode):
    """Notices a layer's arithmetic, or any that joins one of the model's weights with another tensor."""

    def __init__(self, model: Any, warn: Callable[[], None]) -> None:
        super().__init__()
        self._weights, self._warn = set(map(id, getattr(model, "parameters", tuple)())), warn

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        kinds = {id(x) in self._weights for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)}
        is_write = (name.endswith("_") and not name.endswith("__")) or name in ("__set__", "__setitem__")
        if name.strip("_").startswith(_LAYERS) or (len(kinds) == 2 and not is_write):
            self._warn()
        return func(*args, **(kwargs or {}))
