"""A simulated chip with one compiled program on it, seen from torch's side."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ..simulator.chip import Chip
from ..tiles.errors import Error
from ..tiles.program import HostCopy, Op
from .arguments import Arguments
from .compilation import Compilation
from .weights import as_array, evaluate


class Device:
    """Uses as many host threads as torch does."""

    def __init__(self, compilation: Compilation) -> None:
        compilation.require_fit()
        self.compilation = compilation
        self._program = compilation.build.program
        self.chip = Chip(self._program)

    def load_weights(self, states: Mapping[str, torch.Tensor]) -> None:
        """From the model as it is now, but for `states`, which take the place of its own."""
        tensors = {**self.compilation.captured.model_tensors}
        tensors |= {name: value.detach for name, value in states.items()}
        for copy in self._program.weights:
            self._write(copy, evaluate(self.compilation.build.recipes[copy.key], tensors))

    def read_states(self) -> dict[str, torch.Tensor]:
        return {name: self.read(copy) for name, copy in self.compilation.build.states.items()}

    def call(self, arguments: Arguments) -> Any:
        self.send_inputs(arguments)
        self.run(self._program.ops)
        return self.receive_result(arguments)

    def send_inputs(self, arguments: Arguments) -> None:
        tensors = list(arguments.tensors.values())
        _require_separate(arguments, self.compilation.captured.changed_inputs)
        for copy in self._program.inputs:
            self._write(copy, tensors[copy.key])

    def run(self, ops: Sequence[Op]) -> None:
        self.chip.run(ops, torch.get_num_threads())

    def receive_result(self, arguments: Arguments) -> Any:
        captured = self.compilation.captured
        # An empty tensor takes no room on the tiles, and has no copy.
        received = {copy.key: self.read(copy) for copy in self._program.outputs}
        outputs: Iterator[torch.Tensor] = (
            received[key] if node.size else torch.empty(node.shape)
            for key, node in enumerate(captured.graph.outputs)
        )
        results = [next(outputs).to(dtype) for dtype in captured.result_types]
        tensors = list(arguments.tensors.values())
        for index in captured.changed_inputs:
            tensors[index].detach().copy_(next(outputs))
        return captured.result.fill(iter(results))

    def read(self, copy: HostCopy) -> torch.Tensor:
        return torch.from_numpy(self.chip.read(copy, torch.get_num_threads()))

    def _write(self, copy: HostCopy, tensor: torch.Tensor) -> None:
        array = as_array(tensor, copy.region.dtype, copy.region.buffer.name)
        self.chip.write(copy, array, torch.get_num_threads())


def _require_separate(arguments: Arguments, changed: Sequence[int]) -> None:
    """On the CPU, a change to one argument would show through another that shares its memory."""
    spans = [(name, *_byte_span(tensor)) for name, tensor in arguments.tensors.items()] if changed else []
    for name, start, end in (spans[index] for index in changed):
        for other, other_start, other_end in spans:
            if other != name and max(start, other_start) < min(end, other_end):
                raise Error(
                    f"The model changes {name} in place, and {other} shares its memory. Pass a clone."
                )


def _byte_span(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size() * bool(tensor.numel())
