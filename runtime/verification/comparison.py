"""How far a tensor may be from the CPU's, and in words how far it is."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ...compiler.frontend import CapturedModel
from ...compiler.settings import Settings
from ...tiles.errors import SettingError

# By the coarsest float type in the model.
_SHARES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_INTEGER_SHARES = {8: 5e-2, 4: 0.25}  # by the bits of the weights
_LARGEST_MASK = -9984  # -1e4 in bfloat16


@dataclass(frozen=True)
class Tolerance:
    """A share of a tensor's largest value, and torch's `rtol` and `atol`. Integers must be equal."""

    share: float = 0
    rtol: float = 0
    atol: float = 0

    def allowed(self, actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
        """For each element."""
        sizes = expected.double().abs().nan_to_num(0, 0)
        if not expected.is_floating_point() or not sizes.numel():
            return torch.zeros_like(sizes)
        # One masked logit would otherwise excuse any error in the others.
        is_masked = (expected <= _LARGEST_MASK) & (actual == expected)
        return self.share * sizes.masked_fill(is_masked, 0).max() + self.rtol * sizes + self.atol

    def accepts(self, actual: torch.Tensor, expected: torch.Tensor) -> bool:
        return actual.shape == expected.shape and bool(
            (_gaps(actual, expected) <= self.allowed(actual, expected)).all()
        )

    def describe(self, expected: torch.Tensor) -> str:
        if not expected.is_floating_point():
            return "integers must be equal"
        return (
            f"{self.share:g} of the largest value"
            + (f", and {self.atol:.3g} for rounding" if self.atol else "")
            if self.share
            else f"rtol={self.rtol:g}, atol={self.atol:g}"
        )


def given_tolerance(rtol: float | None, atol: float | None) -> Tolerance | None:
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
            raise SettingError(f"{name} must be a finite number, 0 or more, not {value!r}.")
    return None if rtol is None and atol is None else Tolerance(rtol=float(rtol or 0), atol=float(atol or 0))


def default_tolerance(captured: CapturedModel, settings: Settings | None = None) -> Tolerance:
    """The CPU does not round as the settings ask the tiles to."""
    shares = [_SHARES.get(dtype, 0) for dtype in {"float32", *captured.types}]
    if settings and settings.float8:
        shares.append(2.0**-settings.float8.dtype.mantissa_bits)
    if settings and settings.integer_weights:
        shares.append(_INTEGER_SHARES[settings.integer_weights.bits])
    return Tolerance(share=max(shares))


def other_structure(ours: Sequence[str], theirs: Sequence[str]) -> str | None:
    """How two results differ in the paths of their tensors, if they do."""
    if len(ours) != len(theirs):
        return f"the tiles give {len(ours)} tensors, CPU {len(theirs)}"
    return next((f"the tiles give {a}, CPU {b}" for a, b in zip(ours, theirs, strict=True) if a != b), None)


def largest_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    if actual.shape != expected.shape:
        return math.inf
    return float(_gaps(actual, expected).max()) if actual.numel() else 0.0


def difference(actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> str | None:
    """What is wrong, if anything."""
    if actual.shape != expected.shape:
        return f"its shape is {list(actual.shape)}, CPU {list(expected.shape)}"
    if actual.dtype != expected.dtype:
        return f"its type is {actual.dtype}, CPU {expected.dtype}"
    gaps, allowed = _gaps(actual, expected), tolerance.allowed(actual, expected)
    if not (count := int((gaps > allowed).sum())):
        return None
    worst = tuple(map(int, torch.unravel_index((gaps - allowed).argmax(), gaps.shape)))
    ours, theirs = (_number(x[worst]) for x in (actual, expected))
    place = f" at {list(worst)}" if worst else ""
    return (
        f"{count:,} of {gaps.numel():,} elements differ; worst{place}: {ours}, CPU {theirs}, "
        f"tolerance {float(allowed[worst]):.3g} ({tolerance.describe(expected)})"
    )


def _number(element: torch.Tensor) -> str:
    """With enough digits to tell it from its neighbours."""
    if not element.is_floating_point():
        return str(element.item())
    return f"{element.item():.{5 if element.element_size() == 2 else 9}g}"


def _gaps(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """A NaN or an infinity must be in both."""
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    gaps = (actual.double() - expected.double()).abs().nan_to_num(math.inf, math.inf)
    # Neighbouring large integers are one double.
    return torch.where(same, 0, gaps if expected.is_floating_point() else gaps.clamp(min=1))
