"""Executor: a model that runs on the simulated chip."""

import operator
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..compiler.pipeline import Progress
from ..compiler.printing import graph_text
from ..reports.profile import Profile
from ..tiles.errors import Error
from .arguments import Arguments, bind
from .compilation import Compilation, checked_model, compile_call, no_progress
from .device import Device
from .options import Options, settings_of

_KEPT_PROGRAMS = 16


class Executor:
    """Call it like the model. It compiles on the first call, and again for new shapes."""

    def __init__(self, model: Callable[..., Any], options: Options | None = None) -> None:
        self._model = unwrapped(model)
        self._settings = settings_of(options)
        self._progress: Progress = no_progress
        self._compilations: list[tuple[object, Compilation]] = []  # by signature, the latest last
        self._device: Device | None = None
        self._states: dict[str, torch.Tensor] = {}  # as earlier programs left them
        self._lock = threading.RLock()

    @property
    def model(self) -> Callable[..., Any]:
        return self._model

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = bind(self._model, args, kwargs)
        with self._lock:
            return self._device_for(arguments).call(arguments)

    def compile(self, /, *args: Any, **kwargs: Any) -> None:
        """Compile for these arguments and load the weights, without running."""
        with self._lock:
            self._device_for(bind(self._model, args, kwargs))

    def profile(self) -> Profile:
        """Where the cycles and the bytes of the last call went."""
        return self._loaded().compilation.profile

    def graph(self, after: str | None = None) -> str:
        """The last call's graph as text: the final one, or that after the named pass."""
        graphs = self._loaded().compilation.graphs
        if after is not None and after not in graphs:
            raise Error(f"There is no pass {after!r}. They are, in order: {', '.join(graphs)}.")
        return graph_text(graphs[after or [*graphs][-1]])

    def sram(self, tile: int) -> NDArray[np.uint8]:
        """A writable view of one tile's memory, until a call needs another program."""
        tiles = self._settings.target.tiles
        if not 0 <= operator.index(tile) < tiles:
            raise Error(f"There is no tile {tile}. This target has tiles 0 to {tiles - 1}.")
        return self._loaded().chip.sram(tile)

    def copyWeightsToDevice(self) -> None:
        """Load the model's parameters and buffers again. Until then, changes to them have no effect."""
        with self._lock:
            self._loaded().load_weights({})
            self._states = {}

    def copyWeightsToHost(self) -> None:
        """Copy the buffers that calls have changed on the tiles back into the model."""
        with self._lock:
            device = self._loaded()
            for name, value in (self._states | device.read_states()).items():
                operator.attrgetter(name)(self._model).detach().copy_(value)

    def _loaded(self) -> Device:
        if self._device is None:
            raise Error(
                "Model has not been compiled or has been destroyed. Call it, or its compile(), first."
            )
        return self._device

    def _device_for(self, arguments: Arguments) -> Device:
        """The chip holds one program. Another one takes over its states, and the model's weights."""
        compilation = self._compilation_for(arguments)
        if self._device is None or self._device.compilation is not compilation:
            device = Device(compilation)
            self._progress("Loading weights", 0, 1)
            self._states |= self._device.read_states() if self._device else {}
            device.load_weights(self._states)
            self._device = device
        return self._device

    def _compilation_for(self, arguments: Arguments) -> Compilation:
        modules = self._model.modules() if isinstance(self._model, torch.nn.Module) else ()
        signature = (arguments.signature, [module.training for module in modules])
        for known, compiled in self._compilations:
            if known == signature:
                return compiled
        compilation = compile_call(self._model, arguments, self._settings, self._progress)
        self._compilations = [*self._compilations, (signature, compilation)][-_KEPT_PROGRAMS:]
        return compilation


def unwrapped(model: Any) -> Callable[..., Any]:
    return model.model if isinstance(model, Executor) else checked_model(model)


def inferenceModel(model: Callable[..., Any], options: Options | None = None) -> Executor:
    """Wrap a module or a function so that its calls run on the simulated chip."""
    return Executor(model, options)


def estimate(
    model: Callable[..., Any], /, *args: Any, options: Options | None = None, **kwargs: Any
) -> Profile:
    """The profile that a call would have, without computing its values, and also if it does not fit."""
    model = unwrapped(model)
    return compile_call(model, bind(model, args, kwargs), settings_of(options), no_progress).profile
