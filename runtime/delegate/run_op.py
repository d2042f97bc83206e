"""The op that a lowered module calls. Its programs are buffers, so `torch.jit.save` keeps them."""

import threading
from itertools import count

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ...compiler.frontend.arguments import bind
from ...reports.profile import Profile
from ...tiles.errors import Error
from ..saving.loaded import LoadedExecutor, restore

PROGRAM_PREFIX = "tilesim_program_"

_executors: dict[StorageWeakRef, LoadedExecutor] = {}
_last_run: dict[StorageWeakRef, int] = {}
_runs = count(1)
_lock = threading.Lock()


def _executor(program: torch.Tensor) -> LoadedExecutor:
    """One for each buffer, for as long as the buffer lives."""
    key = StorageWeakRef(program.untyped_storage())
    with _lock:
        for dead in [known for known in _executors if known.expired()]:
            del _executors[dead]
            _last_run.pop(dead, None)
        if key not in _executors:
            _executors[key] = LoadedExecutor(restore(program.numpy().tobytes(), "The lowered module"))
        return _executors[key]


def _run(programs: list[torch.Tensor], inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    reasons = []
    for program in programs:
        executor = _executor(program)
        try:
            executor._matched(bind(executor.model, tuple(inputs), {}))
        except Error as error:
            reasons.append(error.message)
            continue
        _last_run[StorageWeakRef(program.untyped_storage())] = next(_runs)
        return tensors_of(executor(*inputs))
    raise RuntimeError("No compiled graph found for input stack.\n" + "\n".join(reasons))


def tensors_of(value: object) -> list[torch.Tensor]:
    """In order, with quantized ones whole."""
    if isinstance(value, tuple | list | dict):
        return [
            x for item in (value.values() if isinstance(value, dict) else value) for x in tensors_of(item)
        ]
    return [value] if isinstance(value, torch.Tensor) else []


_library = torch.library.Library("tilesim", "FRAGMENT")
_library.define("run(Tensor[] programs, Tensor[] inputs) -> Tensor[]")
_library.impl("run", _run, "CompositeExplicitAutograd")


def lowered_profile(module: torch.nn.Module) -> Profile:
    """The profile of the program that ran last in a module, or before any call that of its first."""
    programs = [x for name, x in module.named_buffers() if name.rpartition(".")[2].startswith(PROGRAM_PREFIX)]
    if not programs:
        raise Error(
            "This module is not lowered, and holds none that is. Pass the result of to_backend or to_glow."
        )
    return _executor(
        max(programs, key=lambda x: _last_run.get(StorageWeakRef(x.untyped_storage()), 0))
    ).profile()
