"""PopTorch's marks for its tracer of host time. They record nothing, as there without that tracer."""

from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

_Object = TypeVar("_Object")


class Channel:
    def __init__(self, name: str) -> None:
        self.name = name

    def instrument(self, obj: _Object, *methods: str) -> _Object:
        return obj

    def tracepoint(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()
