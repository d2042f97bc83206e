"""Captures one call of a model: its graph, and where the model's tensors and functions belong in that."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import torch

from ...tiles.errors import Error
from ..graph import Graph, Node
from ..hints import Mark
from .arguments import Arguments
from .dtypes import APPROXIMATED
from .module_state import model_lock, owner_of
from .modules import blocks_by_path, is_container
from .recorder.assembly import Assembly
from .recorder.errors import NeedsTraceError, in_forward
from .recorder.run import Overlaps, Run, record
from .recorder.sizes import require_few_elements
from .recorder.tape import Entry, RealTensor
from .script.replay import Replay
from .script.tracing import Traced, needs_trace
from .structure import Skeleton


@dataclass(frozen=True)
class Captured:
    """The graph's outputs are the tensors of the result, and then the inputs that the call changes."""

    graph: Graph
    result: Skeleton
    result_types: tuple[torch.dtype, ...]
    changed_inputs: tuple[int, ...]
    rebound_buffers: tuple[str, ...]  # those changed by assignment, and not in place
    model_tensors: Mapping[str, Callable[[], torch.Tensor]]  # fetches each one's present value
    approximated: tuple[torch.dtype, ...]  # the types in it that the tiles compute as float32
    types: frozenset[torch.dtype]  # of all its tensors
    host_functions: tuple[Callable[..., Sequence[torch.Tensor]], ...]
    blocks: Mapping[Node, Mark]  # for the ops that are in one
    overlaps: Overlaps
    called_modules: frozenset[str]  # their paths; not of a container that the model only iterates over
    buffer_names: Mapping[str, Sequence[str]]  # for each name of a buffer, all that it has
    is_module: bool = True  # and not a function that calls some
    is_quantized: bool = False  # if so, the program itself holds weights and scales

    def every_name_of(self, buffers: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for buffer in buffers for name in self.buffer_names[buffer])


def capture(
    model: Callable[..., Any], arguments: Arguments, float_type: torch.dtype | None = None
) -> Captured:
    """With `float_type`, the graph is that of the model after `model.to(float_type)`, to be priced only."""
    for name, x in arguments.tensors.items():
        require_few_elements(name, x.shape)
    with model_lock:
        return _capture(model, arguments, float_type)


def _capture(model: Callable[..., Any], arguments: Arguments, float_type: torch.dtype | None) -> Captured:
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
                captured = _captured(owner, record(model, owner, arguments, float_type))
                return replace(captured, is_module=owner is getattr(model, "__self__", model))
        with in_forward():
            replay = Traced(model, arguments)
    captured = _captured(owner, record(replay, replay.owner, arguments, float_type))
    return replace(
        captured,
        blocks=blocks_by_path(captured.graph, owner),
        called_modules=frozenset(path for path, module in owner.named_modules() if not is_container(module)),
        is_quantized=replay.is_quantized,
    )


def _captured(model: torch.nn.Module, run: Run) -> Captured:
    assembly, twins, unnamed = Assembly(run.tape, run.whole), _names_of_one_tensor(model), count()
    real = {x: x.op.tensor for x in run.tape.real if x in assembly.readers and isinstance(x.op, RealTensor)}
    known = {id(x): (number, name) for number, (name, x) in reversed([*enumerate(run.tensors.items())])}
    names: dict[Entry, str] = {}
    model_tensors: dict[str, Callable[[], torch.Tensor]] = {}
    for entry in sorted(real, key=lambda entry: known.get(id(real[entry]), (len(run.tensors), ""))):
        x, fetch = real[entry], partial(_itself, real[entry])
        if id(x) in known:
            name = known[id(x)][1]
            fetch = partial(operator.attrgetter(name), model)
        else:
            name = f"lifted_tensor_{next(unnamed)}"
        others = {own: partial(operator.attrgetter(own), model) for own in twins.get(name, ()) if own != name}
        names[entry], model_tensors[name] = (
            name,
            partial(_as_compiled, name, fetch, entry.shape, x.dtype, others),
        )

    types = dict.fromkeys(entry.dtype for entry in (*run.inputs, *assembly.readers) if entry.dtype)
    results = run.whole.outputs[: len(run.whole.outputs) - len(run.changed_inputs)]
    return Captured(
        assembly.graph(names, run.inputs),
        run.result,
        tuple(entry.dtype for entry in results if entry.dtype),
        run.changed_inputs,
        run.rebound_buffers,
        model_tensors,
        tuple(dtype for dtype in APPROXIMATED if dtype in types),
        frozenset(types),
        run.host_functions,
        assembly.blocks,
        run.overlaps,
        run.called_modules,
        {name: twins[name] for name, _ in model.named_buffers(remove_duplicate=False)},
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
