"""Export cannot run eager quantized models, so they are traced to TorchScript first."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ..arguments import Arguments, bind
from ..changes import Delivery, observed_call
from ..frames import current_line
from ..module_state import owner_of
from ..quantized import Codes
from ..recording import data_dependence_error
from ..structure import Skeleton
from .replay import Replay

_READS_VALUES = ("__bool__", "__int__", "__float__", "__index__", "item", "tolist", "numpy", "__array__")
_READS_SHAPE = ("size", "__get__", "numel", "__len__")


def is_quantized(model: Callable[..., Any], arguments: Arguments) -> bool:
    has_layers = any(".quantized." in type(module).__module__ for module in owner_of(model).modules())
    return has_layers or arguments.skeleton.holds(Codes)


class _RefuseValues(TorchFunctionMode):
    """A trace would freeze a branch on data."""

    def __init__(self, inputs: tuple[torch.Tensor, ...]) -> None:
        super().__init__()
        self._from_inputs = {id(x): x for x in inputs}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        is_data = any(id(x) in self._from_inputs for x in tree_leaves((args, kwargs)))
        if is_data and name in _READS_VALUES:
            raise data_dependence_error(current_line())
        result = func(*args, **(kwargs or {}))
        if is_data and name not in _READS_SHAPE:
            self._from_inputs |= {id(x): x for x in tree_leaves(result) if isinstance(x, torch.Tensor)}
        return result


class Traced(Replay):
    """Call it as the model that it was traced from."""

    _result: Skeleton

    def __init__(self, model: Callable[..., Any], arguments: Arguments) -> None:
        owner, outer = owner_of(model), self

        class Flat(torch.nn.Module):
            def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
                with _RefuseValues(tensors):
                    outer._result, outputs = observed_call(model, arguments, tensors)
                return tuple(outputs.values())

        flat = Flat()
        flat._modules, flat._parameters, flat._buffers = owner._modules, owner._parameters, owner._buffers
        examples = tuple(torch.zeros_like(x) for x in arguments.tensors.values())
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            super().__init__(torch.jit.trace(flat, examples, check_trace=False))
        self._model = model

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = bind(self._model, args, kwargs)
        return Delivery(self._result, arguments.values).finish(super().__call__(*arguments.tensors.values()))
