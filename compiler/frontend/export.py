"""Runs a model on tensors without values, and records its ATen ops with the user's lines."""

import contextlib
import io
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import UnsupportedOperatorException
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import PendingUnbackedSymbolNotFound
from torch.fx.traceback import preserve_node_meta
from torch.multiprocessing.reductions import StorageWeakRef

from ...tiles.errors import WAYS_AROUND, Error, UnsupportedOpError
from ...tiles.locks import Lock
from .arguments import Arguments
from .changes import observed_call
from .decompositions import decomposed
from .frames import current_line, failing_line
from .module_state import Snapshot, reassigned_error
from .origins import OP_KEY, Notes, own_name
from .recording import DATA_ERRORS, Call, Recording, data_dependence_error
from .stand_ins import STAND_INS, torch_adapted
from .strides import read_storage_densely, refuse_lost_offsets
from .structure import Skeleton
from .writes import guard_writes

IN_FORWARD = "Raised by the model while tilesim captured it."
_FROM_CAPTURE = re.compile(r"Fake ?Tensor|not allocated|not implemented for tilesim::|vmap: .*\.item\(\)")
_NO_FAKE_KERNEL = re.compile(r"no fake impl registered for <CustomOpDef\((.+?)\)>")

# Export swaps a model's tensors and torch's global modes while it runs. Hold this to use a model's tensors.
one_at_a_time = Lock()


@contextlib.contextmanager
def in_forward() -> Iterator[None]:
    """Around the model's own code."""
    try:
        yield
    except Exception as error:
        error.add_note(IN_FORWARD)
        raise


def is_from_forward(error: Exception) -> bool:
    return IN_FORWARD in getattr(error, "__notes__", ())


@dataclass(frozen=True)
class Overlaps:
    """The tensors whose host copies the model wants to overlap with its work."""

    inputs: frozenset[int]
    outputs: frozenset[int]
    strays: tuple[str, ...]  # the lines that mark some other tensor


@dataclass(frozen=True)
class Exported:
    """The program returns the result's tensors, and then the new value of each rebound buffer."""

    program: ExportedProgram
    calls: list[Call]
    host_functions: list[Callable[..., Sequence[torch.Tensor]]]
    result: Skeleton
    overlaps: Overlaps
    rebound_buffers: list[str]


class _Wrapper(torch.nn.Module):
    """Gives export what it handles well: plain tensors in, and plain tensors out."""

    def __init__(self, owner: torch.nn.Module, run: Callable[[Sequence[torch.Tensor]], Any]) -> None:
        super().__init__()
        self.model, self.run = owner, run

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.run(tensors)


class _ProbeDoneError(Exception):
    """Ends a trace that served only as a test."""


class _Tracer:
    def __init__(self, model: Callable[..., Any], owner: torch.nn.Module, arguments: Arguments) -> None:
        self._model, self._owner, self._arguments = model, owner, arguments
        self._modules = dict(owner.named_modules())
        self._real_buffers = dict(owner.named_buffers())

    def export(self, examples: tuple[torch.Tensor, ...]) -> Exported:
        program = torch.export.export(_Wrapper(self._owner, self._run), examples, strict=False)
        if self._stores_anew:
            with contextlib.suppress(_ProbeDoneError):
                torch.export.export(_Wrapper(self._owner, self._probe), examples, strict=False)
        notes = Notes(self._seen[0])
        refuse_lost_offsets(program, self._arguments.tensors.values(), notes)
        program = _decomposed(program, notes)
        self._refuse_stale_reads(program)
        for module in program.graph_module.modules():
            if isinstance(module, torch.fx.GraphModule):
                read_storage_densely(module, notes)
        return Exported(program, *self._seen)

    def _refuse_stale_reads(self, program: ExportedProgram) -> None:
        """The host has the model's own tensors, but none that the tiles compute or change."""
        changed = {own_name(spec.target or "") for spec in program.graph_signature.output_specs}
        for names, reader in self._host_reads:
            if not names or names & {*changed, *self._seen[-1]}:
                what = min(names, default="an outer tensor")
                raise Error(f"{reader} reads {what}, whose value is on the tiles. Pass it as an argument.")

    def _call(
        self, inputs: Sequence[torch.Tensor], recording: Recording, snapshot: Snapshot
    ) -> tuple[Skeleton, dict[str, torch.Tensor]]:
        def recorded(*args: Any, **kwargs: Any) -> Any:
            with in_forward(), recording.running():
                return self._model(*args, **kwargs)

        return observed_call(recorded, self._arguments, inputs, snapshot.holds)

    def _swapped(self) -> dict[int, torch.Tensor]:
        traced = dict(self._owner.named_buffers(remove_duplicate=False))
        return {id(x): traced[name] for name, x in self._real_buffers.items() if traced[name] is not x}

    def _run(self, inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        snapshot, swapped = Snapshot(self._model, self._owner), self._swapped()
        recording = Recording(self._modules, inputs, STAND_INS, swapped)
        try:
            skeleton, outputs = self._call(inputs, recording, snapshot)
            buffers, stored = snapshot.rebound_buffers(), snapshot.stored_tensors()
        finally:
            snapshot.restore()
        for name in stored.keys() & snapshot.tensors.keys():
            old = swapped.get(id(snapshot.tensors[name]), snapshot.tensors[name])
            if old is not stored[name] and recording.has_read(old):  # `+=` stores the same tensor again
                raise _hidden_state_error(name)
        for name in buffers:
            if id(self._real_buffers.get(name)) in recording.aliased:
                raise reassigned_error("Buffer", f"{name}, which is also held in another place,")
        self._host_reads = [
            ({name for name, held in snapshot.tensors.items() if held is x}, reader)
            for x, reader in recording.host_reads
        ]
        self._stores_anew = bool(stored.keys() - snapshot.tensors.keys())
        overlaps = _overlaps(recording, inputs, list(outputs.values()))
        self._seen = recording.calls, recording.host_functions, skeleton, overlaps, list(buffers)
        return (*outputs.values(), *buffers.values())

    def _probe(self, inputs: Sequence[torch.Tensor]) -> None:
        """A stored tensor is harmless if the next call ignores it, or if it is a cache that never changes."""
        snapshot = Snapshot(self._model, self._owner)
        first, second = (Recording(self._modules, inputs, STAND_INS, self._swapped()) for _ in range(2))
        try:
            self._call(inputs, first, snapshot)
            stored = {name: (x, x._version) for name, x in snapshot.stored_tensors().items()}
            self._call(inputs, second, snapshot)
            after = snapshot.stored_tensors()
        finally:
            snapshot.restore()
        for name, (x, version) in stored.items():
            changes = after.get(name) is not x or x._version != version or first.depends_on_inputs(x)
            if changes and second.has_read(x):
                raise _hidden_state_error(name)
        raise _ProbeDoneError


def _overlaps(recording: Recording, *ends: Sequence[torch.Tensor]) -> Overlaps:
    marked, copied = recording.overlapped, {id(x) for tensors in ends for x in tensors}
    inputs, outputs = (frozenset(n for n, x in enumerate(tensors) if id(x) in marked) for tensors in ends)
    return Overlaps(inputs, outputs, tuple(line for key, (_, line) in marked.items() if key not in copied))


def _hidden_state_error(name: str) -> Error:
    return Error(
        f"forward keeps a tensor in {name} and reads it in the next call, but it would be lost between "
        "calls. Make it a buffer that has its final shape from the start, with register_buffer."
    )


def export(model: Callable[..., Any], owner: torch.nn.Module, arguments: Arguments) -> Exported:
    for name, _ in owner.named_modules():
        if re.search(r'["\\\n]', name):
            raise Error(f"torch cannot export the module {name!r}. Rename it without quotes or backslashes.")
    held = [*owner.parameters(), *owner.buffers()]
    if any(map(torch.nn.parameter.is_lazy, held)):
        raise Error("The model has lazy layers without weights yet. Call it once on the CPU first.")
    for name, x in owner.named_parameters():
        if x.layout not in (torch.strided, torch.sparse_coo):  # export would abort the process
            raise Error(f"The tiles hold no sparse tensors such as {name}. Store it dense, with to_dense().")
    # The examples have no values either way, and torch wants them where the weights are.
    device = "meta" if any(x.is_meta for x in held) else held[0].device if held else None
    with (
        one_at_a_time,
        quietly(),
        torch.inference_mode(any(x.is_inference() for x in held)),
        torch.no_grad(),
        preserve_node_meta(),
        torch_adapted(),
    ):
        # Fresh tensors, as export would silently merge two arguments that are the same one.
        examples = tuple(
            torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device or x.device)
            for x in arguments.tensors.values()
        )
        try:
            return _Tracer(model, owner, arguments).export(examples)
        except Error:
            raise
        except Exception as error:
            raise _shared_state_error(error, owner) or _reworded(error) from None


def _shared_state_error(error: Exception, owner: torch.nn.Module) -> Error | None:
    """Torch fails with no word of the cause, when a buffer that changes is also seen under another name."""
    if "expected compiled_fn to be GraphModule" not in str(error):
        return None
    first_names: dict[StorageWeakRef, str] = {}
    for name, x in owner.named_buffers(remove_duplicate=False):
        if (first := first_names.setdefault(StorageWeakRef(x.untyped_storage()), name)) != name:
            return Error(
                f"Buffers such as {first} and {name} share their memory, and forward changes one of them. "
                "Register it once, and pass it to the modules that need it."
            )
    return None


def _reworded(error: Exception) -> Exception:
    """The model's own faults pass unchanged. Those that come only from capturing it become ours."""
    line, reason = failing_line(error) or current_line(), str(error).strip().partition("\n")[0]
    if isinstance(error, (*DATA_ERRORS, PendingUnbackedSymbolNotFound)):
        return data_dependence_error(line)
    if op := _op_without_shapes(error):
        return UnsupportedOpError(
            f"Unsupported ops found in compiled model: [{op}]\n  {op} at {line}\n{WAYS_AROUND}", [op]
        )
    is_from_capture = isinstance(error, torch._dynamo.exc.TorchDynamoException) or _FROM_CAPTURE.search(
        str(error)
    )
    if is_from_forward(error) and not is_from_capture:
        return error
    return Error(
        f"torch.export cannot capture the model at {line}: {reason or type(error).__name__}\n"
        "Keep values in tensors, change only registered buffers, and leave the shapes of inputs as they are."
    )


def _op_without_shapes(error: Exception) -> str | None:
    """A library's op that runs only on real values stops a capture, before translation can list it."""
    if isinstance(error, UnsupportedOperatorException):
        return str(error.func._schema.name)
    return found[1] if (found := _NO_FAKE_KERNEL.search(str(error))) else None


def _decomposed(program: ExportedProgram, notes: Notes) -> ExportedProgram:
    """Down to the ops that we translate, each of which remembers the op that the user called."""
    for module in program.graph_module.modules():
        if not isinstance(module, torch.fx.GraphModule):
            continue
        for node in module.graph.nodes:
            if isinstance(node.target, torch._ops.OpOverload):
                node.meta["custom"] = {**node.meta.get("custom", {}), OP_KEY: node.target._schema.name}
    guard_writes(program.graph_module, notes)
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule) and module is not program.graph_module:
            # Only an interpreted autocast region passes its annotations on.
            module.forward = torch.fx.Interpreter(module).run
    return decomposed(program)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Torch warns of its own deprecations, and logs whole graphs before errors that we reword."""
    loggers = [
        logging.getLogger(name) for name in list(logging.root.manager.loggerDict) if name.startswith("torch.")
    ]
    enabled, printed = [logger for logger in loggers if not logger.disabled], io.StringIO()
    for logger in enabled:
        logger.disabled = True
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(printed):
            warnings.filterwarnings("ignore", module=r"torch\b|copyreg|contextlib")
            yield
    except Error:
        printed.truncate(0)
        raise
    finally:
        sys.stderr.write(printed.getvalue())
        for logger in enabled:
            logger.disabled = False
