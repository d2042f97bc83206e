"""Which of an optimizer's values may change during training."""

from collections.abc import Iterable

from ...tiles.errors import SettingError


class VariableAttributes:
    """The arguments that an optimizer was given are variable, and those left out are constant."""

    def __init__(self, variable_attributes: Iterable[str], allowed_attributes: Iterable[str]) -> None:
        self._variable = set(variable_attributes)
        self._allowed = tuple(allowed_attributes)

    def isConstant(self, attr: str) -> bool:
        return self._known(attr) not in self._variable

    def markAsConstant(self, attr: str) -> None:
        self._variable.discard(self._known(attr))

    def markAsVariable(self, attr: str) -> None:
        self._variable.add(self._known(attr))

    def _known(self, attr: str) -> str:
        if attr not in self._allowed:
            raise SettingError(f"Unknown attribute {attr!r}. This optimizer has {', '.join(self._allowed)}.")
        return attr
