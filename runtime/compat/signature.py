"""Binds a call, with PopTorch's words for what is wrong."""

import re
from collections.abc import Callable
from typing import Any

from ...compiler.frontend import Arguments, bind
from ...tiles.errors import Error, SettingError

# Python's errors about a call, as PopTorch words them.
_MESSAGES: dict[str, tuple[type[Error], str]] = {
    r"missing a required.*: '(\w+)'": (Error, "Mandatory parameter {} missing"),
    r"too many positional": (SettingError, "Too many arguments provided"),
    r"unexpected keyword argument '(.+)'": (SettingError, "{} is not a valid parameter"),
    r"multiple values for argument '(\w+)'": (SettingError, "Parameter {} was passed more than once"),
}


def bind_as_poptorch(model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    try:
        return bind(model, args, kwargs)
    except TypeError as error:
        for pattern, (kind, text) in _MESSAGES.items():
            if found := re.search(pattern, str(error)):
                raise kind(text.format(*found.groups()) + " in the call of the model's forward.") from None
        raise
