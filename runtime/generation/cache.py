"""A Hugging Face cache whose tensors are states on the tiles. It exists only while a program is captured."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, CacheLayerMixin

from ...compiler.frontend import Recording
from ...tiles.numbers import with_item

_PARTS = ("keys", "values")


class _Layer(CacheLayerMixin):  # type: ignore[misc]
    """Sliding windows are left to the model's masks, so every layer keeps all of its tokens."""

    is_sliding, is_compileable = False, True

    def __init__(self, recording: Recording, name: str) -> None:
        super().__init__()
        self._recording, self._name = recording, name

    def _states(self, likes: tuple[Tensor, ...], length: int | None = None) -> list[Tensor]:
        shapes = (with_item(x.shape, -2, length or x.shape[-2]) for x in likes)
        return [
            self._recording.shared_state(f"{self._name} {part}", shape, x.dtype)
            for part, shape, x in zip(_PARTS, shapes, likes, strict=True)
        ]

    def lazy_initialization(self, *_: Any) -> None:
        """`update` finds the states."""

    def get_max_length(self) -> int:
        return self.get_mask_sizes(0)[0]

    get_max_cache_shape = get_max_length

    def get_mask_sizes(self, _: Any) -> tuple[int, int]:
        return (0 if self.keys is None else self.keys.shape[-2]), 0


@dataclass(frozen=True)
class Write:
    """Where one run puts its tokens."""

    length: int
    slots: Tensor
    past: Tensor | int  # the slots before them. It is a number if the past moves up, to leave them the last
    order: Tensor | None  # with beams, the row whose past each row first takes over

    def into(self, state: Tensor, axis: int, new: Tensor) -> Tensor:
        before = state if self.order is None else state.index_select(0, self.order)
        if isinstance(self.past, int):
            return overwrite(state, torch.cat([before.narrow(axis, len(self.slots), self.past), new], axis))
        return (state if before is state else overwrite(state, before)).index_copy_(axis, self.slots, new)


class _SelfAttention(_Layer):
    def __init__(self, recording: Recording, name: str, write: Write) -> None:
        super().__init__(recording, name)
        self._write = write

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.keys, self.values = self._states((keys, values), self._write.length)
        return self._write.into(self.keys, -2, keys), self._write.into(self.values, -2, values)

    def get_seq_length(self) -> Tensor | int:
        return self._write.past

    def get_mask_sizes(self, _: Any) -> tuple[int, int]:
        return self._write.length, 0


class _CrossAttention(_Layer):
    """The encoder's entry point writes it, and the others find what that wrote."""

    def __init__(self, recording: Recording, name: str, written: _Layer | None) -> None:
        super().__init__(recording, name)
        if written is not None and written.keys is not None:
            self.keys, self.values = self._states((written.keys, written.values))

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.keys, self.values = map(overwrite, self._states((keys, values)), (keys, values))
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self.get_max_length()


def overwrite(state: Tensor, new: Tensor) -> Tensor:
    """By an op that reads the state, so that it runs on the state's chip and tiles."""
    return state.copy_(new.where(torch.ones((), dtype=torch.bool), state))


def self_attention_cache(recording: Recording, write: Write) -> Any:
    return _cache(lambda n: _SelfAttention(recording, f"layer {n}", write), 1)


def cross_attention_cache(recording: Recording, written: Any = None) -> Any:
    layers = dict(enumerate(written.layers)) if written else {}
    return _cache(lambda n: _CrossAttention(recording, f"layer {n} cross", layers.get(n)), len(layers))


def _cache(layer: Callable[[int], _Layer], at_first: int) -> Any:
    """It grows as the model asks for layers."""
    numbers = count()
    cache = Cache(layer_class_to_replicate=lambda: layer(next(numbers)))
    cache.layers += [layer(next(numbers)) for _ in range(at_first)]
    return cache
