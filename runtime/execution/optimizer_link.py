"""Keeps a torch optimizer and its counterpart on the tiles in step."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from ...compiler.frontend import model_lock, owner_of
from ...compiler.ir.training import OPTIMIZER, Optimizer
from .. import optim
from .loaded import AbsentModel
from .optimizer_hooks import warn_of_step_hooks, watch
from .optimizer_state import read_state, write_state
from .optimizers import hyperparameters, require_same_program, rule_of, structure_of, warn_of_python_code

_Tensors = dict[str, torch.Tensor]


class OptimizerLink:
    """The optimizer's `state` is the truth, unless it `is_behind` the tiles."""

    def __init__(
        self, model: Callable[..., Any], read_tiles: Callable[[], _Tensors], upload: Callable[[], None]
    ) -> None:
        """`upload` is called once the optimizer has loaded a state."""
        self._model, self._read_tiles, self._upload = model, read_tiles, upload
        stored = model.restored.executable.training if isinstance(model, AbsentModel) else None
        self.structure = stored.optimizer if stored else Optimizer("sgd", ())
        self.optimizer: torch.optim.Optimizer | None = None  # an executor from a file starts without
        self.parameters: _Tensors = {}
        self.hyperparameters: dict[str, float] = {}
        self.is_behind = stored is not None
        self._hooks = contextlib.ExitStack()

    def set(self, optimizer: torch.optim.Optimizer, is_compiled: bool) -> bool:
        """Whether the state on the tiles has to give way to this optimizer's."""
        rule_of(optimizer)
        if is_new := optimizer is not self.optimizer:
            warn_of_python_code(optimizer)
            self.fetch()
        parameters, names = self._named(optimizer)
        structure, values = structure_of(optimizer, names), hyperparameters(optimizer)
        is_replaced = any(self.parameters.get(name, x) is not x for name, x in parameters.items())
        is_other = not is_compiled and (structure != self.structure or is_replaced)
        if is_compiled:
            require_same_program(self.structure, structure)
        elif is_other:
            self.fetch()
            self.structure = structure
        self.parameters, self.hyperparameters = parameters, values
        vars(optimizer)["_opt_called"] = True  # or schedulers warn that `step` was never called
        if not is_new:
            return is_other
        self._hooks.close()
        torch.optim.Optimizer.state_dict(optimizer)  # another executor may have its state
        self.optimizer, self.is_behind = optimizer, not (is_other or optimizer.state)
        self._hooks = watch(optimizer, self.fetch, self._upload)
        return not self.is_behind

    def _named(self, optimizer: torch.optim.Optimizer) -> tuple[_Tensors, list[tuple[str, ...]]]:
        """The model's parameters, and the names of those in each group. Without a model, position decides."""
        groups = [group["params"] for group in optimizer.param_groups]
        if not isinstance(self._model, AbsentModel):
            parameters = _Tensors(owner_of(self._model).named_parameters())
            names = {id(x): name for name, x in parameters.items()}
            return parameters, [tuple(names[id(x)] for x in own if id(x) in names) for own in groups]
        stored = [group.names for group in self.structure.groups]
        if [*map(len, groups)] != [*map(len, stored)]:
            return {}, [()] * len(groups)
        pairs = zip(stored, groups, strict=True)
        return {name: x for pair in pairs for name, x in zip(*pair, strict=True)}, stored

    def owns(self, state: str) -> bool:
        return state.startswith(OPTIMIZER) or self.trains(state.rpartition(":")[0])

    def trains(self, weight: str) -> bool:
        return any(weight in group.names for group in self.structure.groups)

    def strays(self) -> frozenset[int]:
        """The identities of the optimizer's tensors that are no parameters of the model."""
        groups = self.optimizer.param_groups if self.optimizer else []
        listed = frozenset(id(x) for group in groups for x in group["params"] if x.requires_grad)
        return listed - frozenset(map(id, self.parameters.values()))

    def fetch(self) -> None:
        with model_lock:
            if self.is_behind and self.optimizer:
                write_state(self.optimizer, self.structure, self.parameters, self._read_tiles())
                self.is_behind = False

    def states(self) -> _Tensors:
        """For the tiles. Those that it lacks start afresh."""
        assert self.optimizer is not None
        warn_of_step_hooks(self.optimizer)
        torch.optim.Optimizer.state_dict(self.optimizer)  # another executor may have stepped it
        return read_state(self.optimizer, self.structure, self.parameters, self.hyperparameters)

    def name_parameters(self) -> None:
        if isinstance(self.optimizer, optim.Optimizer):
            self.optimizer._bind({x: name for name, x in self.parameters.items()})
