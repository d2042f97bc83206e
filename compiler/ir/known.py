"""Indices whose values are known while compiling."""

import hashlib
from dataclasses import dataclass

from ...tiles.numbers import Ints


@dataclass(frozen=True, eq=False)
class KnownIndices:
    """The values of an op's index argument: one tensor, or a list in which some may be None."""

    argument: int  # its position in the schema
    values: tuple[Ints | None, ...]  # an axis along which they repeat has one element

    def checksum(self) -> str:
        own = hashlib.sha256()
        for values in self.values:
            own.update(b"" if values is None else repr(values.shape).encode() + values.tobytes())
        return own.hexdigest()
