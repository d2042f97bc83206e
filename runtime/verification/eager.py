"""Calls the model itself on the CPU, and can note which call made each tensor from which."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...compiler.frontend import (
    Arguments,
    RealReplay,
    TreeSpec,
    model_lines,
    model_lock,
    observed_call,
    owner_of,
    plain_tensors,
)
from ...compiler.frontend.torch_private import OpOverload, OpOverloadPacket, tree_leaves, without_dynamo
from ...tiles.origin import Origin


@contextlib.contextmanager
def leaving_alone(model: Callable[..., Any]) -> Iterator[None]:
    """Puts the model's tensors back afterwards."""
    with model_lock, torch.no_grad():
        modules = owner_of(model).modules()
        tables: list[Any] = [table for module in modules for table in (module._buffers, module._parameters)]
        held = [(table, name, x) for table in tables for name, x in table.items() if x is not None]
        plain = (own for _, _, x in held for _, own in plain_tensors(x))
        saved = [(x, x.clone()) for x in plain if x.layout == torch.strided]
        try:
            yield
        finally:
            for table, name, tensor in held:
                table[name] = tensor
            for tensor, values in saved:
                if not torch.equal(tensor, values):
                    tensor.copy_(values)


def call_on_cpu(model: Callable[..., Any], arguments: Arguments) -> tuple[TreeSpec, dict[str, torch.Tensor]]:
    return observed_call(model, arguments, arguments.tensors.values())


@dataclass(frozen=True, eq=False)
class Made:
    """A tensor as one call left it."""

    value: torch.Tensor
    origin: Origin
    operands: list[Made]


class History(TorchFunctionMode):
    def __init__(self, model: Callable[..., Any]) -> None:
        super().__init__()
        self._model, self._modules = model, dict(owner_of(model).named_modules())
        self._paths = {id(module): path for path, module in self._modules.items()}
        self._latest: dict[int, tuple[torch.Tensor, Made]] = {}  # holding a tensor keeps its id apart
        self._script = RealReplay(model, {}) if isinstance(model, torch.jit.ScriptModule) else None

    def run(self, arguments: Arguments) -> list[torch.Tensor]:
        with contextlib.ExitStack() as stack:
            # No mode sees into a script, so one inside an eager model counts as one call.
            for module in self._modules.values():
                if isinstance(module, torch.jit.ScriptModule):
                    stack.enter_context(torch.nn.Module.register_forward_hook(module, self._after_script))
            stack.enter_context(without_dynamo())
            return list(call_on_cpu(self._call, arguments)[1].values())

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        with self:
            return (self._script or self._model)(*args, **kwargs)

    def maker_of(self, result: torch.Tensor) -> Made | None:
        """A quantized result comes as a view of its codes."""
        quantized = (x for x, _ in self._latest.values() if x.is_quantized)
        views = [x for x in quantized if (x.data_ptr(), x.shape) == (result.data_ptr(), result.shape)]
        return next(iter(self._makers([result, *views])), None)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands, result = self._makers((args, kwargs)), func(*args, **(kwargs or {}))
        self._note(args[0] if func is torch.Tensor.__setitem__ else result, op_name(func), operands)
        return result

    def _after_script(self, _module: Any, args: Any, result: Any) -> None:
        self._note(result, "a script", self._makers(args))

    def _makers(self, values: Any) -> list[Made]:
        return [self._latest[id(x)][1] for x in tree_leaves(values) if id(x) in self._latest]

    def _note(self, results: Any, op: str, operands: list[Made]) -> None:
        for x in tree_leaves(results):
            if isinstance(x, torch.Tensor):
                value = x.int_repr() if x.is_quantized else x.to_dense().clone()
                self._latest[id(x)] = x, Made(value, self._origin(op), operands)

    def _origin(self, op: str) -> Origin:
        if self._script and self._script.origin:
            return self._script.origin
        owners = (id(frame.f_locals.get("self")) for frame, _ in traceback.walk_stack(sys._getframe()))
        module = next((self._paths[owner] for owner in owners if owner in self._paths), "")
        return Origin(op, model_lines()[0], module)


def op_name(func: Any) -> str:
    if isinstance(func, OpOverloadPacket | OpOverload):
        return "::".join(str(func).split(".")[:2])
    return str(getattr(func, "__name__", func)).strip("_")
