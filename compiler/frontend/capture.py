"""Captures one call of a model: its graph, and where the model's tensors and functions belong in that."""

import copy
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import count
from typing import Any

import torch

from ...tiles.errors import Error
from ..ir.captured import CapturedGraph
from ..ir.entry_points import entry_points_of
from ..ir.printer import Printer
from ..ir.training import Backward
from ..translate import FREE_OPS
from .calls.arguments import Arguments
from .calls.quantized import Codes
from .calls.structure import TreeSpec
from .dtypes import TILE_TYPES, type_name
from .frames import current_line
from .kernel import RowKernel
from .module_state import model_lock, name_of, owner_of
from .modules import blocks_by_path, is_container
from .recorder.assembly import Assembly
from .recorder.errors import NeedsTraceError, in_forward
from .recorder.memory import has_same_values
from .recorder.run import Run, for_training, record
from .recorder.sizes import require_few_elements
from .recorder.tape import Entry, RealTensor
from .sources.script.replay import Replay
from .sources.script.tracing import Traced, needs_trace


@dataclass(frozen=True, kw_only=True)
class CapturedModel(CapturedGraph):
    """With what ties the graph to the user's own objects."""

    result: TreeSpec
    rebound_buffers: tuple[str, ...]  # those changed by assignment, and not in place
    model_tensors: Mapping[str, Callable[[], torch.Tensor]]  # fetches each one's present value
    host_functions: tuple[Callable[..., Sequence[torch.Tensor]], ...]
    kernels: Mapping[str, RowKernel]
    read_values: tuple[tuple[str, Callable[[], torch.Tensor], torch.Tensor], ...]  # as Python read them

    def require_same_values(self) -> None:
        for name, fetch, value in self.read_values:
            now = _as_compiled(name, fetch, value.shape, value.dtype, {})
            if not has_same_values(now, value):
                raise Error(
                    f"{name} has changed since the model was compiled, when Python read its values. "
                    "Wrap the model in a new executor."
                )

    def without_model(self) -> CapturedGraph:
        return CapturedGraph(**{field.name: getattr(self, field.name) for field in fields(CapturedGraph)})


def capture(
    model: Callable[..., Any],
    arguments: Arguments,
    float_type: torch.dtype | None = None,
    trains: bool = False,
) -> CapturedModel:
    """With `float_type`, the graph is that of the model after `model.to(float_type)`, to be priced only."""
    for name, x in arguments.tensors.items():
        require_few_elements(name, x.shape)
    with model_lock:
        if float_type and isinstance(model, torch.jit.ScriptModule):  # its replay reads tensors in C++
            model, float_type = copy.deepcopy(model).to(float_type), None
        return _capture(model, arguments, float_type, trains)


def _capture(
    model: Callable[..., Any], arguments: Arguments, float_type: torch.dtype | None, trains: bool
) -> CapturedModel:
    owner = owner_of(model)
    if isinstance(model, Replay):
        replay, owner = model, model.original
    elif isinstance(model, torch.jit.ScriptModule | torch.ScriptFunction):
        replay = Replay(model)
    elif isinstance(model, torch.ScriptMethod):
        replay = Replay(owner, model.name, with_hooks=False)
    else:
        if not needs_trace(model, arguments):
            with suppress(NeedsTraceError):
                with for_training() if trains else nullcontext():
                    run = record(model, owner, arguments, float_type, trains)
                captured = _captured(owner, name_of(model), arguments, run)
                return replace(captured, is_module=owner is getattr(model, "__self__", model))
        with in_forward():
            replay = Traced(model, arguments)
    if trains:
        raise Error(
            f"The model called at {current_line()} is or holds a TorchScript or quantized module, which "
            "cannot be trained. Train the eager float model."
        )
    captured = _captured(
        owner, name_of(model), arguments, record(replay, replay.owner, arguments, float_type, False)
    )
    return replace(
        captured,
        blocks=blocks_by_path(captured.graph, owner),
        called_modules=frozenset(path for path, module in owner.named_modules() if not is_container(module)),
        is_quantized=replay.is_quantized,
    )


def _captured(model: torch.nn.Module, model_name: str, arguments: Arguments, run: Run) -> CapturedModel:
    assembly, twins, unnamed = Assembly(run.tape, run.whole), _names_of_one_tensor(model), count()
    real = {x: x.op.tensor for x in run.tape.real if x in assembly.readers and isinstance(x.op, RealTensor)}
    known = {id(x): (number, name) for number, (name, x) in reversed([*enumerate(run.tensors.items())])}
    names: dict[Entry, str] = {}
    model_tensors: dict[str, Callable[[], torch.Tensor]] = {}

    def found(x: torch.Tensor) -> tuple[str, Callable[[], torch.Tensor]]:
        if id(x) in known:
            return known[id(x)][1], partial(operator.attrgetter(known[id(x)][1]), model)
        return f"lifted_tensor_{next(unnamed)}", partial(_itself, x)

    for entry in sorted(real, key=lambda entry: known.get(id(real[entry]), (len(run.tensors), ""))):
        x = real[entry]
        name, fetch = found(x)
        others = {own: partial(operator.attrgetter(own), model) for own in twins.get(name, ()) if own != name}
        names[entry], model_tensors[name] = (
            name,
            partial(_as_compiled, name, fetch, entry.shape, x.dtype, others),
        )

    types = {entry.dtype for entry in (*run.inputs, *assembly.readers) if entry.dtype}
    graph = assembly.graph(names, [*run.inputs, *([run.backward.seed] if run.backward else [])])
    backward, after_results = None, len(run.changed_inputs)
    if recorded := run.backward:
        weights = tuple(names[x] for x in recorded.gradients)
        checkpoints = assembly.labels(recorded.checkpoints)
        backward = Backward(
            weights, TILE_TYPES[recorded.loss_type], checkpoints, recorded.notes, assembly.served()
        )
        after_results += len(weights)
    results = run.whole.outputs[: len(run.whole.outputs) - after_results]
    return CapturedModel(
        graph=graph,
        backward=backward,
        entry_points=entry_points_of(graph, marks, FREE_OPS) if (marks := assembly.entry_points) else None,
        name=model_name,
        batched_inputs={name: tuple(x.shape) for name, x in arguments.batched.items()},
        result_types=tuple(type_name(entry.dtype) for entry in results if entry.dtype),
        types=frozenset(map(type_name, types)),
        changed_inputs=run.changed_inputs,
        printers=tuple(own if isinstance(own, Printer) else None for own in run.host_functions),
        blocks=assembly.blocks,
        overlaps=run.overlaps,
        called_modules=run.called_modules,
        buffer_names={name: twins[name] for name, _ in model.named_buffers(remove_duplicate=False)},
        returns_quantized=run.result.holds(Codes),
        result=run.result,
        rebound_buffers=run.rebound_buffers,
        model_tensors=model_tensors,
        host_functions=run.host_functions,
        kernels=run.kernels,
        read_values=tuple(
            (*found(x.op.tensor), value)
            for x, value in run.tape.values.items()
            if isinstance(x.op, RealTensor)
        ),
    )


def _itself(x: torch.Tensor) -> torch.Tensor:
    return x


def _names_of_one_tensor(model: torch.nn.Module) -> dict[str, list[str]]:
    """For each name of a parameter or a buffer, all that it has. The graph reads it by only one of them."""
    names: dict[int, list[str]] = defaultdict(list)
    for named in (model.named_parameters, model.named_buffers):
        for name, x in named(remove_duplicate=False):
            names[id(x)].append(name)
    return {name: group for group in names.values() for name in group}


def _as_compiled(
    name: str,
    fetch: Callable[[], torch.Tensor],
    shape: tuple[int, ...],
    dtype: torch.dtype,
    twins: Mapping[str, Callable[[], torch.Tensor]],
) -> torch.Tensor:
    """The tensor's present value, if the program still suits it."""

    def changed(how: str) -> Error:
        return Error(f"{name} {how} since the model was compiled. Wrap the model in a new executor.")

    if (tensor := _if_present(fetch)) is None:
        raise changed("has been removed")
    if tensor.shape != shape:
        raise changed(f"has changed its shape from {list(shape)} to {list(tensor.shape)}")
    if tensor.dtype != dtype:
        raise changed(f"has changed its type from {dtype} to {tensor.dtype}")
    for twin, fetch_twin in twins.items():
        # Equal values will do: `load_state_dict(assign=True)` makes two tensors of one.
        if (other := _if_present(fetch_twin)) is not tensor and (other is None or not other.equal(tensor)):
            raise changed(f"has been untied from {twin}")
    return tensor


def _if_present(fetch: Callable[[], torch.Tensor]) -> torch.Tensor | None:
    try:
        return fetch()
    except AttributeError:
        return None
