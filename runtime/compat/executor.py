"""PopTorch's executor: ours with one fixed signature, narrowed results, and a device's life cycle."""

import contextlib
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from ...compiler.frontend import Arguments, current_line, model_lock, reassigned_error
from ...compiler.settings import Settings
from ...reports.profile import Profile
from ...simulator.execution import RngState
from ...tiles.errors import Error, OutOfMemoryError, SettingError
from ...tiles.target import Target
from ..compilation import CompiledFromModel
from ..compiled import CompiledCall
from ..execution.device import require_separate
from ..execution.executor import Executor, require_outside_capture
from ..execution.loaded import AbsentModel, CompiledFromFile
from ..execution.signature import conformed
from ..generation import can_generate
from ..options import options as base
from ..options.settings import require_honoured
from ..saving.file import Saved, file_of, from_bytes, reading
from .environment import Options, emulated_target, logger
from .forwarding import forwarded
from .op_rules import PopTorchOpRules
from .popart_ir import popart_ir
from .signature import bind_as_poptorch
from .tensors import as_output, narrowed_inputs

_COMPILED_ONCE = (
    "The model was compiled for its first call. Call destroy() to compile it again, or use "
    "tilesim.inferenceModel, which does so by itself."
)

_before_compiling: OrderedDict[int, Callable[[], Any]] = OrderedDict()
_after_compiling: OrderedDict[int, Callable[[], Any]] = OrderedDict()


def _registered(hooks: OrderedDict[int, Callable[[], Any]], hook: Callable[[], Any]) -> RemovableHandle:
    if not callable(hook):
        raise SettingError(f"A compile hook must be callable, not {type(hook).__name__}.")
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


def registerPreCompileHook(hook: Callable[[], Any]) -> RemovableHandle:
    return _registered(_before_compiling, hook)


def registerPostCompileHook(hook: Callable[[], Any]) -> RemovableHandle:
    return _registered(_after_compiling, hook)


@contextlib.contextmanager
def typed_errors() -> Iterator[None]:
    try:
        yield
    except Error as error:
        is_memory = isinstance(error, OutOfMemoryError)
        error.type = "graph_memory_allocation_error" if is_memory else "poptorch_py_error"
        error.location = current_line()
        raise


class PoplarExecutor(Executor):
    """Attributes that it lacks are the model's."""

    @typed_errors()
    def __init__(self, model: Callable[..., Any], options: base.Options | None = None, *more: Any) -> None:
        super().__init__(model, Options() if options is None else options, *more)
        if options is not None:
            options._freeze()

    def _forget(self) -> None:
        super()._forget()
        self._called: CompiledCall | None = None  # the program for calls, whatever the chips hold now
        self._first_call: Arguments | None = None
        self._from_file: Saved | None = None  # what `loadExecutable` read
        self._compile_seconds = 0.0
        self._warned: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        if "_model" not in vars(self) or name == "__deepcopy__":  # that would copy only the model
            raise AttributeError(name)
        return forwarded(self._model, name)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        super().__setstate__(state)
        if isinstance(self._model, AbsentModel):
            self._current = self._called = self._model.restored

    def __repr__(self) -> str:
        return repr(self._model)

    @property
    def _user_model(self) -> Callable[..., Any]:
        return self._model

    @property
    def _executable_inputs(self) -> SimpleNamespace | None:
        if self._first_call is None:
            return None
        args, kwargs = self._first_call.fill(self._first_call.tensors.values())
        return SimpleNamespace(args=args, kwargs=kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._lock, typed_errors(), self._expecting_weights():
            require_outside_capture()
            given = self._bound(args, kwargs)
            compiled, fed = self._called or self._compile_once(given), narrowed_inputs(given, self._model)
            if isinstance(compiled, CompiledFromFile):
                # The model's own tensors may have kept a type from being narrowed.
                kept = {x.dtype for x in compiled.arguments.tensors.values()}
                wide = {name: x.detach().contiguous() for name, x in given.tensors.items() if x.dtype in kept}
                fed = compiled.matched(replace(fed, tensors=fed.tensors | wide))
            changed = [[*fed.tensors][index] for index in compiled.executable.changed_inputs]
            require_separate(given, [[*given.tensors].index(name) for name in changed])
            delivery = self._delivery(compiled, given)
            tensors = self._run(compiled, fed)
            for name in changed:
                given.tensors[name].detach().copy_(fed.tensors[name])
            return delivery.finish(map(as_output, tensors))

    def compile(self, /, *args: Any, **kwargs: Any) -> None:
        with self._lock, typed_errors(), self._expecting_weights():
            if self._called is None:
                self._compile_once(self._bound(args, kwargs))
            else:
                logger.warning("compile() does nothing: the model is already compiled.")

    @property
    def estimate(self) -> Callable[..., Any]:
        """A method of that name that the model has comes first."""
        return forwarded(self._model, "estimate") if hasattr(self._model, "estimate") else self._estimate

    @property
    def generate(self) -> Callable[..., Any]:
        """Hugging Face's runs on the chips of an inference model. Any other is the model's own method."""
        if self._trains or not can_generate(self._model):
            return self.__getattr__("generate")  # type: ignore[no-any-return]
        return typed_errors()(super().generate)

    def _target(self) -> Target:
        return emulated_target(self._options) or self._options.target

    def _estimate(self, /, *args: Any, **kwargs: Any) -> Profile:
        with self._lock, typed_errors():
            given = narrowed_inputs(bind_as_poptorch(self._model, args, kwargs), self._model)
            if isinstance(self._model, AbsentModel):
                self._model.restored.matched(given)
                return self._model.restored.profile
            return self._compile_for(given, self._settings(emulated_target(self._options))).profile

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        given = bind_as_poptorch(self._model, args, kwargs)
        for name, x in given.tensors.items():
            if not x.numel():
                raise Error(f"Zero-sized tensors are unsupported (Got shape {list(x.shape)}) for {name}.")
            if not x.is_contiguous():
                self._warn_once(
                    "At least one input tensor is not contiguous, and will be copied on each call."
                )
            if x.requires_grad:
                self._warn_once("An input tensor has requires_grad=True set. It will be detached.")
        if self._first_call is None:
            return given
        return conformed(
            given, self._first_call, self._compiled().executable.batching.micro_batches, _COMPILED_ONCE
        )

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning(message)

    def _compile_once(self, given: Arguments) -> CompiledCall:
        if isinstance(self._model, AbsentModel):
            self._restore(self._model.restored)
            return self._model.restored
        executable = self._from_file.executable if self._from_file else None
        for hook in list(_before_compiling.values()):
            hook()
        start, settings = time.perf_counter(), self._settings(emulated_target(self._options))
        if executable:
            require_honoured(self._options, executable)
        compilation = self._compile_for(narrowed_inputs(given, self._model), settings, given=executable)
        if rebound := compilation.captured.rebound_buffers:
            raise reassigned_error("Buffer", rebound[0])
        self._prepare(compilation)
        self._first_call, self._compile_seconds = given.map(torch.detach), time.perf_counter() - start
        for hook in list(_after_compiling.values()):
            hook()
        return compilation

    def _prepare(self, compiled: CompiledCall) -> None:
        super()._prepare(compiled)
        self._called = compiled

    def _compile_for(self, arguments: Arguments, settings: Settings, **how: Any) -> CompiledFromModel:
        with PopTorchOpRules():
            return super()._compile_for(arguments, settings, **how)

    def _restore(self, restored: CompiledFromFile) -> None:
        self._prepare(restored)
        self._rng = RngState(*restored.saved.rng or (0, 0))

    @typed_errors()
    def _compiled(self) -> CompiledCall:
        return super()._compiled()

    def copyWeightsToDevice(self) -> None:
        """A detached executor gets them when it attaches."""
        with self._lock:
            if self._compiled() and self._device is not None:
                super().copyWeightsToDevice()
            self._states = self._lasting_states()

    def copyWeightsToHost(self) -> None:
        with self._lock:
            self._require_attached()
            super().copyWeightsToHost()

    def getAnchoredTensor(self, short_name: str) -> torch.Tensor:
        return as_output(super().getAnchoredTensor(short_name))

    @typed_errors()
    def _require_attached(self) -> None:
        if self._compiled() and self._device is None:
            raise Error("Device is not attached.")

    def isCompiled(self) -> bool:
        return self._current is not None

    def isAttachedToDevice(self) -> bool:
        return self._device is not None

    @typed_errors()
    def attachToDevice(self) -> None:
        """Loads the model's weights again."""
        with self._lock:
            self._compiled()
            if self._device is not None:
                raise Error("Device is already attached.")
            self._loaded()

    def detachFromDevice(self) -> None:
        """Frees the tiles' memory. The next call attaches again."""
        with self._lock:
            self._require_attached()
            self._states = self._lasting_states()
            self._device = None

    def destroy(self) -> None:
        """Drop the program, so that the next call compiles again."""
        with self._lock:
            self._forget()

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Any:
        """Into the model, and from there to the device."""
        with self._lock:
            with model_lock:
                result = self.__getattr__("load_state_dict")(state_dict, strict)
            if self._device is not None:
                self.copyWeightsToDevice()
            self._states = self._lasting_states()
            return result

    @property
    def rng_state(self) -> list[int]:
        self._compiled()
        return [self._rng.seed, self._rng.iterations]

    @rng_state.setter
    def rng_state(self, state: list[int]) -> None:
        self._compiled()
        if len(state) != 2 or not all(isinstance(number, int) for number in state):
            raise SettingError("rng_state takes a list that was read from rng_state.")
        self._rng = RngState(*state)

    @typed_errors()
    def compilationTime(self) -> timedelta:
        if self._current is None:
            raise Error("Please compile the model before obtaining compilation time.")
        return timedelta(seconds=self._compile_seconds)

    @typed_errors()
    def cycleCount(self) -> int:
        """The simulated cycles of the last call, its waits for the host included."""
        if not self._options.log_cycle_count:
            raise Error("Cycle count logging is disabled. Please set option logCycleCount to True to enable.")
        if not self._has_run:
            raise Error("Please run the model at least once before obtaining cycle count.")
        return (
            int(self.profile().to_dict()["cycles"]["total"])
            if self._generated
            else self._compiled().times.total_cycles
        )

    def _debugGetPopartIR(self) -> str:
        return popart_ir([*self._with_model().graphs.values()][-1])

    def compileAndExport(
        self, filename: str | os.PathLike[str], /, *args: Any, export_model: bool = True, **kwargs: Any
    ) -> None:
        self.compile(*args, **kwargs)
        self.save(filename, export_model)

    @typed_errors()
    def loadExecutable(self, filename: str | os.PathLike[str]) -> None:
        """Take the program from a file, and the weights from this model, which is only captured."""
        with self._lock:
            with reading(filename):
                saved = from_bytes(file_of(filename).read_bytes())
            states = self._lasting_states()
            self._forget()
            self._from_file, self._states = saved, states
            self._rng = RngState(*saved.rng) if saved.rng else self._rng
            if not saved.is_plain_call:  # only the first call can bring the user's classes
                return
            args, kwargs = saved.arguments.fill(
                torch.empty(x.shape, dtype=x.dtype) for x in saved.arguments.tensors.values()
            )
            try:
                given = bind_as_poptorch(self._model, args, kwargs)
                self._compile_once(replace(given, defaults=given.defaults | saved.arguments.defaults))
            except BaseException:
                self._forget()
                self._states = states
                raise


def inferenceModel(model: Callable[..., Any], options: base.Options | None = None) -> PoplarExecutor:
    return PoplarExecutor(model, options)
