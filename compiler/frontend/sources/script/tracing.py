"""Eager models that are quantized or hold scripts cannot run on fake tensors, so they are traced first."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...calls.arguments import Arguments, bind
from ...calls.changes import Delivery, observed_call
from ...calls.quantized import Codes
from ...calls.structure import TreeSpec
from ...frames import current_line
from ...module_state import model_lock, owner_of
from ...recorder.current import refuse_in_trace, tracing
from ...recorder.errors import data_dependence_error
from ...recorder.stand_ins import asks_if_causal
from ...torch_private import traced_value, without_dynamo
from .replay import Replay, is_plain, refuse_lowered

_READS_VALUES = ("__bool__", "__int__", "__float__", "__index__", "item", "tolist", "numpy", "__array__")
_READS_SHAPE = ("aten::size", "aten::numel")


def needs_trace(model: Callable[..., Any], arguments: Arguments) -> bool:
    """Whether an eager call has quantized or mkldnn parts, or scripts, which may hide some."""
    return arguments.spec.holds(Codes) or any(
        isinstance(module, torch.jit.ScriptModule)
        or (
            ".quantized." in type(module).__module__ and not type(module).__name__.endswith("FloatFunctional")
        )
        or any(
            isinstance(x, torch.Tensor) and (x.is_quantized or x.is_mkldnn)
            for x in (*vars(module).values(), *module.buffers(recurse=False))
        )
        for module in owner_of(model).modules()
    )


class _RefuseValues(TorchFunctionMode):
    """A trace would freeze a branch on data."""

    def __init__(self, data: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._data = {traced_value(x).unique() for x in data}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.higher_order.cond:
            refuse_in_trace("torch.cond")
        if func is torch.Tensor.__bool__ and asks_if_causal():
            return False
        if getattr(func, "__name__", "") in _READS_VALUES and self._is_data(args[0]):
            raise data_dependence_error(current_line())
        return func(*args, **(kwargs or {}))

    def _is_data(self, tensor: torch.Tensor) -> bool:
        """Asks the trace, as the calls of scripts pass by this mode."""
        waiting, seen = [traced_value(tensor)], set[int]()
        while waiting:
            value = waiting.pop()
            if value.unique() in self._data:
                return True
            if value.unique() not in seen and value.node().kind() not in _READS_SHAPE:
                seen.add(value.unique())
                waiting += value.node().inputs()
        return False


class Traced(Replay):
    """Call it as the model that it was traced from."""

    _result: TreeSpec

    def __init__(self, model: Callable[..., Any], arguments: Arguments) -> None:
        owner, outer = owner_of(model), self
        refuse_lowered(owner)

        class Flat(torch.nn.Module):
            def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
                with _RefuseValues(tensors), tracing(), without_dynamo():
                    outer._result, outputs = observed_call(model, arguments, tensors)
                return tuple(outputs.values())

        flat = Flat()
        flat._modules, flat._parameters, flat._buffers = owner._modules, owner._parameters, owner._buffers
        vars(flat).update((name, x) for name, x in vars(owner).items() if isinstance(x, torch.ScriptObject))
        # Zeros will do for all but indices: a bag's last offset must be its number of rows.
        examples = tuple(
            x.clone() if x.dtype in (torch.int, torch.long) else torch.zeros_like(x)
            for x in arguments.tensors.values()
        )
        with model_lock, warnings.catch_warnings(action="ignore"), torch.no_grad():
            # A trace really runs the model, which must not count as one of its calls.
            before = [(x, x.clone()) for x in owner.buffers() if is_plain(x)]
            try:
                script = torch.jit.trace(flat, examples, check_trace=False)
            finally:
                for x, value in before:
                    if not torch.equal(x, value):
                        x.copy_(value)
            super().__init__(script)
        self._model = model

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = bind(self._model, args, kwargs)
        return Delivery(self._result, arguments.values).finish(super().__call__(*arguments.tensors.values()))
