"""The simulated chips with one compiled program on them, seen from torch's side."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, TypeAlias

import torch
from numpy.typing import NDArray

from ...compiler.executable import Executable
from ...compiler.frontend import (
    TILE_TYPES,
    TORCH_TYPES,
    Arguments,
    byte_span,
    from_storage,
    owner_of,
    require_independent,
    to_storage,
)
from ...simulator.execution import Machine, RngState
from ...simulator.pages import SparePages
from ...tiles.errors import Error
from ...tiles.numbers import DType
from ...tiles.program.steps import HostCall, HostCopy, Op
from ...tiles.program.vertices import Custom
from ..annotations.vertices import require_loadable
from ..compiled import CompiledCall
from ..saving.file import Saved

States: TypeAlias = dict[str, list[torch.Tensor]]  # by name, for each replica


@dataclass(frozen=True)
class Outcome:
    tensors: list[torch.Tensor]  # of the result
    anchors: dict[str, torch.Tensor]


class Device:
    """Uses as many host threads as torch does."""

    def __init__(self, compiled: CompiledCall, spare: SparePages | None = None) -> None:
        compiled.require_fit()
        self.compiled, self._executable = compiled, compiled.executable
        self._program = compiled.executable.program
        self._machine = Machine(self._program, partial(_run_kernel, compiled), spare)
        self.copies, self._outputs = self._machine.copies, self._program.outputs
        self._is_blank = True  # the tiles' memories start as zeros

    def load_weights(self, states: States, only: Collection[str] | None = None) -> None:
        """As they are now, but for `states`, which take the place of the model's own."""
        by_replica = [
            {name: own[replica % len(own)] for name, own in states.items()}
            for replica in range(max(map(len, states.values()), default=1))
        ]
        was_blank, self._is_blank = self._is_blank, False
        for copy in self._program.weights:
            name = self._executable.state_names[copy.key]
            if was_blank and name and name not in states and self.compiled.is_zeros(copy.key):
                continue
            if only is None or name in only:
                values = [_weight(self.compiled, copy, own) for own in by_replica]
                for replica in range(self._program.replicas):
                    self._write(copy, values[replica % len(values)], replica)

    def read_states(self, only: Collection[str] | None = None) -> States:
        states, totals, replicas = (
            self._executable.states,
            self._executable.totals,
            range(self._program.replicas),
        )
        # What an optimizer changes is equal in all replicas.
        return {
            name: [self.read(copy, n) for n in (replicas if copy.region.buffer.category == "state" else [0])]
            for name, copy in states.items()
            if name not in totals and (only is None or name in only)
        }

    def call(
        self, arguments: Arguments, rng: RngState, before: Callable[[int], None] | None = None
    ) -> Outcome:
        executable, program = self._executable, self._program
        require_separate(arguments, executable.changed_inputs)
        _require_unshared(arguments, executable)
        self.clear_totals()

        def micro_batch(iteration: int, replica: int) -> list[torch.Tensor]:
            return list(arguments.micro_batch(*executable.batching.part(iteration, replica)).tensors.values())

        def feed(copies: Sequence[HostCopy], iteration: int, replica: int) -> list[NDArray[Any]]:
            tensors = micro_batch(iteration, replica)
            return [_as_copied(copy, tensors[copy.key]) for copy in copies]

        arrays = self._machine.call(feed, self._on_host, rng, torch.get_num_threads(), before)
        results = {c.key: [from_storage(own, c.region.dtype) for own in arrays[c.key]] for c in self._outputs}
        # Only now, as a later stage than the one that changes an input may fetch its old value.
        for key, index in enumerate(executable.changed_inputs, len(executable.result_types)):
            for number, x in enumerate(results.get(key, ())):
                micro_batch(*divmod(number, program.replicas))[index].detach().copy_(x)

        def joined(key: int) -> torch.Tensor:
            # An empty tensor takes no room on the tiles, and has no copy.
            output = executable.outputs[key]
            count = program.iterations // output.period * program.replicas
            return concatenated(results.get(key) or [torch.empty(output.shape)] * count)

        anchors = enumerate(executable.anchors, len(executable.result_types) + len(executable.changed_inputs))
        tensors = [joined(key).to(getattr(torch, name)) for key, name in enumerate(executable.result_types)]
        return Outcome(tensors, {name: joined(key) for key, name in anchors})

    def enter(
        self, entry_point: str, inputs: Mapping[str, torch.Tensor], rng: RngState
    ) -> list[torch.Tensor]:
        """Runs one entry point of the program, and gives its outputs."""
        names = list(self.compiled.arguments.tensors)

        def feed(copies: Sequence[HostCopy], *_: int) -> list[NDArray[Any]]:
            return [_as_copied(copy, inputs[names[copy.key]]) for copy in copies]

        arrays = self._machine.call(feed, self._on_host, rng, torch.get_num_threads(), None, entry_point)
        return [from_storage(x, copy.region.dtype) for copy in self._outputs for x in arrays[copy.key]]

    def clear_totals(self) -> None:
        if self._executable.totals:
            self.load_weights({}, only=self._executable.totals)

    def send(self, inputs: Sequence[HostCopy], tensors: Sequence[torch.Tensor]) -> None:
        """To every replica."""
        for copy, replica in product(inputs, range(self._program.replicas)):
            self._write(copy, tensors[copy.key], replica)

    def run(self, ops: Sequence[Op], seed: int) -> None:
        self._machine.run(ops, torch.get_num_threads(), [seed] * self._program.replicas, self._on_host)

    def _on_host(self, call: HostCall, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        sent = map(from_storage, arrays, (copy.region.dtype for copy in call.sends))
        results = self.compiled.host_function(call.function)(*sent)
        return [as_array(x, TILE_TYPES[x.dtype], "A CPU function's result") for x in results]

    def read(self, copy: HostCopy, replica: int = 0) -> torch.Tensor:
        return from_storage(self._machine.read(copy, replica, torch.get_num_threads()), copy.region.dtype)

    def _write(self, copy: HostCopy, tensor: torch.Tensor, replica: int) -> None:
        self._machine.write(copy, _as_copied(copy, tensor), replica, torch.get_num_threads())


def spare_pages(model: Callable[..., Any]) -> SparePages:
    """For the device of a model that is about to be compiled."""
    weights = (x for x in owner_of(model).parameters() if type(x) is torch.nn.Parameter and x.is_cpu)
    return SparePages(sum(x.numel() * x.element_size() for x in weights))


def _run_kernel(compiled: CompiledCall, op: Op, vertex: Custom, arrays: list[NDArray[Any]]) -> NDArray[Any]:
    operands, dtype = list(map(from_storage, arrays, vertex.dtypes)), vertex.dtypes[-1]
    try:
        return to_storage(
            compiled.kernel(vertex.name)(operands, vertex.widths[-1], TORCH_TYPES[dtype]), dtype
        )
    except Error as error:
        place = op.origins[0].place if op.origins else op.name
        raise Error(f"{error} It had one tile's rows, of the call at {place}.") from error.__cause__


def as_array(tensor: torch.Tensor, dtype: DType, name: str) -> NDArray[Any]:
    if tensor.is_meta:
        raise Error(
            f"{name} is on the meta device and has no values. Load real ones, or use tilesim.estimate."
        )
    return to_storage(tensor, dtype)


def _as_copied(copy: HostCopy, tensor: torch.Tensor) -> NDArray[Any]:
    return as_array(tensor, copy.region.dtype, copy.region.buffer.name)


def _weight(compiled: CompiledCall, copy: HostCopy, states: Mapping[str, torch.Tensor]) -> torch.Tensor:
    name = compiled.executable.state_names[copy.key]
    if name in compiled.executable.totals:
        return torch.zeros(copy.whole_shape)
    return compiled.weight(copy.key, states)


def snapshot(
    compiled: CompiledCall,
    states: Mapping[str, torch.Tensor],
    with_weights: bool = True,
    rng: RngState | None = None,
) -> Saved:
    """What a file holds."""
    if compiled.executable.program.stages[0].entry_point:
        raise Error(
            "A program of generate() cannot be saved, as it needs the model's own Python to drive it."
        )
    require_independent(compiled.result)
    compiled.require_fit()
    if with_weights and None in compiled.executable.printers:
        raise Error(
            "The model calls a CPU function, and a file holds no Python code. Save it with "
            "export_model=False, and load it into the wrapped model with loadExecutable."
        )
    for name in compiled.executable.program.kernel_names if with_weights else ():
        require_loadable(name, compiled.kernel(name))
    copies = compiled.executable.program.weights if with_weights else ()
    weights = [_as_copied(copy, _weight(compiled, copy, states)) for copy in copies]
    parts = compiled.executable, compiled.arguments, compiled.result, weights if with_weights else None
    return Saved(*parts, compiled.graph_text(None), (rng.seed, rng.iterations) if rng else None)


def concatenated(results: Sequence[torch.Tensor]) -> torch.Tensor:
    """The results of several iterations, along the first axis. Scalars become a vector."""
    return results[0] if len(results) == 1 else torch.cat(torch.atleast_1d(list(results)))


def require_separate(arguments: Arguments, changed: Sequence[int]) -> None:
    """On the CPU, a change to one argument would show through another that shares its memory."""
    spans = [(name, *byte_span(tensor)) for name, tensor in arguments.tensors.items()] if changed else []
    for name, start, end in (spans[index] for index in changed):
        for other, other_start, other_end in spans:
            if other != name and max(start, other_start) < min(end, other_end):
                raise Error(
                    f"The model changes {name} in place, and {other} shares its memory. Pass a clone."
                )


def _require_unshared(arguments: Arguments, executable: Executable) -> None:
    """Every micro-batch gets the whole of a default, and none would see what another does to it."""
    changed = arguments.defaults & {[*arguments.tensors][index] for index in executable.changed_inputs}
    if changed and executable.program.micro_batches > 1:
        raise Error(
            f"The model changes its default {min(changed)} in place, which micro-batches cannot pass on to "
            "one another. Make it a buffer, with register_buffer."
        )
