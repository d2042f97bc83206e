"""Turns a graph from Dynamo, which takes its weights as inputs, back into a module that has them."""

import inspect
import keyword
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from ....tiles.errors import Error
from ....tiles.origin import Origin
from ..frames import NO_LINE, current_line
from ..recorder.current import current_recording
from ..torch_private import dynamo_source, is_from_module, no_function_modes, set_grad_enabled
from .exported import GraphReplay, source_of

_STEP = re.compile(r"\['(.*?)'\]|\[(\d+)\]|\.([^.\[(),]+)|, '(.*?)'\)")
_TABLES = ("_modules", "_parameters", "_buffers", "__dict__")
# How the traced frame names the model: in a method, in Dynamo's own wrapper, and in a decorator.
_MODEL = re.compile(r"^(self|fn|args\.0)(\.|$)")
_RESERVED = {*dir(torch.nn.Module()), *keyword.kwlist}


class _View(NamedTuple):
    """Stands for an output that shares memory with a value of the call, or with another output."""

    base: int  # counts the call's values, and then the tensors that come from the tiles
    window: (
        tuple[tuple[int, ...], tuple[int, ...], int] | None
    )  # shape, strides and offset, unless it is the base


class CompiledGraph(torch.nn.Module):
    """Profiles show this name, since a graph may be any part of a model."""


class DynamoGraph:
    def __init__(self, module: fx.GraphModule, examples: Sequence[Any]) -> None:
        self._module, self._placeholders = module, module.graph.find_nodes(op="placeholder")
        self._weights: dict[str, int] = {}  # by name: the position among a call's values
        self._inputs: dict[str, int] = {}
        for position, (node, example) in enumerate(zip(self._placeholders, examples, strict=True)):
            is_weight = (is_from_module(node) or isinstance(example, torch.nn.Parameter)) and not _is_number(
                node
            )
            name = _path(dynamo_source(node))
            name = name if is_weight else re.sub(r"^(?=\d)|\W", "_", name)
            name = name if _is_free(name, [*self._weights, *self._inputs]) else f"{node.name}_{position}"
            (self._weights if is_weight else self._inputs)[name] = position
        modes = module.graph.find_nodes(op="call_function", target=set_grad_enabled)
        self._grad_mode_after = modes[-1].args[0] if modes else None

    def weights(self, values: Sequence[Any]) -> dict[str, torch.Tensor]:
        weights = {name: values[position] for name, position in self._weights.items()}
        for name, x in weights.items():
            if x.layout != torch.strided or x.is_quantized or x.is_meta:
                raise Error(
                    f"The weight {name}, used at {current_line()}, is sparse, quantized or on the meta "
                    "device. torch.compile needs dense values. Use inferenceModel or estimate."
                )
        return weights

    def inputs(self, values: Sequence[Any]) -> dict[str, Any]:
        """Sizes and other numbers are plain values, so each gets a program of its own."""
        return {
            name: values[position].item() if _is_number(self._placeholders[position]) else values[position]
            for name, position in self._inputs.items()
        }

    def as_module(self, weights: Mapping[str, torch.Tensor]) -> torch.nn.Module:
        """It takes `inputs` as keywords, and its result is for `outputs`."""
        root = CompiledGraph()
        for name, x in weights.items():
            *path, leaf = name.split(".")
            owner = root
            for step in path:
                owner = owner._modules.setdefault(step, torch.nn.Module())  # type: ignore[assignment]
            owner.register_buffer(leaf, x)

        def forward(**inputs: Any) -> Any:
            recording = current_recording()
            assert recording is not None
            named = inputs | {name: recording.memory.twin(root.get_buffer(name)) for name in weights}
            positions = self._weights | self._inputs
            return _Replay(self._module).results(
                [named[name] for name in sorted(named, key=positions.__getitem__)]
            )

        parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in self._inputs]
        forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        root.forward = forward
        return root

    def outputs(self, result: Any, values: Sequence[Any]) -> list[Any]:
        """Python code after a graph break may write through a view, so outputs share memory as on the CPU."""
        computed, outputs = result
        bases = [*values, *(_with_strides(x, strides) for x, strides in computed)]
        if self._grad_mode_after is not None:
            torch.set_grad_enabled(bool(self._grad_mode_after))
        return [_viewed(bases[x.base], x) if isinstance(x, _View) else x for x in outputs]


class _Replay(GraphReplay):
    """Runs the graph while it is captured, with the lines and module paths that Dynamo noted."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module, _origin)
        self._owners: dict[StorageWeakRef, torch.Tensor] = {}  # the first tensor in each piece of memory

    def run_node(self, node: fx.Node) -> Any:
        if node.target is set_grad_enabled:
            return None
        value = super().run_node(node)
        for x in value if isinstance(value, tuple | list) else [value]:
            if isinstance(x, torch.Tensor) and x.layout == torch.strided:
                self._owners.setdefault(_memory_key(x), x)
        return value

    def call_method(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target == "item" and isinstance(args[0], int | float):
            return args[0]
        return super().call_method(target, args, kwargs)

    def results(self, values: list[Any]) -> tuple[list[Any], list[Any]]:
        """The tensors that the tiles must give, with their strides, and the outputs as views."""
        outputs, bases = list(self.run(*values)), list(values)
        keys = {
            index: _memory_key(x)
            for index, x in enumerate(outputs)
            if isinstance(x, torch.Tensor) and x.layout == torch.strided
        }
        for index, key in keys.items():
            x, base = outputs[index], self._owners[key]
            is_shared = any(base is value for value in values) or [*keys.values()].count(key) > 1
            base = base if is_shared and base.dtype == x.dtype else x
            bases += [] if any(base is known for known in bases) else [base]
            window = tuple(x.shape), x.stride(), int(x.storage_offset() - base.storage_offset())
            number = next(n for n, known in enumerate(bases) if known is base)
            outputs[index] = _View(number, None if x is base else window)
        return [(x, x.stride()) for x in bases[len(values) :]], outputs


def _memory_key(x: torch.Tensor) -> StorageWeakRef:
    with no_function_modes():
        return StorageWeakRef(x.untyped_storage())


def _with_strides(x: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    if x.stride() == strides:
        return x
    made = torch.empty_strided(x.shape, strides, dtype=x.dtype)
    # Torch refuses to write to an expanded axis.
    once = tuple(slice(None if stride else 1) for stride in strides)
    made[once] = x[once]
    return made


def _viewed(base: torch.Tensor, view: _View) -> torch.Tensor:
    if view.window is None:
        return base
    shape, strides, offset = view.window
    return base.detach().as_strided(shape, strides, base.storage_offset() + offset)


def _is_number(node: fx.Node) -> bool:
    """Dynamo passes a Python float that has varied as a tensor, and unpacks it in the graph."""
    return bool(node.users) and all(user.op == "call_method" and user.target == "item" for user in node.users)


def _path(source: str) -> str:
    """`L['self']._modules['layers']._modules['0']` becomes `layers.0`."""
    steps = ("".join(groups) for groups in _STEP.findall(source))
    return _MODEL.sub("", ".".join(step for step in steps if step not in _TABLES))


def _is_free(name: str, taken: Sequence[str]) -> bool:
    """Whether the path can name a module's tensor or a parameter of forward, beside the others."""
    steps = name.split(".")
    return all(re.fullmatch(r"[\w -]+", step) and step not in _RESERVED for step in steps) and not any(
        f"{name}.".startswith(f"{other}.") or other.startswith(f"{name}.") for other in taken
    )


def _origin(node: fx.Node) -> Origin:
    """Without an op: one node may call several. A model of torch's layers alone gets the layer's line."""
    path, layer = [("", None), *node.meta.get("nn_module_stack", {}).values()][-1]
    code = getattr(getattr(layer, "forward", None), "__code__", None)
    line = source_of(node) or (f"{code.co_filename}:{code.co_firstlineno}" if code else NO_LINE)
    return Origin("", line, _path(path))
