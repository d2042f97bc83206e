"""What all groups of options share: setters that chain, readable values, and freezing."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

from ...tiles.errors import Error, SettingError

_Group = TypeVar("_Group", bound="OptionGroup")


class FrozenOptionsError(Error, AttributeError):
    pass


class Setting:
    """A setter of one value, which is then readable as `attribute`."""

    def __init__(
        self,
        attribute: str,
        kind: type | tuple[type, ...],
        default: Any = None,
        *,
        has_effect: bool = False,
        check: Callable[[Any], None] | None = None,
        omitted: tuple[Any, ...] = (),  # the value, if a call may leave it out
    ) -> None:
        self.attribute, self.default, self.has_effect = attribute, default, has_effect
        self._kinds = kind if isinstance(kind, tuple) else (kind,)
        self._check, self._omitted = check, omitted

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, group: _Group, owner: type | None = None) -> Callable[..., _Group]:
        return partial(self._assign, group)

    def _assign(self, group: _Group, /, *args: Any, **kwargs: Any) -> _Group:
        values = (*args, *kwargs.values()) or self._omitted
        if len(values) != 1:
            raise TypeError(f"{self.name}() takes one value, not {len(values)}.")
        require_type(self.name, values[0], *self._kinds)
        if self._check:
            self._check(values[0])
        return group._set(self.attribute, values[0], ignored_as=None if self.has_effect else self.name)


def require_type(setter: str, value: Any, *kinds: type) -> None:
    if not isinstance(value, kinds) or (isinstance(value, bool) and kinds == (int,)):
        expected = " or ".join(kind.__name__ for kind in kinds)
        raise SettingError(f"Unexpected type {type(value).__name__} for {setter}: expected {expected}.")


def at_least_one(value: int) -> None:
    if value < 1:
        raise SettingError(f"This count must be 1 or more, not {value}.")


class OptionGroup:
    def __init__(self, **defaults: Any) -> None:
        members = (member for kind in type(self).__mro__ for member in vars(kind).values())
        self._values = {m.attribute: m.default for m in members if isinstance(m, Setting)} | defaults
        self._ignored: dict[str, None] = {}
        self._is_frozen = False

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_values"][name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no option or setter '{name}'.") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_values", ()):
            raise AttributeError(f"'{name}' can only be read. Change it with its setter.")
        if callable(getattr(type(self), name, None)):
            raise AttributeError(f"'{name}' is a method. Call it, as in {name}({value!r}).")
        super().__setattr__(name, value)

    def _set(self, attribute: str, value: Any, ignored_as: str | None = None) -> Self:
        if self._is_frozen:
            raise FrozenOptionsError("Can't modify frozen Options. Change a copy, from options.clone().")
        self._values[attribute] = value
        if ignored_as:
            self._ignored[ignored_as] = None
        return self

    def _subgroups(self) -> dict[str, OptionGroup]:
        return {name: value for name, value in vars(self).items() if isinstance(value, OptionGroup)}

    def _ignored_settings(self) -> list[str]:
        inner = (
            f"{name}.{own}" for name, group in self._subgroups().items() for own in group._ignored_settings()
        )
        return [*self._ignored, *inner]

    def _freeze(self) -> None:
        self._is_frozen = True
        for group in self._subgroups().values():
            group._freeze()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo), _is_frozen=False)
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Options that an earlier release pickled get the defaults of the settings added since."""
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("tilesim."))
        fresh = vars(ours())
        vars(self).update(fresh | state, _values=fresh["_values"] | state["_values"])

    def __copy__(self) -> Self:
        """A shallow copy would share its values with the original."""
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        values = {**self._values, **self._subgroups()}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in values.items())})"
