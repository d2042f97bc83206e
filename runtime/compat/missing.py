"""The parts of PopTorch that tilesim lacks. They can be imported, and say so when they are used."""

from collections.abc import Callable
from typing import Any, NoReturn

from ...compiler.frontend import current_line
from ...tiles.errors import Error

PHASES = "tilesim does not simulate phased execution. Use PipelinedExecution or ShardedExecution"


def missing(name: str, reason: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise Error(f"{current_line()} uses poptorch's {name}, but {reason}.")

    return refuse


class _Refusing(type):
    _reason: str

    def __getattr__(cls, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)
        return missing(f"{cls.__name__}.{name}", cls._reason)


def missing_class(name: str, reason: str) -> type:
    """Can be named in annotations and subclassed, so that only code that makes one fails."""
    return _Refusing(name, (), {"__init__": missing(name, reason), "_reason": reason})


Phase = missing_class("Phase", PHASES)
SerialPhasedExecution = missing_class("SerialPhasedExecution", PHASES)
ParallelPhasedExecution = missing_class("ParallelPhasedExecution", PHASES)

ctc_beam_search_decoder = missing(
    "ctc_beam_search_decoder",
    "tilesim has no beam search. Return the log probabilities, and decode on the host",
)
