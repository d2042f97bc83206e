"""PopTorch's two ops on clouds of points, written in torch so that they run on the tiles."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ...compiler.frontend import current_line
from ...tiles.errors import SettingError


def fps(src: Tensor, ptr: Sequence[int], ratio: float = 0.5, random_start: bool = False) -> Tensor:
    """The indices of a share of each cloud's points, each the farthest from those taken before it.

    The rows of `src` are points, and cloud `n` has those from `ptr[n]` up to `ptr[n + 1]`.
    """
    points = _as_rows(src, "src")
    if not (
        isinstance(ptr, list | tuple)
        and len(ptr) > 1
        and (ptr[0], ptr[-1]) == (0, len(points))
        and all(start < end for start, end in pairwise(ptr))
    ):
        raise SettingError(f"{current_line()}: ptr must be a list that rises from 0 to {len(points)}.")
    if not 0 < ratio <= 1:
        raise SettingError(f"{current_line()}: the ratio must be above 0 and at most 1, not {ratio!r}.")
    sizes = [end - start for start, end in pairwise(ptr)]
    counts = [math.ceil(ratio * size) for size in sizes]
    # All clouds are sampled at once. The smaller ones repeat their last point, which changes no choice.
    members = torch.tensor(
        [[min(start + n, end - 1) for n in range(max(sizes))] for start, end in pairwise(ptr)]
    )
    clouds = points[members]
    start = torch.tensor(ptr[:-1])
    chosen = [start + (torch.rand(len(sizes)) * torch.tensor(sizes)).long() if random_start else start]
    distances = torch.full(members.shape, math.inf)
    for _ in range(max(counts) - 1):
        distances = torch.minimum(distances, (clouds - points[chosen[-1]][:, None]).square().sum(-1))
        chosen.append(members.gather(1, distances.argmax(1, keepdim=True))[:, 0])
    table = torch.stack(chosen, 1)
    return torch.cat([table[cloud, :count] for cloud, count in enumerate(counts)])


def nearest(
    x: Tensor,
    y: Tensor,
    batch_x: Tensor | Sequence[int] | None = None,
    batch_y: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """For each point of `x`, the index of the nearest point of `y` in the same cloud."""
    x, y = _as_rows(x, "x"), _as_rows(y, "y")
    if x.shape[1] != y.shape[1]:
        raise SettingError(
            f"{current_line()}: the points of x have {x.shape[1]} coordinates, and those of y {y.shape[1]}. "
            "Give both the same number."
        )
    distances = (x[:, None] - y).square().sum(-1)
    if batch_x is not None or batch_y is not None:
        is_foreign = _clouds_of(x, batch_x, "batch_x")[:, None] != _clouds_of(y, batch_y, "batch_y")
        distances = distances.masked_fill(is_foreign, math.inf)
    return distances.argmin(1)


def _as_rows(points: Tensor, name: str) -> Tensor:
    """In float32, since squared distances soon overflow a half."""
    if not isinstance(points, Tensor) or points.dim() not in (1, 2):
        raise SettingError(f"{current_line()}: {name} must be a tensor with one row for each point.")
    return (points[:, None] if points.dim() == 1 else points).detach().float()


def _clouds_of(points: Tensor, batch: Tensor | Sequence[int] | None, name: str) -> Tensor:
    clouds = torch.zeros(len(points), dtype=torch.int32) if batch is None else torch.as_tensor(batch)
    if clouds.shape != (len(points),):
        raise SettingError(f"{current_line()}: {name} must give the cloud of each of {len(points)} points.")
    return clouds
