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
from torch.fx.traceback import preserve_node_meta

from ...tiles.errors import Error
from ..translate import TRANSLATIONS
from .arguments import Arguments
from .frames import current_line, failing_line
from .origins import OP_KEY
from .recording import Call, Recording, data_dependence_error
from .structure import Skeleton, flatten

_DATA_ERRORS = (GuardOnDataDependentSymNode, DataDependentOutputException, DynamicOutputShapeException)

# Export swaps a model's tensors and torch's global modes while it runs.
_one_at_a_time = threading.RLock()


@dataclass(frozen=True)
class Exported:
    """The program returns the result's tensors, and then the new value of each rebound buffer."""

    program: ExportedProgram
    calls: list[Call]
    result: Skeleton
    rebound_buffers: list[str]
    rebound_attributes: dict[str, torch.Tensor]  # with the tensor that each held before


class _Wrapper(torch.nn.Module):
    """Gives export what it handles well: plain tensors in, and plain tensors out."""

    def __init__(self, model: Callable[..., Any], run: Callable[[Sequence[torch.Tensor]], Any]) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.run(tensors)


def export(model: Callable[..., Any], arguments: Arguments) -> Exported:
    modules = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}
    for name in modules:
        if re.search(r'["\\\n]', name):
            raise Error(f"torch cannot export the module {name!r}. Rename it without quotes or backslashes.")
    recording, seen = Recording(modules), dict[str, Any]()

    def run(inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        args, kwargs = arguments.fill(inputs)
        with _rebindings(modules) as (buffers, attributes), recording.running():
            result = model(*args, **kwargs)
        skeleton, outputs = flatten(result, "output")
        seen.update(result=skeleton, rebound_buffers=list(buffers), rebound_attributes=attributes)
        return (*outputs.values(), *buffers.values())

    # Fresh tensors, as export would silently merge two arguments that are the same one.
    examples = tuple(torch.empty(x.shape, dtype=x.dtype, device=x.device) for x in arguments.tensors.values())
    with _one_at_a_time, _quietly(), torch.inference_mode(False), torch.no_grad(), preserve_node_meta():
        try:
            program = _decomposed(torch.export.export(_Wrapper(model, run), examples, strict=False))
        except _DATA_ERRORS as error:
            raise data_dependence_error(failing_line(error) or current_line()) from None
    return Exported(program, recording.calls, **seen)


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
    before = {name: (dict(m._buffers), dict(m._parameters), dict(vars(m))) for name, m in modules.items()}
    buffers: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    try:
        yield buffers, attributes
        for path, module in modules.items():
            (old_buffers, old_parameters, old_attributes), prefix = before[path], f"{path}." if path else ""
            _rebound("Parameter", prefix, old_parameters, module._parameters)
            buffers |= _rebound("Buffer", prefix, old_buffers, module._buffers)
            for name, old in old_attributes.items():
                if isinstance(old, torch.Tensor) and vars(module).get(name) is not old:
                    attributes[prefix + name] = old
    finally:
        for path, module in modules.items():
            module._buffers.update(before[path][0])
            module._parameters.update(before[path][1])


def _rebound(kind: str, prefix: str, before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    changed = {
        name: after.get(name)
        for name, old in before.items()
        if old is not None and after.get(name) is not old
    }
    for name, new in changed.items():
        if new is None:
            raise Error(f"{kind} {prefix}{name} is removed from the model by forward. Keep it in place.")
        if kind == "Parameter" or (new.shape, new.dtype) != (before[name].shape, before[name].dtype):
            raise reassigned_error(kind, prefix + name)
    return {prefix + name: new for name, new in changed.items()}


def reassigned_error(kind: str, name: str) -> Error:
    return Error(
        f"{kind} {name} is reassigned within the model. Keep its shape and type, and change it in place, "
        "as with copy_()."
    )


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
