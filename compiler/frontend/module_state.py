"""Watches what `forward` does to its modules, and undoes it."""

import functools
import inspect
import logging
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from types import ModuleType
from typing import Any, TypeAlias

import torch

from ...tiles.errors import Error
from ...tiles.support.locks import Lock
from .torch_private import is_fake, wrap_cpp_module

# While it is captured, `forward` may assign fake tensors to its modules. Hold this to use a model's tensors.
model_lock = Lock()

_Twin: TypeAlias = Callable[[torch.Tensor], torch.Tensor]  # gives the fake that stands for a tensor
_CONTAINER_DEPTH = 3
_MUTABLE = (list, dict, OrderedDict, defaultdict, deque)


def _named_by(model: Callable[..., Any]) -> dict[str, Any]:
    """The variables that a function uses, or the attributes of a callable object."""
    while isinstance(model, functools.partial):
        model = model.func
    if not inspect.isfunction(model):
        return getattr(getattr(model, "__self__", model), "__dict__", {})
    try:
        variables = inspect.getclosurevars(model)
    except ValueError:  # a variable that is not set yet
        return {}
    return {**variables.globals, **variables.nonlocals}


def name_of(model: Callable[..., Any]) -> str:
    """That of its class or function."""
    if isinstance(model, torch.jit.ScriptModule):
        return str(getattr(model, "original_name", type(model).__name__))
    return model.__name__ if inspect.isroutine(model) else type(model).__name__


def owner_of(model: Callable[..., Any]) -> torch.nn.Module:
    """The model if it is a module. For a function, a module that holds the modules which it names."""
    if isinstance(model, torch.ScriptMethod):
        return wrap_cpp_module(model.owner)  # type: ignore[no-any-return]
    if isinstance(owner := getattr(model, "__self__", model), torch.nn.Module):
        return owner
    holder = torch.nn.Module()
    for name, value in _named_by(model).items():
        if isinstance(value, torch.nn.Module) and not hasattr(holder, name):
            holder.add_module(name, value)
    return holder


def tensors_of(owner: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its parameters and buffers, each by its first name."""
    return dict([*owner.named_parameters(), *owner.named_buffers()])


def plain_tensors(x: torch.Tensor, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """A tensor, or those that it wraps as torchao's do their codes and scales, each with its path."""
    if not hasattr(x, "__tensor_flatten__"):
        yield name, x
        return
    for inner in x.__tensor_flatten__()[0]:
        yield from plain_tensors(getattr(x, inner), f"{name}.{inner}")


def reassigned_error(kind: str, name: str) -> Error:
    return Error(
        f"{kind} {name} is reassigned within the model. Keep its shape and type, and change it in place, "
        "as with copy_()."
    )


def _contents(value: Any) -> Any:
    """The container that holds a value's parts, if it has any that could be tensors."""
    if isinstance(value, dict | list | tuple | deque):
        return value
    is_plain = not callable(value) and not isinstance(
        value, torch.Tensor | ModuleType | logging.Logger | Enum
    )
    return getattr(value, "__dict__", None) if is_plain else None


class Snapshot:
    """The attributes of a model's modules, and what the containers and plain objects among them hold."""

    def __init__(self, model: Callable[..., Any], owner: torch.nn.Module) -> None:
        self._modules = {f"{path}." if path else "": module for path, module in owner.named_modules()}
        self._tensors = {prefix: ({**m._parameters}, {**m._buffers}) for prefix, m in self._modules.items()}
        self._roots = [(prefix, vars(module)) for prefix, module in self._modules.items()]
        self._roots += [] if getattr(model, "__self__", model) is owner else [("", _named_by(model))]
        self.tensors, containers = self._search()
        self._saved = [
            (container, container.copy()) for container in containers if type(container) in _MUTABLE
        ]
        is_module = len(self._roots) == len(self._modules)
        self.weights, own = (self.tensors, containers) if is_module else self._search(self._roots[:-1])
        self._own = {id(container) for container in own}
        self.attributes = {
            prefix + name: x
            for prefix, module in self._modules.items()
            for name, x in vars(module).items()
            if isinstance(x, torch.Tensor)
        }

    def _search(
        self, roots: Sequence[tuple[str, Any]] | None = None
    ) -> tuple[dict[str, torch.Tensor], list[Any]]:
        tensors: dict[str, torch.Tensor] = {}
        containers: list[Any] = []

        def visit(prefix: str, container: Any, depth: int) -> None:
            containers.append(container)
            for key, item in list(container.items() if isinstance(container, dict) else enumerate(container)):
                if isinstance(item, torch.Tensor):
                    tensors[f"{prefix}{key}"] = item
                    containers.append(vars(item))
                elif depth and (inside := _contents(item)) is not None:
                    visit(
                        prefix if key in ("_buffers", "_parameters") else f"{prefix}{key}.", inside, depth - 1
                    )

        for prefix, root in self._roots if roots is None else roots:
            visit(prefix, root, _CONTAINER_DEPTH)
        return tensors, containers

    def holds(self, value: Any) -> bool:
        """Whether the model had this object before the call."""
        return any(container is _contents(value) for container, _ in self._saved)

    def rebound_buffers(self, twin: _Twin) -> dict[str, torch.Tensor]:
        """The new value of each buffer that was assigned to."""
        rebound = {}
        for prefix, module in self._modules.items():
            tables: tuple[dict[str, Any], ...] = module._parameters, module._buffers
            for kind, before, after in zip(
                ("Parameter", "Buffer"), self._tensors[prefix], tables, strict=True
            ):
                for name, old in before.items():
                    if old is None or (new := after.get(name)) is old:
                        continue
                    if new is None:
                        raise Error(f"{kind} {prefix}{name} is removed from the model by forward. Keep it.")
                    if twin(new) is twin(old):
                        continue
                    if kind == "Parameter" or (new.shape, twin(new).dtype) != (old.shape, twin(old).dtype):
                        raise reassigned_error(kind, prefix + name)
                    rebound[prefix + name] = new
        return rebound

    def stored_tensors(self, twin: _Twin) -> dict[str, torch.Tensor]:
        """The tensors that are new in any other place."""
        buffers, now = self.rebound_buffers(twin), self._search()[0]
        new = {name: x for name, x in now.items() if name not in buffers and self.tensors.get(name) is not x}
        return {
            name: x
            for name, x in new.items()
            if name not in self.tensors or twin(self.tensors[name]) is not x
        }

    def restore(self) -> None:
        """Put back the modules' own containers, and any other in which a fake tensor was left."""
        for container, contents in self._saved:
            items = container.values() if isinstance(container, dict) else container
            if id(container) not in self._own and not any(
                isinstance(x, torch.Tensor) and is_fake(x) for x in items
            ):
                continue
            if isinstance(container, dict):
                for key in container.keys() - contents.keys():
                    del container[key]
                container.update(contents)
            else:
                container.clear()
                container.extend(contents)
