"""Values: tensors as views of the nodes that own their elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from ...tiles.numbers import DType, Shape
from ...tiles.program.index_map import IndexMap
from .graph import Node

_Result = TypeVar("_Result")


def _cached(method: Callable[..., _Result]) -> Callable[[IndexMap, Any], _Result]:
    """Equal layers edit equal maps. Fills other than 0 are left out, as 0 would also find -0.0."""
    cached = lru_cache(maxsize=4096)(method)

    def edit(index: IndexMap, other: Any) -> _Result:
        views = index.views + (other.views if isinstance(other, IndexMap) else ())
        return (method if any(repr(view.fill) != "0" for view in views) else cached)(index, other)

    return edit


compose, invert = _cached(IndexMap.then), _cached(IndexMap.inverse)
_reshape, _permute, _broadcast = map(_cached, (IndexMap.reshape, IndexMap.permute, IndexMap.broadcast))


@dataclass(frozen=True)
class Value:
    root: Node
    index: IndexMap

    @staticmethod
    def of(node: Node) -> Value:
        return Value(*node.through_views())

    @property
    def shape(self) -> Shape:
        return self.index.shape

    @property
    def dtype(self) -> DType:
        return self.root.dtype

    def viewed(self, index: IndexMap) -> Value:
        """With another map of the same root."""
        return Value(self.root, index)

    def through(self, index: IndexMap) -> Value:
        """As a map of this value sees it."""
        return self.viewed(compose(index, self.index))

    def reshape(self, shape: Sequence[int]) -> Value:
        return self.viewed(_reshape(self.index, tuple(shape)))

    def permute(self, order: Sequence[int]) -> Value:
        return self.viewed(_permute(self.index, tuple(order)))

    def broadcast(self, shape: Sequence[int]) -> Value:
        return self.viewed(_broadcast(self.index, tuple(shape)))
