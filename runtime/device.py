"""A simulated chip with one compiled program on it, seen from torch's side."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import torch

from ..compiler.frontend.arguments import Arguments
from ..compiler.recipe import ModelTensor
from ..simulator.chip import Chip
from ..tiles.errors import Error
from ..tiles.program import HostCopy, Op
from .compilation import Compilation
from .weights import as_array, evaluate


@dataclass
class Noise:
    """Where stochastic rounding stands. Each iteration draws afresh."""

    seed: int
    iterations: int = 0

    def draw(self) -> int:
        self.iterations += 1
        return hash((self.seed, self.iterations)) % 2**64


@dataclass(frozen=True)
class Outcome:
    tensors: list[torch.Tensor]  # of the result
    anchors: dict[str, torch.Tensor]


class Device:
    """Uses as many host threads as torch does."""

    def __init__(self, compilation: Compilation) -> None:
        compilation.require_fit()
        self.compilation = compilation
        self._program = compilation.build.program
        self.chip = Chip(self._program)

    def load_weights(self, states: Mapping[str, torch.Tensor], only: Collection[str] | None = None) -> None:
        """From the model as it is now, but for `states`, which take the place of its own."""
        zeros = {
            name: torch.zeros(()).expand(node.shape)
            for name, node in self.compilation.returned.totals.items()
        }
        tensors = {**self.compilation.captured.model_tensors}
        tensors |= {name: value.detach for name, value in {**states, **zeros}.items()}
        for copy in self._program.weights:
            recipe = self.compilation.build.recipes[copy.key]
            if only is None or (isinstance(recipe, ModelTensor) and recipe.name in only):
                self._write(copy, evaluate(recipe, tensors))

    def read_states(self) -> dict[str, torch.Tensor]:
        states, totals = self.compilation.build.states, self.compilation.returned.totals
        return {name: self.read(copy) for name, copy in states.items() if name not in totals}

    def call(self, arguments: Arguments, noise: Noise) -> Outcome:
        compilation, captured, iterations = (
            self.compilation,
            self.compilation.captured,
            self._program.iterations,
        )
        require_separate(arguments, captured.changed_inputs)
        if compilation.returned.totals:
            self.load_weights({}, only=compilation.returned.totals)
        written_back = dict(enumerate(captured.changed_inputs, len(captured.result_types)))
        received: dict[int, list[torch.Tensor]] = defaultdict(list)
        for iteration in range(iterations):
            part = arguments.micro_batch(iteration, iterations)
            self.send_inputs(part)
            self.run(self._program.ops, noise.draw())
            for copy in self._program.outputs:
                if copy.key in written_back:
                    [*part.tensors.values()][written_back[copy.key]].detach().copy_(self.read(copy))
                elif (iteration + 1) % copy.period == 0:
                    received[copy.key].append(self.read(copy))

        def joined(key: int) -> torch.Tensor:
            # An empty tensor takes no room on the tiles, and has no copy.
            count = iterations // compilation.returned.periods[key]
            return concatenated(
                received[key] or [torch.empty(compilation.returned.graph.outputs[key].shape)] * count
            )

        anchors = enumerate(compilation.config.anchors, len(captured.graph.outputs))
        tensors = [joined(key).to(dtype) for key, dtype in enumerate(captured.result_types)]
        return Outcome(tensors, {name: joined(key) for key, name in anchors})

    def send_inputs(self, arguments: Arguments) -> None:
        tensors = list(arguments.tensors.values())
        for copy in self._program.inputs:
            self._write(copy, tensors[copy.key])

    def run(self, ops: Sequence[Op], seed: int) -> None:
        self.chip.run(ops, torch.get_num_threads(), seed)

    def read(self, copy: HostCopy) -> torch.Tensor:
        return torch.from_numpy(self.chip.read(copy, torch.get_num_threads()))

    def _write(self, copy: HostCopy, tensor: torch.Tensor) -> None:
        array = as_array(tensor, copy.region.dtype, copy.region.buffer.name)
        self.chip.write(copy, array, torch.get_num_threads())


def concatenated(results: Sequence[torch.Tensor]) -> torch.Tensor:
    """The results of several iterations, along the first axis. Scalars become a vector."""
    return results[0] if len(results) == 1 else torch.cat(torch.atleast_1d(list(results)))


def require_separate(arguments: Arguments, changed: Sequence[int]) -> None:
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
