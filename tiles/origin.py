"""Where in the user's model something came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal, TypeAlias, get_args

NO_LINE = "<model>:0"  # the source of what no line of the user's has made

Role: TypeAlias = Literal["forward", "recompute", "backward", "update"]  # the parts of a training step
ROLES: tuple[Role, ...] = get_args(Role)


@dataclass(frozen=True)
class Origin:
    op: str  # as the user called it: "aten::relu"
    source: str  # "file:line"
    module: str  # the path from the model's root, which is itself ""
    scoped: str | None = None  # that path with the name scopes around the op, if there are any
    role: Role = "forward"  # the others have the line and the module of the forward op that they serve

    @property
    def path(self) -> str:
        return self.scoped or self.module

    @property
    def place(self) -> str:
        """For messages."""
        return self.source + (f" in {self.module}" if self.module else "")

    def __str__(self) -> str:
        return f"{self.op} at {self.place}" + ("" if self.role == "forward" else f" ({self.role})")


Origins: TypeAlias = tuple[Origin, ...]


def merge_origins(*groups: Origins) -> Origins:
    return tuple(dict.fromkeys(chain(*groups)))


def role_of(origins: Origins) -> Role:
    """An op that joins several roles runs when the last of them can."""
    return max((origin.role for origin in origins), key=ROLES.index, default="forward")


def called_from(place: str, callers: Sequence[str]) -> str:
    return f"{place} (called from {', from '.join(callers)})" if callers else place
