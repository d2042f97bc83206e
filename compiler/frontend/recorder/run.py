"""Runs a model under the recorder, and works out what the call gives and what it changes."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ....tiles.errors import Error
from ...ir.captured import Overlaps
from ...ir.ops import Input
from ..calls.arguments import Arguments
from ..calls.changes import observed_call
from ..calls.structure import TreeSpec
from ..kernel import RowKernel
from ..module_state import Snapshot, plain_tensors, reassigned_error
from .backward import RecordedBackward, record_backward
from .errors import in_forward
from .experts import with_dense_experts
from .fake_quantization import quantizer_settings
from .in_place import require_shapes_restored
from .memory import FakeMemory, byte_span
from .recording import Recording
from .stand_ins import STAND_INS
from .tape import Body, Entry, Tape
from .training_forms import TRAINING_STAND_INS


@dataclass(frozen=True)
class Run:
    tape: Tape
    inputs: list[Entry]  # and the states that entry points share
    whole: Body  # gives the tensors of the result, the inputs that the call changes, and any gradients
    result: TreeSpec
    changed_inputs: tuple[int, ...]
    rebound_buffers: tuple[str, ...]
    tensors: dict[str, Tensor]  # those that are attributes of the model's modules, by path
    host_functions: tuple[Callable[..., Sequence[Tensor]], ...]
    kernels: dict[str, RowKernel]
    overlaps: Overlaps
    called_modules: frozenset[str]
    backward: RecordedBackward | None


@contextlib.contextmanager
def for_training() -> Iterator[None]:
    """Open around a recording that trains. Its random ops draw their keys from torch's generator."""
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
        yield


def record(
    model: Callable[..., Any],
    owner: torch.nn.Module,
    arguments: Arguments,
    float_type: torch.dtype | None,
    trains: bool,
) -> Run:
    named = *owner.named_parameters(remove_duplicate=False), *owner.named_buffers(remove_duplicate=False)
    registered = dict(pair for name, x in named for pair in plain_tensors(x, name))
    if any(map(torch.nn.parameter.is_lazy, registered.values())):
        raise Error("The model has lazy layers without weights yet. Call it once on the CPU first.")
    snapshot = Snapshot(model, owner)
    weights = {id(x): name for name, x in snapshot.weights.items()}
    stand_ins = STAND_INS | (TRAINING_STAND_INS if trains else {})
    unreadable = set(map(id, registered.values())) - set(map(id, quantizer_settings(owner)))
    recording = Recording(owner, weights, unreadable, stand_ins, float_type, trains)
    backward: RecordedBackward | None = None
    memory, inputs, fakes = recording.memory, list[Entry](), list[Tensor]()
    for index, (name, x) in enumerate(arguments.tensors.items()):
        inputs.append(Entry(Input(index, name), (), tuple(x.shape), x.dtype))
        fakes.append(memory.fake(x.shape, x.stride(), x.dtype))
        memory.allocate(fakes[-1], inputs[-1], (), x)

    def recorded(*args: Any, **kwargs: Any) -> Any:
        nonlocal backward
        with recording.running():
            with in_forward(), with_dense_experts(owner):
                result = model(*args, **kwargs)
            if trains and not backward:
                backward = record_backward(recording, dict(owner.named_parameters()), result)
            return result

    def call() -> tuple[TreeSpec, dict[str, Tensor]]:
        return observed_call(recorded, arguments, fakes, snapshot.holds)

    try:
        result, outputs = call()
        require_shapes_restored(recording.dispatcher)
        rebound, stored = snapshot.rebound_buffers(memory.twin), _stored(memory, snapshot)
        for name in stored.keys() & snapshot.tensors.keys():
            if recording.has_read(snapshot.tensors[name]):
                raise _hidden_state_error(name)
        gradients = backward.gradients if backward else {}
        updates = _changed_in_place(recording, registered, snapshot, gradients)
        updates |= {memory.first_value(registered[name]): memory.read(x) for name, x in rebound.items()}
        _refuse_stale_reads(recording, updates, snapshot)
        updates |= {first: memory.read(x) for first, x in recording.states if memory.alias(x).storage.version}
        changed = {n: memory.read(x) for n, x in enumerate(fakes) if memory.alias(x).storage.version}
        run = Run(
            recording.tape,
            [*inputs, *(first for first, _ in recording.states)],
            Body(
                (),
                [*map(memory.read, outputs.values()), *changed.values(), *gradients.values()],
                [pair for pair in updates.items() if all(pair[0].shape)],
            ),
            result,
            tuple(changed),
            tuple(rebound),
            registered | snapshot.attributes,
            tuple(recording.host_functions),
            dict(recording.kernels),
            _overlaps(recording, fakes, list(outputs.values())),
            frozenset(recording.modules.entered.values()),
            backward,
        )
        if rebound or stored.keys() - snapshot.tensors.keys():
            _check_next_call(recording, snapshot, call, {name: registered[name] for name in rebound})
        memory.follow_arrays()
    finally:
        snapshot.restore()
    return run


def _stored(memory: FakeMemory, snapshot: Snapshot) -> dict[str, Tensor]:
    return snapshot.stored_tensors(memory.twin) | memory.gradients()


def _changed_in_place(
    recording: Recording, registered: dict[str, Tensor], snapshot: Snapshot, trained: Collection[Entry]
) -> dict[Entry, Entry]:
    """The first and the last value of each of the model's tensors that has changed, or is to be trained."""
    real, own = recording.memory.real, {id(x) for x in registered.values()}
    changed = {first: storage for first, storage in real.items() if storage.version or first in trained}
    names = {id(x): name for name, x in reversed((registered | snapshot.tensors).items())}
    neighbours: dict[int, list[Tensor]] = defaultdict(list)
    for x in (storage.outer for storage in real.values() if changed):
        if x is not None and x.layout == torch.strided and not x.is_meta:
            neighbours[x.untyped_storage().data_ptr()].append(x)
    for storage in changed.values():
        assert storage.outer is not None
        name = names.get(id(storage.outer), "an outer tensor")
        if id(storage.outer) not in own:
            raise Error(
                f"{storage.changed_at} changes {name} in place, but the change would be lost between calls. "
                "Make it a buffer, with register_buffer."
            )
        for other in neighbours[storage.outer.untyped_storage().data_ptr()]:
            if other is not storage.outer and _overlap(other, storage.outer):
                raise Error(
                    f"{name} and {names.get(id(other), 'another tensor')} share their memory, and "
                    f"{storage.changed_at or 'training'} changes one of them. Register it once, and take "
                    "views in forward."
                )
    return {first: storage.value for first, storage in changed.items()}


def _overlap(*pair: Tensor) -> bool:
    starts, ends = zip(*map(byte_span, pair), strict=True)
    return bool(max(starts) < min(ends))


def _refuse_stale_reads(recording: Recording, updates: dict[Entry, Entry], snapshot: Snapshot) -> None:
    """The host has the model's own tensors, but none that the tiles change."""
    changed = {id(recording.memory.real[first].outer) for first in updates}
    for x, reader in recording.host_reads:
        if id(x) in changed:
            name = min(name for name, held in snapshot.tensors.items() if held is x)
            raise Error(f"{reader} reads {name}, whose value is on the tiles. Pass it as an argument.")


def _check_next_call(
    recording: Recording, snapshot: Snapshot, call: Callable[[], Any], replaced: dict[str, Tensor]
) -> None:
    """A stored tensor is harmless if the next call ignores it, or if it is a cache that never changes."""
    memory = recording.memory
    stored = {name: (x, memory.read(x)) for name, x in _stored(memory, snapshot).items()}
    moved = {id(x) for x in snapshot.rebound_buffers(memory.twin).values()}
    with recording.tape.discarding():
        call()
        after = _stored(memory, snapshot)
        for name, (x, value) in stored.items():
            changes = after.get(name) is not x or memory.read(x) is not value or value.reads_inputs
            if changes and recording.has_read(x):
                raise _hidden_state_error(name)
    for name, x in replaced.items():
        if id(x) not in moved and recording.has_read(x):
            raise reassigned_error("Buffer", f"{name}, which is also held in another place,")


def _overlaps(recording: Recording, *ends: Sequence[Tensor]) -> Overlaps:
    marked, copied = recording.overlapped, {id(x) for tensors in ends for x in tensors}
    inputs, outputs = (frozenset(n for n, x in enumerate(tensors) if id(x) in marked) for tensors in ends)
    return Overlaps(inputs, outputs, tuple(line for key, (_, line) in marked.items() if key not in copied))


def _hidden_state_error(name: str) -> Error:
    return Error(
        f"forward keeps a tensor in {name} and reads it in the next call, but it would be lost between "
        "calls. Make it a buffer that has its final shape from the start, with register_buffer."
    )
