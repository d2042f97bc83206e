"""The op that a lowered module calls. Its programs are buffers, so `torch.jit.save` keeps them."""

from itertools import count
from weakref import WeakKeyDictionary

import torch

from ...compiler.frontend import PROGRAM_PREFIX, bind
from ...reports.profile import Profile
from ...tiles.errors import Error
from ...tiles.support.locks import Lock
from ..execution.loaded import LoadedExecutor, restore
from ..saving.container import CHECKSUM_BYTES

# By the buffer's storage, so that a chip's memory goes with its module.
_executors = WeakKeyDictionary[torch.UntypedStorage, tuple[bytes, LoadedExecutor]]()
_last_run = WeakKeyDictionary[torch.UntypedStorage, int]()
_runs = count(1)
_lock = Lock()


def _executor(program: torch.Tensor) -> LoadedExecutor:
    """The checksum tells when `load_state_dict` has put another program in the buffer."""
    key, checksum = program.untyped_storage(), program.numpy()[-CHECKSUM_BYTES:].tobytes()
    with _lock:
        if key not in _executors or _executors[key][0] != checksum:
            restored = restore(program.numpy().tobytes(), "The lowered module")
            _executors[key] = checksum, LoadedExecutor(restored)
        return _executors[key][1]


def _run(programs: list[torch.Tensor], inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    reasons = []
    for program in programs:
        executor = _executor(program)
        try:
            executor._matched(bind(executor.model, tuple(inputs), {}))
        except Error as error:
            reasons.append(error.message)
            continue
        _last_run[program.untyped_storage()] = next(_runs)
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
    return _executor(max(programs, key=lambda x: _last_run.get(x.untyped_storage(), 0))).profile()
