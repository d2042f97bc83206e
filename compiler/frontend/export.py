"""Runs a model once on tensors without values, and records its ATen ops with the user's lines."""

import contextlib
import io
import logging
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.traceback import annotate, preserve_node_meta
from torch.overrides import TorchFunctionMode

from ...tiles.errors import Error
from ..translate import TRANSLATIONS
from .frames import current_line, failing_line
from .structure import Skeleton, flatten

# What we note on a node: the user's line, the op called there, or the origin in a stored program.
SOURCE_KEY, OP_KEY, ORIGIN_KEY = "tilesim_source", "tilesim_op", "tilesim_origin"
MODEL_PREFIX = "model"

_READS_VALUES = (torch.Tensor.numpy, torch.Tensor.__array__)
_DATA_ERRORS = (GuardOnDataDependentSymNode, DataDependentOutputException, DynamicOutputShapeException)

# Export swaps a model's tensors and torch's global modes while it runs.
_one_at_a_time = threading.RLock()


def data_dependence_error(line: str) -> Error:
    return Error(
        f"{line} needs a tensor's values in Python (an `if`, `.item()`, `int()`, or a shape that depends "
        "on data), but values are not known while compiling. Keep the computation in tensors, for example "
        "with torch.where, or pass the value as a plain Python argument."
    )


@dataclass(frozen=True)
class Exported:
    """The program returns the result's tensors, and then the new value of each rebound buffer."""

    program: ExportedProgram
    result: Skeleton
    rebound_buffers: list[str]
    rebound_attributes: dict[str, torch.Tensor]  # with the tensor that each held before


class _NoteLines(TorchFunctionMode):
    """Export keeps only frames named `forward`, so lambdas and helpers would lose their lines."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READS_VALUES and type(args[0]) is not torch.Tensor:
            raise data_dependence_error(current_line())
        with annotate({SOURCE_KEY: current_line()}):
            return func(*args, **(kwargs or {}))


class _Wrapper(torch.nn.Module):
    """Gives export what it handles well: plain tensors in, and plain tensors out."""

    def __init__(self, model: Callable[..., Any], run: Callable[[Sequence[torch.Tensor]], Any]) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.run(tensors)


def export(model: Callable[..., Any], arguments: Skeleton, tensors: Sequence[torch.Tensor]) -> Exported:
    modules = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}
    for name in modules:
        if re.search(r'["\\\n]', name):
            raise Error(f"torch cannot export the module {name!r}. Rename it without quotes or backslashes.")
    seen: dict[str, Any] = {}

    def run(inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        args, kwargs = arguments.fill(iter(inputs))
        with _rebindings(modules) as (buffers, attributes), _NoteLines():
            result = model(*args, **kwargs)
        skeleton, outputs = flatten(result, "output")
        seen.update(result=skeleton, rebound_buffers=list(buffers), rebound_attributes=attributes)
        return (*outputs.values(), *buffers.values())

    # Fresh tensors, as export would silently merge two arguments that are the same one.
    examples = tuple(torch.empty(x.shape, dtype=x.dtype, device=x.device) for x in tensors)
    with _one_at_a_time, _quietly(), torch.inference_mode(False), torch.no_grad(), preserve_node_meta():
        try:
            program = _decomposed(torch.export.export(_Wrapper(model, run), examples, strict=False))
        except _DATA_ERRORS as error:
            raise data_dependence_error(failing_line(error) or current_line()) from None
    return Exported(program, **seen)


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    """Down to the ops that we translate, each of which remembers the op that the user called."""
    for module in program.graph_module.modules():
        if not isinstance(module, torch.fx.GraphModule):
            continue
        for node in module.graph.nodes:
            if isinstance(node.target, torch._ops.OpOverload):
                node.meta["custom"] = {**node.meta.get("custom", {}), OP_KEY: node.target._schema.name}
        if module is not program.graph_module:
            # Only an interpreted autocast region passes its annotations on.
            module.forward = torch.fx.Interpreter(module).run
    table = torch.export.default_decompositions()
    for name in TRANSLATIONS:
        packet, overload = name.split(".")
        if (op := getattr(getattr(torch.ops.aten, packet), overload)) in table:
            table.pop(op)
    decomposed: ExportedProgram = program.run_decompositions(table)
    return decomposed


@contextlib.contextmanager
def _rebindings(modules: dict[str, torch.nn.Module]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Export drops some assignments to a module's tensors without a word, so we note them ourselves."""
    before = [(f"{name}." if name else "", m, dict(m._buffers), dict(vars(m))) for name, m in modules.items()]
    buffers: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    yield buffers, attributes
    for prefix, module, old_buffers, old_attributes in before:
        for name, old in old_buffers.items():
            new = module._buffers.get(name)
            if old is not None and new is not old:
                if new is None or (new.shape, new.dtype) != (old.shape, old.dtype):
                    raise Error(
                        f"forward changes the shape or type of the buffer {prefix}{name}. Keep both fixed."
                    )
                buffers[prefix + name] = new
            module._buffers[name] = old
        for name, old in old_attributes.items():
            if isinstance(old, torch.Tensor) and vars(module).get(name) is not old:
                attributes[prefix + name] = old


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Torch warns of its own deprecations, and logs whole graphs before errors that we reword."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()) as printed:
            warnings.filterwarnings("ignore", module=r"torch\b|copyreg|contextlib")
            yield
        sys.stderr.write(printed.getvalue())
    finally:
        logging.disable(level)
