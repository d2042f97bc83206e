"""Executors that come from a file, and have no Python model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from ...compiler.frontend import Arguments, RowKernel, from_storage
from ...simulator.chip import Chips
from ...simulator.execution import RngState
from ...tiles.checks.invariants import check_inside_tiles
from ...tiles.errors import Error, SettingError
from ..annotations.vertices import kernel_named
from ..compiled import CompiledCall, priced
from ..options.options import Options
from ..saving.file import Saved, file_of, from_bytes, reading, to_bytes
from ..saving.trees import as_saved
from .executor import Executor
from .signature import conformed


@dataclass(frozen=True, eq=False)
class CompiledFromFile(CompiledCall):
    saved: Saved
    name: str
    kernels: Mapping[str, RowKernel]

    def kernel(self, name: str) -> RowKernel:
        return self.kernels[name]

    def weight(self, key: int, states: Mapping[str, torch.Tensor]) -> torch.Tensor:
        assert self.saved.weights is not None
        name = self.executable.state_names[key]
        if name and name in states:
            return states[name]
        return from_storage(self.saved.weights[key], self.executable.program.weights[key].region.dtype)

    def graph_text(self, after: str | None) -> str:
        if after is not None:
            raise Error(f"{self.name} holds only the final graph, and none from the passes.")
        return self.saved.graph

    def matched(self, arguments: Arguments) -> Arguments:
        """The arguments in the order of the program's inputs, or an error that names the difference."""
        advice = f"{self.name} was compiled for other arguments. Compile the model again for these."
        matched = conformed(
            as_saved(arguments), self.arguments, self.executable.batching.micro_batches, advice
        )
        for (name, x), first in zip(matched.tensors.items(), self.arguments.tensors.values(), strict=True):
            # Strides matter only to what a call changes in place.
            if (
                self.executable.changed_inputs
                and x.stride() != first.stride()
                and not (x.is_contiguous() and first.is_contiguous())
            ):
                raise Error(
                    f"Stride mismatch for {name}: expected {first.stride()} but got {x.stride()}. {advice}"
                )
        return matched


class AbsentModel:
    """Has the parameters of the model's forward, so that calls bind as they did."""

    def __init__(self, restored: CompiledFromFile) -> None:
        self.__signature__, self._name = restored.arguments.parameters, restored.name
        self.restored = restored

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error(f"{self._name} holds a compiled program, and no Python model.")

    def __reduce__(self) -> tuple[Any, ...]:
        return _absent_model, (to_bytes(self.restored.saved), self._name)

    def __repr__(self) -> str:
        return f"<the model compiled into {self._name}>"


def _absent_model(data: bytes, name: str) -> AbsentModel:
    return AbsentModel(restore(data, name))


def restore(data: bytes, name: str) -> CompiledFromFile:
    with reading(name):
        saved = from_bytes(data)
        check_inside_tiles(saved.executable.program)
        restored = CompiledFromFile(
            saved.executable,
            saved.arguments,
            saved.result,
            *priced(saved.executable, saved.arguments),
            saved,
            name,
            {
                own: kernel_named(own)
                for own in saved.executable.program.kernel_names
                if saved.weights is not None
            },
        )
        # Whatever else could be wrong with it should show now, under the file's name.
        Chips(saved.executable.program), str(restored.profile)
    if saved.weights is None:
        raise SettingError(
            f"{name} was created with 'export_model=False', and has no weights. Wrap the model again, and "
            "call loadExecutable."
        )
    return restored


def restore_file(path: str | os.PathLike[str]) -> CompiledFromFile:
    with reading(path):
        data = file_of(path).read_bytes()
    return restore(data, os.fspath(path))


class LoadedExecutor(Executor):
    def __init__(self, restored: CompiledFromFile) -> None:
        super().__init__(AbsentModel(restored), Options().setTarget(restored.executable.program.target))
        self._current = self._restored = restored
        self._rng = RngState(*restored.saved.rng or (0, 0))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        super().__setstate__(state)
        self._current = self._restored = state[0].restored

    def _matched(self, arguments: Arguments) -> tuple[CompiledCall, Arguments]:
        return self._restored, self._restored.matched(arguments)
