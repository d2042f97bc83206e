"""What `verify` says."""

import os
from dataclasses import dataclass, field, replace

from ...reports.profile import Profile
from .blame import Cause

_SHOWN_TENSORS = 5


@dataclass(frozen=True, repr=False)
class Verification:
    ok: bool
    max_abs_error: float  # over all outputs and gradients
    first_mismatch: str | None  # a module's path, which is "" for the model's own forward
    profile: Profile
    _differences: tuple[str, ...] = field(default=(), compare=False)
    _cause: Cause | None = field(default=None, compare=False)
    _compared: str = field(default="Outputs", compare=False)
    _notes: tuple[str, ...] = field(default=(), compare=False)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        """All in one short line, which is what a failed `assert` shows."""
        if self._cause is None:
            return f"Verification(ok={self.ok}, max_abs_error={self.max_abs_error}, first_mismatch=None)"
        origin = replace(self._cause.origin, source=os.path.basename(self._cause.origin.source))
        return f"<{self._differences[0]}{f'; first in {origin}' if origin.op else ''}>"

    def __str__(self) -> str:
        error, cause = f"largest error {self.max_abs_error:.3g}", self._cause
        if cause is None:
            return "\n".join([f"{self._compared} match CPU torch ({error}).", *self._notes])
        layer, origin = self.first_mismatch or "the model's own forward", cause.origin
        lines = [
            f"{self._compared} differ from CPU torch ({error}).",
            *(f"  {x}" for x in self._differences[:_SHOWN_TENSORS]),
        ]
        if (more := len(self._differences) - _SHOWN_TENSORS) > 0:
            lines.append(f"  and {more} more")
        where = " in the backward pass" if origin.role == "backward" else ""
        lines.append(
            f"The first layer to diverge{where} is {layer}"
            + (f": {origin.op} at {origin.source}." if origin.op else ".")
        )
        if cause.fused_with:
            lines.append(f"It runs as one op with {', '.join(map(str, cause.fused_with))}.")
        if cause.is_miscaptured:
            lines.append(
                "The tiles compute what was captured, but the CPU does something else there. Python state "
                "and branches are fixed when a model is compiled, and torch's int8 kernels may saturate."
            )
        return "\n".join([*lines, *self._notes])
