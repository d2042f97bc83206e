"""TrainingExecutor: each call takes optimizer steps on the simulated chip, which holds the weights."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch.utils.hooks import RemovableHandle

from ...compiler.frontend import Arguments, callers_stack_level, model_lock, owner_of, tensors_of
from ...compiler.frontend.torch_private import no_function_modes, version_of
from ...compiler.ir.training import FINAL_LOSS_SCALE, GRADIENT, OPTIMIZER, UPDATED, Optimizer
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
from .optimizer_state import read_state, watch, write_state
from .optimizers import hyperparameters, require_same_program, rule_of, structure_of, warn_of_python_code
from .stale import StaleTensors, training_clock

_DEFAULT_RATE = 0.01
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
        self._optimizer: torch.optim.Optimizer | None = None
        self._hooks: list[RemovableHandle] = []
        self._has_newer_state = False  # than the optimizer
        self._structure, self._parameters = Optimizer("sgd", ()), dict[str, torch.Tensor]()
        if isinstance(self._model, AbsentModel):
            stored = self._model.restored.executable.training
            assert stored is not None
            self._structure = stored.optimizer
            return
        if optimizer is None and not (parameters := list(owner_of(self._model).parameters())):
            raise Error("The model has no parameters to train. Use inferenceModel.")
        self.setOptimizer(optimizer or optim.SGD(parameters, lr=_DEFAULT_RATE))

    def __getstate__(self) -> tuple[Any, ...]:
        self._fetch_optimizer_state()
        return *super().__getstate__(), self._optimizer

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        super().__setstate__(state[:-1])
        states = self._states
        self._start(None if isinstance(self._model, AbsentModel) else state[-1])
        self._states = states

    # The optimizer

    def setOptimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Send its hyperparameters to the tiles, without a compile. A new one without state keeps ours."""
        with self._lock:
            rule_of(optimizer)
            if is_new := optimizer is not self._optimizer:
                warn_of_python_code(optimizer)
                torch.optim.Optimizer.state_dict(optimizer)  # another executor may have its state
                self._fetch_optimizer_state()
            self._take(optimizer, with_state=is_new and bool(optimizer.state))
            if is_new:
                for hook in self._hooks:
                    hook.remove()
                self._optimizer, self._has_newer_state = (
                    optimizer,
                    self._current is not None or bool(self._hooks),
                )
                self._hooks = watch(
                    optimizer, self._fetch_optimizer_state, lambda: self._take(optimizer, True)
                )
                self._name_parameters()
            vars(optimizer)["_opt_called"] = True  # or schedulers warn that `step` was never called

    def _take(self, optimizer: torch.optim.Optimizer, with_state: bool) -> None:
        with self._lock:
            named = dict[str, torch.Tensor](owner_of(self._model).named_parameters())
            names = {id(x): name for name, x in named.items()}
            groups = [
                tuple(names[id(x)] for x in own["params"] if id(x) in names) for own in optimizer.param_groups
            ]
            if isinstance(self._model, AbsentModel):
                groups, named = _by_position(self._structure, optimizer)
            structure, values = structure_of(optimizer, groups), hyperparameters(optimizer)
            if self._current is not None or isinstance(self._model, AbsentModel):
                require_same_program(self._structure, structure)
            elif structure != self._structure:
                # The state of another rule means nothing to this one.
                with_state |= self._optimizer is not None
                self._structure, self._compilations = structure, []
            self._parameters = named
            if structure.needs_running_mean:  # PopTorch shows that in the executor's options
                self._options.Training._values[_STRATEGY] = MeanReductionStrategy.Running
            new = {
                name: torch.tensor(value, dtype=torch.float, device="cpu") for name, value in values.items()
            }
            changed = {
                name for name, x in new.items() if name not in self._states or x != self._states[name][0]
            }
            if with_state:
                new |= read_state(optimizer, self._structure, named, values)
                self._states = {name: x for name, x in self._states.items() if not self._is_optimizers(name)}
                self._has_newer_state = False
                changed = set(filter(self._is_optimizers, self._state_names()))
            self._states |= {name: [x] for name, x in new.items()}
            if self._device and changed:
                self._device.load_weights(self._states, only=changed)

    def _state_names(self) -> list[str]:
        return list(filter(None, self._device.compiled.executable.state_names)) if self._device else []

    def _is_optimizers(self, name: str) -> bool:
        return name.startswith(OPTIMIZER) or name.rpartition(":")[0] in self._parameters

    def _name_parameters(self) -> None:
        if isinstance(self._optimizer, optim.Optimizer) and self._device:
            self._optimizer._bind({x: name for name, x in self._parameters.items()})

    def _fetch_optimizer_state(self) -> None:
        with self._lock:
            if self._has_newer_state and self._optimizer:
                states = {name: values[0] for name, values in self._present_states().items()}
                write_state(self._optimizer, self._structure, self._parameters, states)
                self._has_newer_state = False

    # Compiling

    def _settings(self, target: Target | None = None) -> Settings:
        return settings_of(self._options, target, self._structure)

    def _mode(self) -> list[Any]:
        with no_function_modes():
            return [*super()._mode(), *(x.requires_grad for x in owner_of(self._model).parameters())]

    def _compile_for(self, arguments: Arguments, settings: Settings, **how: Any) -> CompiledFromModel:
        compiled = super()._compile_for(arguments, settings, **how)
        groups = self._optimizer.param_groups if self._optimizer else []
        others = {id(x) for group in groups for x in group["params"] if x.requires_grad}
        others -= set(map(id, self._parameters.values()))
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
        trained = {name for group in self._structure.groups for name in group.names}
        updated = (UPDATED + name for name in backward.weights if name in trained)
        return [
            *super().getTensorNames(),
            *(GRADIENT + name for name in backward.weights),
            *updated,
            FINAL_LOSS_SCALE,
        ]

    # The weights

    def _load(self, device: Device) -> None:
        self._stale.refresh()
        super()._load(device)
        named, changed = tensors_of(owner_of(self._model)), device.compiled.executable.states
        self._held = {name: x for name, x in named.items() if name in changed}
        self._note_versions()
        self._name_parameters()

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
                self._warn_of_edits()
                self._stale.mark(self._held.values())
                self._followed = training_clock.now
            self._has_newer_state = True
            done = 0

            def before(iteration: int) -> None:
                nonlocal done
                done, rest = divmod(iteration, training.accumulation)
                if not rest:
                    allow_interrupt()

            try:
                return self._call(device, arguments, before)
            except BaseException as error:
                error.add_note(_what_is_kept(error, done))
                raise

    def _warn_of_edits(self) -> None:
        now = tensors_of(owner_of(self._model))
        edited = [
            n for n, x in self._held.items() if now.get(n) is not x or version_of(x) != self._versions[n]
        ]
        if edited:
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

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The model's. An executor from a file gives the parameters and buffers that training changes."""
        if not isinstance(self._model, AbsentModel):
            return cast(dict[str, Any], owner_of(self._model).state_dict(*args, **kwargs))
        with self._lock:
            states = self._loaded().read_states().items()
            own = {name for group in self._structure.groups for name in group.names}
            return {
                name: x[0]
                for name, x in states
                if not name.startswith(OPTIMIZER) and name.rpartition(":")[0] not in own
            }

    def _bring_home(self) -> None:
        self._stale.refresh()
        self._fetch_optimizer_state()

    def destroy(self) -> None:
        """Fetch the weights and the optimizer's state, and drop the program. The next call compiles again."""
        with self._lock:
            self._bring_home()
            states, rng = self._lasting_states(), self._rng
            self._forget()
            self._states, self._rng = states, rng


def _by_position(
    stored: Optimizer, optimizer: torch.optim.Optimizer
) -> tuple[list[tuple[str, ...]], dict[str, torch.Tensor]]:
    """Without a model, an optimizer's parameters stand for those in the same places of the file's."""
    groups: Sequence[dict[str, Any]] = optimizer.param_groups
    if [len(group["params"]) for group in groups] != [len(group.names) for group in stored.groups]:
        return [()] * len(groups), {}
    pairs = zip(stored.groups, groups, strict=True)
    named = {name: x for own, group in pairs for name, x in zip(own.names, group["params"], strict=True)}
    return [group.names for group in stored.groups], named


def _what_is_kept(error: BaseException, steps: int) -> str:
    kept = f"The model keeps all earlier training, and {steps} whole steps of this call."
    if isinstance(error, TrapError) and "(update)" not in str(error) and "(backward)" not in str(error):
        return kept
    return f"{kept} If this struck within a step, some weights may have taken that one too."


def trainingModel(
    model: Callable[..., Any], options: Options | None = None, optimizer: torch.optim.Optimizer | None = None
) -> TrainingExecutor:
    """Wrap a model that computes its own loss, so that each call trains it on the simulated chip."""
    return TrainingExecutor(model, options, optimizer)
