"""Writes and reads executables. Whatever a file holds, reading gives a checked program or an Error."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ...compiler.executable import Executable
from ...compiler.frontend import Arguments, TreeSpec, flatten
from ...compiler.ir.printer import MOST_DIGITS
from ...tiles.checks.invariants import check_copies, check_program
from ...tiles.checks.validate import validate, validate_copies
from ...tiles.errors import Error, InvalidProgramError
from ...tiles.program.steps import HostCall, leaves
from .codec import Decoder, Encoder
from .container import pack, unpack
from .trees import TORCH_TYPE_NAMED, arguments_of, call_of, tree_of, value_of

FILE_IN_FOLDER = "model.poptorch"


@dataclass(frozen=True)
class Saved:
    executable: Executable
    arguments: Arguments  # of the call that it was compiled for
    result: TreeSpec
    weights: list[NDArray[Any]] | None  # as the recipes gave them; None if they are left to the model
    graph: str
    rng: tuple[int, int] | None
    is_plain_call: bool = True  # whether `arguments` has lost none of the call's classes and objects


def to_bytes(saved: Saved) -> bytes:
    encoder = Encoder()
    document = {
        "executable": encoder.encode(saved.executable),
        "objects": encoder.objects,
        "call": call_of(saved.arguments, encoder.array),
        "result": tree_of(saved.result),
        "weights": None if saved.weights is None else [encoder.array(weight) for weight in saved.weights],
        "graph": saved.graph,
        "noise": saved.rng,
    }
    return pack(document, encoder.arrays)


@contextlib.contextmanager
def reading(name: object) -> Iterator[None]:
    """A file with a right checksum can still hold anything, and fail in any way."""
    try:
        yield
    except Exception as error:
        known = isinstance(error, Error) and not isinstance(error, InvalidProgramError)
        detail = str(error).removesuffix(" This is a bug in tilesim.").rstrip(".")
        reason = getattr(error, "strerror", None) or (
            detail if known else f"its contents are wrong ({detail})"
        )
        raise Error(f"Cannot load {name}: {reason}.") from None


def file_of(path: str | os.PathLike[str]) -> Path:
    return Path(path) / FILE_IN_FOLDER if os.path.isdir(path) else Path(path)


def from_bytes(data: bytes) -> Saved:
    document, arrays = unpack(data)
    decoder = Decoder(document["objects"], arrays)
    result, tensors = flatten(value_of(document["result"]), "output")
    saved = Saved(
        decoder.decode(document["executable"], Executable),
        arguments_of(document["call"], arrays),
        result,
        None if document["weights"] is None else [arrays[number] for number in document["weights"]],
        decoder.decode(document["graph"], str),
        None if document["noise"] is None else (int(document["noise"][0]), int(document["noise"][1])),
        bool(document["call"]["is_plain"]),
    )
    validate(saved.executable.program)
    check_program(saved.executable.program)
    if len(tensors) != len(saved.executable.result_types) or not all(_agreements(saved)):
        raise ValueError("the program does not suit its inputs, outputs or weights")
    return saved


def _agreements(saved: Saved) -> Iterator[bool]:
    executable, program = saved.executable, saved.executable.program
    groups = executable.input_groups
    yield len(groups) in (0, program.replicas) and set(groups) == set(range(len(set(groups))))
    accumulation = executable.training.accumulation if executable.training else 1
    yield accumulation > 0 and all(stage.period in (1, accumulation) for stage in program.stages)
    yield all(stage.runs == 1 for stage in program.stages)
    inputs = list(saved.arguments.micro_batch(*executable.batching.part(0, 0)).tensors.values())
    yield len(executable.outputs) == len(executable.result_types + executable.anchors) + len(
        executable.changed_inputs
    )
    yield all(name in TORCH_TYPE_NAMED for name in executable.result_types)
    yield all(copy.key >= 0 and tuple(inputs[copy.key].shape) == copy.shape for copy in program.inputs)
    filled = {key: (o.shape, o.period) for key, o in enumerate(executable.outputs) if prod(o.shape)}
    yield filled == {copy.key: (copy.shape, copy.period) for copy in program.outputs}
    yield all(0 < o.period <= program.iterations and min(o.shape, default=0) >= 0 for o in executable.outputs)
    changed = enumerate(executable.changed_inputs, len(executable.result_types))
    yield all(
        index >= 0 and tuple(inputs[index].shape) == executable.outputs[key].shape for key, index in changed
    )
    yield [copy.key for copy in program.weights] == list(range(len(executable.state_names)))
    yield executable.recipes is None or len(executable.recipes) == len(program.weights)
    calls = [step for op in program.ops for step, _ in leaves(op.steps) if isinstance(step, HostCall)]
    yield all(0 <= call.function < len(executable.printers) for call in calls)
    if saved.weights is not None:
        yield all(executable.printers) and all((len(call.sends), call.receives) == (1, ()) for call in calls)
        sizes = [
            (p.summarise_threshold, p.edge_items, p.max_line_width, p.digits)
            for p in executable.printers
            if p
        ]
        yield all(min(own) >= 0 and own[-1] <= MOST_DIGITS for own in sizes)
        pairs = zip(saved.weights, program.weights, strict=True)
        yield all(
            (array.size, array.dtype) == (prod(copy.whole_shape), copy.region.dtype.storage)
            for array, copy in pairs
        )
    # Reading a state back is a copy like that of an output, and needs the same checks.
    validate_copies(program, *executable.states.values())
    check_copies(program, tuple(executable.states.values()), ())
