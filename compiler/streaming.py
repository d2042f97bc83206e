"""Keeps on the chip as many of the weights as fit, and streams the rest."""

from collections.abc import Callable
from typing import TypeVar

from ..tiles.target import Target

_Built = TypeVar("_Built")
_ATTEMPTS = 4


def with_most_resident(
    build: Callable[[int | None], tuple[_Built, int]], weight_bytes: int, target: Target
) -> _Built:
    """`build` takes the bytes that may stay on each chip, or None for all. It also gives the peak."""
    if weight_bytes < target.tiles * target.tile_bytes:
        built, peak = build(None)
        if peak <= target.tile_bytes:
            return built
    streamed, peak = build(0)
    budget = (target.tile_bytes - peak) * target.tiles
    for attempt in range(_ATTEMPTS if budget > 0 else 0):
        built, peak = build(budget)
        if peak <= target.tile_bytes:
            return built
        # Weights lie unevenly, so the excess says too little. Each miss gives up more.
        budget -= max((peak - target.tile_bytes) * target.tiles, budget >> (_ATTEMPTS - attempt))
        if budget <= 0:
            break
    return streamed
