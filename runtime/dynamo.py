"""The backend of `torch.compile`, which runs each graph that Dynamo finds as a program on the tiles."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import torch

from ..compiler.frontend import DynamoGraph, TreeSpec, bind, flatten, memory_of
from ..reports.profile import Profile
from ..tiles.errors import SettingError
from ..tiles.support.locks import Lock
from .execution.device import require_separate
from .execution.executor import Executor
from .options.options import Options

_collectors: ContextVar[tuple[list[Profile], ...]] = ContextVar("collectors", default=())


@contextlib.contextmanager
def torch_compile_profiles() -> Iterator[list[Profile]]:
    """A list that gets the profile of each graph that `torch.compile` runs on the tiles in this block."""
    profiles: list[Profile] = []
    token = _collectors.set((*_collectors.get(), profiles))
    try:
        yield profiles
    finally:
        _collectors.reset(token)


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Options | None = None,
    mode: str | None = None,
) -> Callable[..., list[Any]]:
    """All work waits for the call: sizes are known then, and Dynamo does not wrap the errors in its own."""
    graph, lock = DynamoGraph(module, example_inputs), Lock()
    executor: _GraphExecutor | None = None
    made_for: tuple[TreeSpec, list[Any]] | None = None

    def run(*values: Any) -> list[Any]:
        nonlocal executor, made_for
        if mode is not None:
            raise SettingError(f"The tilesim backend has no mode {mode!r}. Pass options=tilesim.Options().")
        weights = graph.weights(values)
        # Dynamo reuses a graph for the same options object, even if that has changed since.
        needed = flatten(options, "options")[0], [(x.shape, x.stride(), x.dtype) for x in weights.values()]
        with lock:
            if executor is None or needed != made_for:
                executor, made_for = _GraphExecutor(graph, weights, options), needed
            outputs = graph.outputs(executor.run(weights, graph.inputs(values)), values)
            for profiles in _collectors.get():
                profiles.append(executor.profile())
        return outputs

    return run


class _GraphExecutor(Executor):
    """Keeps the weights on the tiles in step with those that Dynamo passes to each call."""

    def __init__(self, graph: DynamoGraph, weights: dict[str, torch.Tensor], options: Options | None) -> None:
        with torch.inference_mode(False):
            self._copies = {
                name: memory_of(x).clone().as_strided(x.shape, x.stride()) for name, x in weights.items()
            }
        super().__init__(graph.as_module(self._copies), options)
        if self._options.device_iterations > 1 or self._options.replication_factor > 1:
            raise SettingError(
                "torch.compile captures a whole batch, which deviceIterations and replicationFactor cannot "
                "cut. Use tilesim.inferenceModel."
            )

    def run(self, weights: dict[str, torch.Tensor], inputs: dict[str, Any]) -> Any:
        # By value: neither identity nor torch's version counter shows a change made through `.data`.
        for name, x in weights.items():
            if not torch.equal(_bits(x), _bits(self._copies[name])):
                self._device, self._states = None, {}
                memory_of(self._copies[name]).copy_(memory_of(x))

        arguments = bind(self._model, (), inputs)
        compilation = self._compilation_for(arguments)
        changed = [name for name in weights if name in compilation.executable.states]
        every = replace(arguments, tensors=arguments.tensors | weights)
        positions = [[*every.tensors].index(name) for name in changed]
        require_separate(every, [*compilation.executable.changed_inputs, *positions])

        result = compilation.result.fill(iter(self._run(compilation, arguments)))
        if changed:  # Python code or another graph may read them next
            self.copyWeightsToHost()
            for name in changed:
                weights[name].detach().copy_(self._copies[name])
        return result


def _bits(x: torch.Tensor) -> torch.Tensor:
    """As integers, NaN equals itself and -0.0 differs from 0.0."""
    return memory_of(x).view(
        {2: torch.int16, 4: torch.int32, 8: torch.int64}.get(x.element_size(), torch.uint8)
    )
