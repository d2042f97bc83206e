"""What the optimizers share: their arguments, the step on the CPU, and saving and loading."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch.optim.optimizer import ParamsT

from ...tiles.errors import Error, SettingValueError
from .checks import check_attributes, check_group
from .ipu_state import IPU_LOSS_SCALE_FACTOR, LOSS_SCALE_FACTOR, STEP, OptimizerStateError, Slot
from .variables import VariableAttributes

Group = dict[str, Any]
State = dict[str, torch.Tensor]


class Optimizer(torch.optim.Optimizer):
    """The base of PopTorch's optimizers.

    `state` is the host's one copy of the state, in torch's names and unscaled. An executor fills it in a
    hook before `state_dict`, and uploads it after `load_state_dict`.
    """

    _GROUP_DEFAULTS: ClassVar[Mapping[str, Any]]
    _ATTRIBUTE_DEFAULTS: ClassVar[Mapping[str, Any]]
    _MAY_VARY: ClassVar[tuple[str, ...]]

    loss_scaling: float
    accum_type: torch.dtype
    max_grad_norm: float = math.inf

    def __init__(self, params: ParamsT, **arguments: Any) -> None:
        given = {name: value for name, value in arguments.items() if value is not None}
        attributes = {name: given.get(name, usual) for name, usual in self._ATTRIBUTE_DEFAULTS.items()}
        check_attributes(attributes)
        vars(self).update(attributes)
        self.variable_attrs = VariableAttributes(given.keys() & self._MAY_VARY, self._MAY_VARY)
        self._names: dict[torch.Tensor, str] | None = None
        # Loaded entries of `ipu_state` wait here for the parameters' names, with the scales of their time.
        self._unresolved: tuple[State, dict[torch.Tensor, list[Slot]]] | None = None
        defaults = {key: given.get(key, usual) for key, usual in self._GROUP_DEFAULTS.items()}
        check_group(defaults)
        # Not the namesake's constructor: it would drop the keys that only PopTorch has.
        torch.optim.Optimizer.__init__(self, params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            for key in [key for key in self.defaults if param_group.get(key) is None]:
                param_group[key] = self.defaults[key]
            self._check_group(param_group)
        super().add_param_group(param_group)

    def _check_group(self, group: Group) -> None:
        check_group(group)

    def _slots(self, group: Group) -> list[Slot]:
        """The state that each parameter of the group has."""
        raise NotImplementedError

    def _initial(self, slot: Slot, parameter: torch.Tensor, group: Group) -> torch.Tensor:
        shape = () if slot == STEP else parameter.shape
        return torch.zeros(shape, dtype=slot.type_for(parameter), device=parameter.device)

    def _updated(
        self, weight: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> torch.Tensor:
        """The new weight. It replaces the entries of `state`, and changes no tensor in place."""
        raise NotImplementedError

    def _ipu_values(self, group: Group) -> dict[str, float]:
        """The group's values under their prefixes in `ipu_param`."""
        return {"learningRate": group["lr"], "weightDecay": group["weight_decay"]}

    def _members(self) -> Iterator[tuple[torch.Tensor, Group]]:
        return ((parameter, group) for group in self.param_groups for parameter in group["params"])

    def _value(self, slot: Slot, parameter: torch.Tensor, group: Group) -> torch.Tensor:
        value = self.state.get(parameter, {}).get(slot.key)
        return self._initial(slot, parameter, group) if value is None else torch.as_tensor(value)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """One update on the CPU, by the rules of the tiles. The gradients are taken as unscaled."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._unresolved = None
        with torch.no_grad():
            members = [(p, group, _gradient(p.grad)) for p, group in self._members() if p.grad is not None]
            clipping = _clipping([gradient for *_, gradient in members], self.max_grad_norm)
            for parameter, group, gradient in members:
                self._step_one(parameter, gradient * (-clipping if group["maximize"] else clipping), group)
        return loss

    def _step_one(self, parameter: torch.Tensor, gradient: torch.Tensor, group: Group) -> None:
        slots = self._slots(group)
        state = {slot.key: self._value(slot, parameter, group).to(gradient.dtype) for slot in slots}
        if STEP in slots:
            state["step"] = state["step"] + 1
        parameter.copy_(self._updated(parameter.to(gradient.dtype), gradient, state, group))
        for slot in slots:
            self.state[parameter][slot.key] = state[slot.key].to(slot.type_for(parameter))

    def _bind(self, names: Mapping[torch.Tensor, str]) -> None:
        """Takes each parameter's name in the model from an executor that has compiled."""
        self._names = dict(names)
        if self._unresolved is not None:
            self._resolve()
            for hook in list(self._optimizer_load_state_dict_post_hooks.values()):
                hook(self)

    def _fetch(self) -> None:
        """Has the executor, if there is one, bring `state` up to date."""
        for hook in list(self._optimizer_state_dict_pre_hooks.values()):
            hook(self)

    def state_dict(self) -> dict[str, Any]:
        """torch's dict, with `attributes`, `ipu_state` and `ipu_param`. The last two need a compile."""
        # A hook, so that the user's own hooks see the whole dict.
        with self.register_state_dict_post_hook(lambda _, saved: self._completed(saved), prepend=True):
            return super().state_dict()

    def _completed(self, saved: dict[str, Any]) -> dict[str, Any]:
        return {
            **saved,
            "state": {k: dict(v) if isinstance(v, dict) else v for k, v in saved["state"].items()},
            "attributes": {name: getattr(self, name) for name in self._ATTRIBUTE_DEFAULTS},
            "ipu_state": None if self._names is None else self._ipu_state(),
            "ipu_param": None if self._names is None else self._ipu_param(),
        }

    def _trained(self) -> Iterator[tuple[str, torch.Tensor, Group]]:
        names = self._names or {}
        for parameter, group in self._members():
            if parameter in names and (parameter.requires_grad or self.state.get(parameter)):
                yield names[parameter], parameter, group

    def _ipu_state(self) -> State:
        entries = {
            slot.entry(name): slot.to_ipu(self._value(slot, parameter, group))
            for name, parameter, group in self._trained()
            for slot in self._slots(group)
        }
        state: dict[Any, Any] = self.state
        if LOSS_SCALE_FACTOR in state:
            entries[IPU_LOSS_SCALE_FACTOR] = state[LOSS_SCALE_FACTOR].clone()
        return entries

    def _ipu_param(self) -> State:
        values = {"lossScaling_FLOAT": self.loss_scaling}
        for name, _, group in self._trained():
            values |= {f"{prefix}___specific___{name}": x for prefix, x in self._ipu_values(group).items()}
        return {key: torch.tensor(float(value)) for key, value in values.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Entries of `ipu_state` win over `state`. What a compiled optimizer's dict lacks keeps its value."""
        loaded: Optimizer

        def prepare(_: torch.optim.Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
            nonlocal loaded
            loaded = self._loaded(saved)
            return {**saved, "state": {}}  # torch would cast it to the types of the parameters

        def finish(_: torch.optim.Optimizer) -> None:
            for group, values in zip(self.param_groups, loaded.param_groups, strict=True):
                group.update(values)
            for name in (*self._ATTRIBUTE_DEFAULTS, "state", "_unresolved"):
                setattr(self, name, getattr(loaded, name))

        # These run after all other hooks before the load, and before all others after it.
        with (
            self.register_load_state_dict_pre_hook(prepare),
            self.register_load_state_dict_post_hook(finish, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _loaded(self, saved: dict[str, Any]) -> "Optimizer":
        """A copy that has loaded the dict, so that a wrong one leaves this optimizer as it was."""
        self._check_saved(saved)
        attributes = {name: getattr(self, name) for name in self._ATTRIBUTE_DEFAULTS}
        if "lossScaling_FLOAT" in (saved["ipu_param"] or {}):  # all that Graphcore's own files have
            attributes["loss_scaling"] = float(saved["ipu_param"]["lossScaling_FLOAT"])
        attributes |= saved.get("attributes", {})
        check_attributes(attributes)

        loaded = copy.copy(self)
        vars(loaded).update(attributes)
        loaded.param_groups = [
            {
                **group,
                **copy.deepcopy({k: v for k, v in new.items() if v is not None}),
                "params": group["params"],
            }
            for group, new in zip(self.param_groups, saved["param_groups"], strict=True)
        ]
        kept = {} if saved["ipu_state"] is None else self.state
        loaded.state = defaultdict(dict, {key: copy.copy(value) for key, value in kept.items()})
        loaded._take_state(saved)
        if saved["ipu_state"]:
            slots = {parameter: loaded._slots(group) for parameter, group in loaded._members()}
            loaded._unresolved = (copy.deepcopy(saved["ipu_state"]), slots)
            if loaded._names is not None:
                loaded._resolve()
        return loaded

    def _check_saved(self, saved: dict[str, Any]) -> None:
        if "ipu_state" not in saved or "ipu_param" not in saved:
            raise OptimizerStateError(
                "Only IPU optimizer states can be loaded onto the IPU. Load the state_dict() of a "
                "poptorch.optim optimizer, or train with the torch optimizer that saved this one."
            )
        if saved.get("attributes", self._ATTRIBUTE_DEFAULTS).keys() != self._ATTRIBUTE_DEFAULTS.keys():
            raise OptimizerStateError(
                f"This state was saved by another kind of optimizer than {type(self).__name__}. Load it "
                "into one of its own kind."
            )
        ours, theirs = ([len(g["params"]) for g in x] for x in (self.param_groups, saved["param_groups"]))
        if ours != theirs:
            raise SettingValueError(
                f"The loaded state has parameter groups of the sizes {theirs}, but the optimizer's have "
                f"{ours}. Group the parameters as they were when it was saved."
            )

    def _take_state(self, saved: dict[str, Any]) -> None:
        rest = dict(saved["state"])
        indices = [index for group in saved["param_groups"] for index in group["params"]]
        for index, (parameter, group) in zip(indices, self._members(), strict=True):
            slots = {slot.key: slot for slot in self._slots(group)}
            for key, value in rest.pop(index, {}).items():
                if key in slots and value is not None:
                    value = slots[key].fitted(value, parameter, f"{key} of parameter {index}")
                self.state[parameter][key] = value
        self.state.update(copy.deepcopy(rest))
        self._unresolved = None
        state: dict[Any, Any] = self.state
        if IPU_LOSS_SCALE_FACTOR in (saved["ipu_state"] or {}):
            factor = torch.as_tensor(saved["ipu_state"][IPU_LOSS_SCALE_FACTOR])
            state[LOSS_SCALE_FACTOR] = factor.float().reshape(()).clone()

    def _resolve(self) -> None:
        entries, slots = self._unresolved or ({}, {})
        for parameter, name in (self._names or {}).items():
            for slot in slots.get(parameter, []):
                if slot.entry(name) in entries:
                    entry = slot.fitted(entries[slot.entry(name)], parameter, slot.entry(name))
                    state = self.state[parameter]
                    state[slot.key] = slot.from_ipu(entry, state.get(slot.key))
        self._unresolved = None

    def __getstate__(self) -> dict[str, Any]:
        self._fetch()
        # Hooks lead to the executor, and a scheduler's wrapper of `step` leads back to this very object.
        kept = {k: v for k, v in vars(self).items() if k != "step" and not k.endswith("_hooks")}
        return {**kept, "variable_attrs": copy.deepcopy(self.variable_attrs)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The namesakes fill in keys for old files, and expect a step count in every state.
        torch.optim.Optimizer.__setstate__(self, state)


def _gradient(gradient: torch.Tensor) -> torch.Tensor:
    if gradient.is_complex():
        raise Error("PopTorch's optimizers cannot update a complex parameter. Store it as two real ones.")
    return gradient.to_dense().to(torch.promote_types(gradient.dtype, torch.float32))


def _clipping(gradients: list[torch.Tensor], limit: float) -> float:
    """The factor that brings the one norm of all gradients within the limit."""
    if limit == math.inf:
        return 1.0
    return limit / max(math.hypot(*(float(gradient.norm()) for gradient in gradients)), limit)
