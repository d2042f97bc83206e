"""Values: tensors as views of the nodes that own their elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...tiles.numbers import DType, Shape
from ...tiles.program.index_map import IndexMap
from .graph import Node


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
        return self.viewed(index.then(self.index))

    def reshape(self, shape: Sequence[int]) -> Value:
        return self.viewed(self.index.reshape(shape))

    def permute(self, order: Sequence[int]) -> Value:
        return self.viewed(self.index.permute(order))

    def broadcast(self, shape: Sequence[int]) -> Value:
        return self.viewed(self.index.broadcast(shape))
