"""Host tensors whose present values are on the tiles. The first use of one fetches them all."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ...compiler.frontend.torch_private import no_function_modes, on_real_tensors

# These read no values, and a training loop may use them in every step.
_WITHOUT_VALUES = frozenset(
    """
    shape dtype device layout ndim requires_grad grad grad_fn is_leaf is_meta is_cpu is_cuda is_sparse
    size dim numel element_size is_floating_point is_complex requires_grad_ __len__ __hash__
    """.split()  # noqa: SIM905
)
_set_class = vars(object)["__class__"].__set__


class _Clock:
    """Tells other executors of a tensor that it has been trained."""

    def __init__(self) -> None:
        self.now = 0
        self._times = WeakIdKeyDictionary()

    def note(self, tensors: Iterable[torch.Tensor]) -> None:
        self._times.update(dict.fromkeys(tensors, self.now + 1))
        self.now += 1

    def trained_after(self, time: int, tensors: Mapping[str, torch.Tensor]) -> set[str]:
        return {name for name, x in tensors.items() if x in self._times and self._times[x] > time}


training_clock = _Clock()


class StaleTensors:
    """While they are stale, tensors have a subclass of their own class. That keeps `fetch` alive."""

    def __init__(self, fetch: Callable[[], None]) -> None:
        self._fetch = fetch
        self._subclasses: dict[type, type] = {}
        self._marked: list[tuple[torch.Tensor, type]] = []
        self.is_refreshing = False

    def __bool__(self) -> bool:
        return bool(self._marked)

    def mark(self, tensors: Iterable[torch.Tensor]) -> None:
        self._marked = [(x, type(x)) for x in tensors]
        for x, kind in self._marked:
            if kind not in self._subclasses:
                self._subclasses[kind] = self._subclass_of(kind)
            _set_class(x, self._subclasses[kind])
        training_clock.note(x for x, _ in self._marked)

    def clear(self) -> None:
        for x, kind in self._marked:
            _set_class(x, kind)
        self._marked = []

    def refresh(self) -> None:
        if self._marked:
            self.is_refreshing = True
            try:
                with on_real_tensors():  # another model may be under capture
                    self._fetch()
            finally:
                self.is_refreshing = False
            self.clear()

    def _subclass_of(self, kind: type) -> type:
        def on_use(_: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            is_attribute = function.__name__ in ("__get__", "__set__")
            if getattr(function.__self__ if is_attribute else function, "__name__", "") in _WITHOUT_VALUES:
                with no_function_modes():
                    return function(*args, **kwargs or {})
            self.refresh()
            return function(*args, **kwargs or {})

        def fresh(x: torch.Tensor) -> torch.Tensor:
            self.refresh()
            return x

        # A copy and a pickle look at the class before they read a value, and `torch.jit.script` only at that.
        members = {
            "__torch_function__": classmethod(on_use),
            "__class__": property(lambda x: type(fresh(x))),
            "__deepcopy__": lambda x, memo: copy.deepcopy(fresh(x), memo),
            "__reduce_ex__": lambda x, protocol: fresh(x).__reduce_ex__(protocol),
            "__repr__": lambda x: repr(fresh(x)),
        }
        return type(kind.__name__, (kind,), members)
