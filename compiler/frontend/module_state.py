"""Watches what `forward` does to its modules, and undoes it. Export drops some of that without a word."""

import functools
import inspect
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from ...tiles.errors import Error

_CONTAINER_DEPTH = 3
_MUTABLE = (list, dict, OrderedDict, defaultdict)


def owner_of(model: Callable[..., Any]) -> torch.nn.Module:
    """The model if it is a module. For a function, a module that holds the modules which it names."""
    named: dict[str, Any] = {}
    while isinstance(model, functools.partial):
        model = model.func
    if isinstance(owner := getattr(model, "__self__", model), torch.nn.Module):
        return owner
    if inspect.isfunction(model):
        try:
            variables = inspect.getclosurevars(model)
            named = {**variables.globals, **variables.nonlocals}
        except ValueError:  # a variable that is not set yet
            pass
    holder = torch.nn.Module()
    for name, value in named.items():
        if isinstance(value, torch.nn.Module) and not hasattr(holder, name):
            holder.add_module(name, value)
    return holder


def reassigned_error(kind: str, name: str) -> Error:
    return Error(
        f"{kind} {name} is reassigned within the model. Keep its shape and type, and change it in place, "
        "as with copy_()."
    )


class Snapshot:
    """The attributes of a model's modules, and the contents of the lists and dicts among them."""

    def __init__(self, owner: torch.nn.Module) -> None:
        self._modules = {f"{path}." if path else "": module for path, module in owner.named_modules()}
        self._tensors = {prefix: ({**m._parameters}, {**m._buffers}) for prefix, m in self._modules.items()}
        self._contents = [(value, value.copy()) for _, value in self._everything() if type(value) in _MUTABLE]
        self._known = {id(value): value for _, value in self._everything() if isinstance(value, torch.Tensor)}

    def _everything(self) -> Iterator[tuple[str, Any]]:
        def visit(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
            yield name, value
            if depth and isinstance(value, dict | list | tuple):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    if isinstance(item, torch.Tensor | dict | list | tuple):
                        yield from visit(f"{name}[{key!r}]", item, depth - 1)

        for prefix, module in self._modules.items():
            yield prefix, vars(module)
            for name, value in vars(module).items():
                if isinstance(value, torch.Tensor):
                    yield prefix + name, value
                elif isinstance(value, dict | list | tuple):
                    yield from visit(prefix + name, value, _CONTAINER_DEPTH)

    def rebound_buffers(self) -> dict[str, torch.Tensor]:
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
                    if kind == "Parameter" or (new.shape, new.dtype) != (old.shape, old.dtype):
                        raise reassigned_error(kind, prefix + name)
                    rebound[prefix + name] = new
        return rebound

    def stored_tensors(self) -> dict[str, torch.Tensor]:
        """Traced tensors that were put anywhere else."""
        accounted = {*self._known, *map(id, self.rebound_buffers().values())}
        found = ((name, x) for name, x in self._everything() if isinstance(x, torch.Tensor))
        return {name: x for name, x in found if id(x) not in accounted and is_fake(x)}

    def restore(self) -> None:
        for container, contents in self._contents:
            if isinstance(container, list):
                container[:] = contents
                continue
            for key in container.keys() - contents.keys():
                del container[key]
            container.update(contents)
