"""Executor: a model that runs on the simulated chip."""

import contextlib
import operator
import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from ...compiler.frontend import (
    Arguments,
    Delivery,
    bind,
    current_line,
    current_recording,
    model_lock,
    owner_of,
    tensors_of,
)
from ...compiler.ir.names import tensor_names
from ...compiler.request import CompileRequest
from ...compiler.settings import Settings
from ...reports.plans import PlanList
from ...reports.profile import Profile
from ...simulator.counting.system import CallTimes
from ...simulator.execution import RngState
from ...simulator.pages import SparePages
from ...tiles.errors import Error, SettingError
from ...tiles.support.files import write_bytes
from ...tiles.support.locks import Lock
from ...tiles.target import Target
from ..compilation import CompiledFromModel, checked_model, compile_call
from ..compiled import CompiledCall
from ..generation import Shapes, generate, generating_model, request_for
from ..options.enums import ConnectionType
from ..options.options import Options
from ..options.settings import checked_options, settings_of
from ..saving.file import file_of, to_bytes
from .device import Device, States, snapshot, spare_pages
from .generating import GeneratingChips
from .latency import Latencies
from .pipelines import for_pipeline
from .stale import training_clock

_KEPT_PROGRAMS = 16


class Executor(Latencies):
    """Call it like the model. It compiles on the first call, and again for new shapes."""

    _trains = False

    def __init__(self, model: Callable[..., Any], options: Options | None = None) -> None:
        self._model = unwrapped(model)
        self._options = checked_options(options, self._trains)
        self._lock = Lock()
        self._forget()

    def _forget(self) -> None:
        self._compilations: list[tuple[object, CompiledFromModel]] = []  # by signature
        self._latest: CompiledFromModel | None = None  # also if it was only estimated, or does not fit
        self._current: CompiledCall | None = None
        self._device: Device | None = None
        self._spare: SparePages | None = None  # for the first device, while its program is compiled
        self._has_run = False
        self._generated: tuple[CompiledCall, Callable[[], Profile]] | None = None  # priced when it is wanted
        self._states: States = {}  # as earlier programs left them
        self._followed = 0  # by the training clock: when the weights were last seen to be up to date
        self._anchors: dict[str, torch.Tensor] = {}
        self._rng = RngState(self._options.random_seed or 0)

    def __getstate__(self) -> tuple[Any, ...]:
        """A copy compiles for itself, and goes on from the present buffers and random numbers."""
        with self._lock:
            return self._model, self._options, self._present_states(), replace(self._rng)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        model, options, states, rng = state
        Executor.__init__(self, model, options)
        self._states, self._rng = states, rng

    if not TYPE_CHECKING:  # or any misspelt name would pass

        def __getattr__(self, name: str) -> Any:
            return for_pipeline(self, vars(self).get("_model"), name)

    def _present_states(self) -> States:
        return self._states | (self._device.read_states() if self._device else {})

    def _first_states(self) -> dict[str, torch.Tensor]:
        """Of the first replica."""
        return {name: values[0] for name, values in self._present_states().items()}

    def _lasting_states(self) -> States:
        """Those that stay when the model's own tensors are loaded again."""
        return {}

    @property
    def model(self) -> Callable[..., Any]:
        return self._model

    @property
    def options(self) -> Options:
        """A frozen copy of the options that it was made with."""
        return self._options

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # it would trace the compiler itself
            return torch.compiler.disable(self.__call__)(*args, **kwargs)
        require_outside_capture()
        with self._lock, self._expecting_weights():
            given = bind(self._model, args, kwargs)
            compiled, arguments = self._matched(given)
            delivery = self._delivery(compiled, given)
            return delivery.finish(self._run(compiled, arguments))

    def compile(self, /, *args: Any, **kwargs: Any) -> None:
        """Compile for these arguments and load the weights, without running."""
        with self._lock, self._expecting_weights():
            self._prepare(self._matched(bind(self._model, args, kwargs))[0])

    def estimate(self, /, *args: Any, **kwargs: Any) -> Profile:
        """The profile that a call would have, without computing its values, and also if it does not fit."""
        with self._lock:
            return self._matched(bind(self._model, args, kwargs))[0].profile

    def generate(self, /, *args: Any, **kwargs: Any) -> Any:
        """Hugging Face's `generate`, with its arguments and its result. The cache stays on the tiles."""
        require_outside_capture()
        if self._trains:
            raise Error("A training executor cannot generate. Use inferenceModel(model).generate(...).")
        model = generating_model(self._model)

        def load(shapes: Shapes, settings: Settings) -> Device:
            self._generated = None
            return self._loaded(
                self._kept(shapes, lambda: compile_call(request_for(model, shapes, settings)))
            )

        with self._lock:
            forward = Executor(model, self._options.clone().setTarget(self._target()))
            chips = GeneratingChips(self._settings(self._target()), load, self._rng, forward)
            result = generate(model, chips, args, kwargs)
            self._generated, self._has_run = chips.priced, self._has_run or bool(chips.priced)
            if chips.priced and chips.settings.report_folder:
                self.profile().save(chips.settings.report_folder)
            return result

    def profile(self) -> Profile:
        """Where the cycles and the bytes of the last call went."""
        program, profile = self._generated or (None, None)
        return profile() if profile and program is self._compiled() else self._compiled().profile

    def plans(self, op_name: str) -> PlanList:
        """The plans that an op could have, the fastest first. It is one of the last call or estimate."""
        if not isinstance(op_name, str):
            raise Error(f"plans takes the name of an op, as a profile has it, not {type(op_name).__name__}.")
        return (self._latest or self._with_model()).plans(op_name)

    def graph(self, after: str | None = None) -> str:
        """The last call's graph as text: the final one, or that after the named pass."""
        return self._compiled().graph_text(after)

    def sram(self, tile: int) -> NDArray[np.uint8]:
        """A writable view of one tile's memory, until a call needs another program. Chip follows chip."""
        program = self._compiled().executable.program
        tiles = program.target.tiles * program.chips * program.copies
        if not 0 <= operator.index(tile) < tiles:
            raise Error(f"There is no tile {tile}. This system has tiles 0 to {tiles - 1}.")
        copy, own = divmod(tile, tiles // program.copies)
        with self._lock:
            return self._loaded().copies[copy].sram(own)

    def copyWeightsToDevice(self) -> None:
        """Load the model's parameters and buffers again. Until then, changes to them have no effect."""
        with self._lock:
            if isinstance(current := self._compiled(), CompiledFromModel):
                if current.captured.is_quantized:
                    raise Error(
                        "A quantized model's weights and scales are part of its program. Wrap it again."
                    )
                current.captured.require_same_values()
            device = self._loaded()
            self._states = self._lasting_states()
            self._load(device)

    def copyNamedBuffersToDevice(self) -> None:
        """Load just the buffers that the options list as `updatableNamedBuffers`."""
        with self._lock:
            device, names = self._loaded(), self._options.updatable_named_buffers
            if not names:
                raise Error(
                    "No buffers are updatable. Name them with Options().updatableNamedBuffers([...])."
                )
            if isinstance(current := self._compiled(), CompiledFromModel):
                names = current.captured.every_name_of(names)
                # Kept as states, since other programs may hold them too.
                self._states |= {name: [self._copy_of_buffer(name)] for name in names}
            else:
                self._states = {name: values for name, values in self._states.items() if name not in names}
            device.load_weights(self._states, only=names)

    def _copy_of_buffer(self, name: str) -> torch.Tensor:
        compiled = (self._with_model(), *(compilation for _, compilation in self._compilations))
        with model_lock:
            for fetch in filter(None, (own.captured.model_tensors.get(name) for own in compiled)):
                fetch()  # refuses one that no longer suits that program
            return cast(torch.Tensor, operator.attrgetter(name)(owner_of(self._model))).detach().clone()

    def copyWeightsToHost(self) -> None:
        """Copy the buffers that calls have changed on the tiles, of the first replica, into the model."""
        with self._lock, model_lock:
            self._with_model()
            for name, (value, *_) in (self._states | self._loaded().read_states()).items():
                operator.attrgetter(name)(owner_of(self._model)).detach().copy_(value)

    def save(
        self, filename: str | os.PathLike[str], export_model: bool = True, save_rng_state: bool = True
    ) -> None:
        """Write the last call's program, with the model's weights and the states on the tiles, for `load`."""
        with self._lock:
            firsts = self._first_states()
            saved = snapshot(self._compiled(), firsts, export_model, self._rng if save_rng_state else None)
        write_bytes(file_of(filename), to_bytes(saved))

    def getTensorNames(self) -> list[str]:
        """The names that `Options.anchorTensor` takes."""
        return list(tensor_names(self._with_model().captured.graph))

    def getAnchoredTensor(self, short_name: str) -> torch.Tensor:
        if short_name not in self._anchors:
            raise Error(
                f"No tensor is anchored as {short_name!r}. Use Options().anchorTensor, and run the model."
            )
        return self._anchors[short_name]

    def _last_times(self) -> CallTimes | None:
        return self._compiled().times if self._has_run else None

    def _compiled(self) -> CompiledCall:
        if self._current is None:
            raise Error(
                "Model has not been compiled or has been destroyed. Call it, or its compile(), first."
            )
        return self._current

    def _with_model(self) -> CompiledFromModel:
        if not isinstance(current := self._compiled(), CompiledFromModel):
            raise Error("This executor comes from a file, and has no Python model.")
        return current

    def _expecting_weights(self) -> contextlib.AbstractContextManager[object]:
        is_first = self._current is None and self._options.connection_type == ConnectionType.Always
        self._spare = spare_pages(self._model) if is_first else None
        return self._spare or contextlib.nullcontext()

    def _loaded(self, compiled: CompiledCall | None = None) -> Device:
        """The chip holds one program. Another one takes over its states, and the model's weights."""
        compiled = compiled or self._compiled()
        if self._options.connection_type == ConnectionType.Never:
            raise SettingError(
                "Trying to run a model on an offline device. Its options allow only compiling."
            )
        now = training_clock.now
        trained = self._newly_trained(compiled) if self._followed != now else set()
        if self._device is None or self._device.compiled is not compiled or trained:
            device = self._device
            if not (device and device.compiled is compiled):
                device = Device(compiled, self._spare)
            self._states = {name: own for name, own in self._present_states().items() if name not in trained}
            self._load(device)
        assert self._device is not None
        self._current, self._followed = compiled, now
        return self._device

    def _load(self, device: Device) -> None:
        device.load_weights(self._states)
        self._device = device

    def _newly_trained(self, compiled: CompiledCall) -> set[str]:
        """The model's tensors that a training executor has changed since they were loaded."""
        if not isinstance(compiled, CompiledFromModel):
            return set()
        with model_lock:
            owner, read = owner_of(self._model), compiled.captured.model_tensors
            named = tensors_of(owner)
            for name in read.keys() - named.keys():
                with contextlib.suppress(Error):  # it matters only once it is loaded again
                    named[name] = read[name]()
        return training_clock.trained_after(self._followed, named)

    def _prepare(self, compiled: CompiledCall) -> None:
        if not (isinstance(compiled, CompiledFromModel) and compiled.settings.allows_overflow):
            compiled.require_fit()
        if compiled.profile.fits and self._options.connection_type == ConnectionType.Always:
            self._loaded(compiled)
        self._current = compiled

    def _delivery(self, compiled: CompiledCall, given: Arguments) -> Delivery:
        return Delivery(compiled.result, given.values, compiled.executable.program.micro_batches)

    def _run(self, compiled: CompiledCall, arguments: Arguments) -> list[torch.Tensor]:
        return self._call(self._loaded(compiled), arguments)

    def _call(
        self, device: Device, arguments: Arguments, before: Callable[[int], None] | None = None
    ) -> list[torch.Tensor]:
        outcome = device.call(arguments, self._rng, before)
        self._anchors, self._has_run = outcome.anchors, True
        return outcome.tensors

    def _matched(self, arguments: Arguments) -> tuple[CompiledCall, Arguments]:
        """The program for a call, and the arguments in the order of its inputs."""
        return self._compilation_for(arguments), arguments

    def _compilation_for(self, arguments: Arguments) -> CompiledFromModel:
        options = self._options
        is_cut = (
            options.device_iterations * options.replication_factor * options.Training.gradient_accumulation
            > 1
        )
        signature = arguments.signature, is_cut and arguments.defaults
        return self._kept(signature, lambda: self._compile_for(arguments, self._settings()))

    def _kept(self, call: object, compile_it: Callable[[], CompiledFromModel]) -> CompiledFromModel:
        signature = call, self._mode()
        for known, compiled in self._compilations:
            if known == signature:
                self._latest = compiled
                return compiled
        self._latest = compilation = compile_it()
        self._compilations = [*self._compilations, (signature, compilation)][-_KEPT_PROGRAMS:]
        return compilation

    def _mode(self) -> list[Any]:
        """What else decides the graph of a call."""
        return [
            [getattr(module, "training", False) for module in owner_of(self._model).modules()],
            torch.get_default_dtype(),
            torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        ]

    def _settings(self, target: Target | None = None) -> Settings:
        return settings_of(self._options, target)

    def _target(self) -> Target:
        return self._options.target

    def _compile_for(self, arguments: Arguments, settings: Settings, **how: Any) -> CompiledFromModel:
        return compile_call(CompileRequest(self._model, arguments, settings), **how)


def require_outside_capture() -> None:
    if current_recording() is not None:
        raise Error(f"{current_line()} calls an executor inside another model. Call its `model` there.")


def unwrapped(model: Any) -> Callable[..., Any]:
    return model.model if isinstance(model, Executor) else checked_model(model)


def inferenceModel(model: Callable[..., Any], options: Options | None = None) -> Executor:
    """Wrap a module or a function so that its calls run on the simulated chip."""
    return Executor(model, options)
