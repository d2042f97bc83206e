"""TrainingExecutor: each call takes optimizer steps on the simulated chip, which holds the weights."""

import os
import warnings
from collections.abc import Callable, Collection
from typing import Any, cast

import torch

from ...compiler.frontend import Arguments, callers_stack_level, model_lock, owner_of, tensors_of
from ...compiler.frontend.torch_private import no_function_modes, version_of
from ...compiler.ir.training import FINAL_LOSS_SCALE, GRADIENT, UPDATED, Training
from ...compiler.settings import Settings
from ...tiles.errors import Error, TrapError
from ...tiles.target import Target
from .. import optim
from ..compilation import CompiledFromModel
from ..compiled import CompiledCall
from ..options.enums import MeanReductionStrategy
from ..options.options import Options
from ..options.settings import settings_of
from .device import Device, States
from .executor import Executor
from .interrupts import deferred_interrupts
from .loaded import AbsentModel
from .optimizer_link import OptimizerLink
from .stale import StaleTensors, training_clock

DEFAULT_RATE = 0.01
_STRATEGY = "mean_accumulation_and_replication_reduction_strategy"


class TrainingExecutor(Executor):
    """The model shows the trained weights whenever it is read, and the optimizer's `state_dict` its state."""

    _trains = True

    def __init__(
        self,
        model: Callable[..., Any],
        options: Options | None = None,
        optimizer: torch.optim.Optimizer | None = None,
    ) -> None:
        super().__init__(model, options)
        self._start(optimizer)

    def _start(self, optimizer: torch.optim.Optimizer | None) -> None:
        # Whoever holds that lock may read a stale weight, and so needs ours. With one lock nobody is stuck.
        self._lock = model_lock
        self._stale = StaleTensors(lambda: self.copyWeightsToHost())  # users' tests replace that method
        self._held: dict[str, torch.Tensor] = {}  # the model's tensors that the tiles change
        self._versions: dict[str, int] = {}  # of those, when they last equalled the tiles'
        self._link = OptimizerLink(self._model, self._newest_states, self._take_loaded_state)
        if isinstance(self._model, AbsentModel):
            return
        if optimizer is None and not (parameters := list(owner_of(self._model).parameters())):
            raise Error("The model has no parameters to train. Use inferenceModel.")
        self.setOptimizer(optim.SGD(parameters, lr=DEFAULT_RATE) if optimizer is None else optimizer)

    def __getstate__(self) -> tuple[Any, ...]:
        self._follow()
        self._link.fetch()
        return *super().__getstate__(), self._link.optimizer

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        super().__setstate__(state[:-1])
        states = self._states
        self._start(None if isinstance(self._model, AbsentModel) else state[-1])
        self._states = states

    # The optimizer

    def setOptimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Send its hyperparameters to the tiles, without a compile. A new one without state keeps ours."""
        with self._lock:
            before, is_compiled = (
                self._link.structure,
                bool(self._current) or isinstance(self._model, AbsentModel),
            )
            is_new = optimizer is not self._link.optimizer
            replaces_state = self._link.set(optimizer, is_compiled)
            if self._link.structure != before:
                self._compilations = []
            if self._link.structure.needs_running_mean:  # PopTorch shows that in the executor's options
                self._options.Training._values[_STRATEGY] = MeanReductionStrategy.Running
            changed = self._take_optimizers_values(replaces_state)
            if self._device and changed:
                self._device.load_weights(self._states, only=changed)
            if self._device and is_new:
                self._link.name_parameters()

    def _newest_states(self) -> dict[str, torch.Tensor]:
        states = self._device.read_states() if self._device else self._states
        return {name: values[0] for name, values in states.items()}

    def _take_loaded_state(self) -> None:
        with self._lock:
            assert self._link.optimizer is not None
            self._link.is_behind = False
            self.setOptimizer(self._link.optimizer)
            changed = self._take_optimizers_values(True)
            if self._device:
                self._device.load_weights(self._states, only=changed)

    def _take_optimizers_values(self, with_state: bool) -> set[str]:
        """Gives the states that the tiles now lack."""
        link = self._link
        new = {
            name: torch.tensor(x, dtype=torch.float, device="cpu") for name, x in link.hyperparameters.items()
        }
        changed = {name for name, x in new.items() if name not in self._states or x != self._states[name][0]}
        if with_state:
            new |= link.states()
            self._states = {name: x for name, x in self._states.items() if not link.owns(name)}
            on_tiles = self._device.compiled.executable.state_names if self._device else ()
            changed = {name for name in on_tiles if name and link.owns(name)}
        self._states |= {name: [x] for name, x in new.items()}
        return changed

    # Compiling

    def _settings(self, target: Target | None = None) -> Settings:
        return settings_of(self._options, target, self._link.structure)

    def _mode(self) -> list[Any]:
        with no_function_modes():
            return [*super()._mode(), *(x.requires_grad for x in owner_of(self._model).parameters())]

    def _compile_for(self, arguments: Arguments, settings: Settings, **how: Any) -> CompiledFromModel:
        compiled = super()._compile_for(arguments, settings, **how)
        others = self._link.strays()
        for name, fetch in compiled.captured.model_tensors.items() if others else ():
            if id(x := fetch()) in others:
                raise Error(
                    f"The optimizer has a tensor of the shape {list(x.shape)} ({name}) that the model uses, "
                    "but that is none of its parameters. Register it on a module, as an nn.Parameter."
                )
        return compiled

    def getTensorNames(self) -> list[str]:
        backward = self._with_model().captured.backward
        assert backward is not None
        updated = (UPDATED + name for name in backward.weights if self._link.trains(name))
        return [
            *super().getTensorNames(),
            *(GRADIENT + name for name in backward.weights),
            *updated,
            FINAL_LOSS_SCALE,
        ]

    # The weights

    def _load(self, device: Device) -> None:
        self._stale.refresh()
        self._warn_of_edits(self._states)
        if self._link.optimizer:
            # By way of the optimizer, which also keeps the state of weights that this program leaves alone.
            self._link.fetch()
            self._take_optimizers_values(with_state=True)
        super()._load(device)
        named, changed = tensors_of(owner_of(self._model)), device.compiled.executable.states
        self._held = {name: x for name, x in named.items() if name in changed}
        self._note_versions()
        self._link.name_parameters()

    def _lasting_states(self) -> States:
        models = tensors_of(owner_of(self._model))
        return {name: values for name, values in self._present_states().items() if name not in models}

    def _note_versions(self) -> None:
        self._versions = {name: version_of(x) for name, x in self._held.items()}

    def _run(self, compiled: CompiledCall, arguments: Arguments) -> list[torch.Tensor]:
        device, training = self._loaded(compiled), compiled.executable.training
        assert training is not None
        with deferred_interrupts() as allow_interrupt:
            if not self._stale:
                self._warn_of_edits(self._held)
                self._stale.mark(self._held.values())
                self._followed = training_clock.now
            self._link.is_behind = True
            done = 0

            def before(iteration: int) -> None:
                nonlocal done
                done, rest = divmod(iteration, training.accumulation)
                if not rest:
                    allow_interrupt()

            try:
                return self._call(device, arguments, before)
            except BaseException as error:
                error.add_note(_what_is_kept(error, done, training))
                raise

    def _warn_of_edits(self, overruled: Collection[str]) -> None:
        now = tensors_of(owner_of(self._model))
        edited = [
            n for n, x in self._held.items() if now.get(n) is not x or version_of(x) != self._versions[n]
        ]
        if edited := [name for name in edited if name in overruled]:
            warnings.warn(
                f"{edited[0]} was changed on the host, but the tiles train on with their own value. Call "
                "copyWeightsToDevice() after such a change.",
                stacklevel=callers_stack_level(),
            )

    def copyWeightsToHost(self) -> None:
        """Reading any of the model's trained tensors does this by itself."""
        with self._lock:
            self._with_model()
            if self._device is None:
                return
            self._follow()
            with no_function_modes():
                for name, (value, *_) in self._device.read_states(only=self._held).items():
                    self._held[name].detach().copy_(value)
            self._stale.clear()
            self._note_versions()

    def copyWeightsToDevice(self) -> None:
        """Load the model's parameters and buffers again. The optimizer's state stays."""
        with self._lock:
            if self._compiled() and self._stale:
                warnings.warn(
                    "copyWeightsToDevice() discards the training since the weights were last read. To keep "
                    "it, call copyWeightsToHost() first.",
                    stacklevel=callers_stack_level(),
                )
                self._stale.clear()
            super().copyWeightsToDevice()
            self._announce_weights()

    def _announce_weights(self) -> None:
        """Other executors of the model take them up too."""
        training_clock.note(tensors_of(owner_of(self._model)).values())
        self._followed = training_clock.now

    def _follow(self) -> None:
        """Another executor may have trained the model since."""
        if self._device and self._device.compiled is self._current and not self._stale:
            self._loaded()

    def save(
        self, filename: str | os.PathLike[str], export_model: bool = True, save_rng_state: bool = True
    ) -> None:
        with self._lock:
            self._follow()
            super().save(filename, export_model, save_rng_state)

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The model's. An executor from a file gives the parameters and buffers that training changes."""
        if not isinstance(self._model, AbsentModel):
            return cast(dict[str, Any], owner_of(self._model).state_dict(*args, **kwargs))
        with self._lock:
            states = self._loaded().read_states()
            return {name: x[0] for name, x in states.items() if not self._link.owns(name)}

    def _fetch_all(self) -> None:
        self._stale.refresh()
        self._link.fetch()

    def destroy(self) -> None:
        """Fetch the weights and the optimizer's state, and drop the program. The next call compiles again."""
        with self._lock:
            self._fetch_all()
            states, rng = self._lasting_states(), self._rng
            self._forget()
            self._states, self._rng = states, rng


def _what_is_kept(error: BaseException, steps: int, training: Training) -> str:
    kept = f"The model keeps all earlier training, and {steps} whole steps of this call."
    if training.optimizer.combines and training.accumulation > 1:
        kept += " With use_combined_accum, the velocity keeps the micro-batches of an unfinished step."
    if isinstance(error, TrapError) and "(update)" not in str(error) and "(backward)" not in str(error):
        return kept
    return f"{kept} If this struck within a step, some weights may have taken that one too."


def refuse_other_options(options: Options | None) -> None:
    if options is not None:
        raise Error("A training executor has its own options. Wrap its model again to try others.")


def trainingModel(
    model: Callable[..., Any], options: Options | None = None, optimizer: torch.optim.Optimizer | None = None
) -> TrainingExecutor:
    """Wrap a model that computes its own loss, so that each call trains it on the simulated chip."""
    return TrainingExecutor(model, options, optimizer)
