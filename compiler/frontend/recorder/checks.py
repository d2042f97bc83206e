"""For torch functions that read a tensor in Python only to raise an error. The tiles check that instead."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function

from .recording import Recording

aten = torch.ops.aten


class _NeverTrue(TorchFunctionMode):
    def __init__(self, message: str) -> None:
        super().__init__()
        self._message = message

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not Tensor.__bool__:
            return func(*args, **kwargs or {})
        aten._assert_async.msg(args[0].logical_not(), self._message)
        return False


def checked(message: str, _: Recording, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with _NeverTrue(message):
        return redispatch_function(function, (), args, kwargs)
