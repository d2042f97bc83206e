"""Joins and cuts collated batches, whatever structure holds their tensors."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from ...compiler.frontend import flatten, walk
from ...tiles.errors import Error

_ALL = slice(None)
_PLAIN = (str, bytes, int, float)


def with_columns(collate: Callable[[list[Any]], Any], samples: list[Any]) -> tuple[Any, list[Any]]:
    """The batch, and those of its lists and tuples whose entries are samples, and not fields."""
    batch, count = collate(samples), len(samples)
    candidates = [x for _, x, _ in walk([batch]) if type(x) in (list, tuple) and len(x) == count]
    uncollated = {id(x) for _, x, _ in walk(samples)} if candidates else ()
    return batch, [
        x
        for x in candidates
        if all(id(entry) in uncollated for entry in x) or (type(x) is list and set(_lengths(x)) - {count})
    ]


def joined(batches: Sequence[Any], rows: slice = _ALL, columns: Collection[int] = ()) -> Any:
    """Some rows of the batches, one after the other. `columns` has the identities of lists of samples."""
    first = batches[0]
    if isinstance(first, torch.Tensor | np.ndarray):
        if len(shapes := {tuple(x.shape[1:]) for x in batches}) > 1:
            raise Error(
                f"Cannot join batches of samples with the shapes {' and '.join(map(str, sorted(shapes)))}. "
                "Make collate_fn pad every batch to one shape."
            )
        is_torch = isinstance(first, torch.Tensor)
        return (
            torch.cat(torch.atleast_1d(list(batches)))
            if is_torch
            else np.concatenate([*map(np.atleast_1d, batches)])
        )[rows]
    if _is_column(first) or any(id(batch) in columns for batch in batches):
        return type(first)(chain(*batches))[rows]
    if isinstance(first, Mapping) and all(batch.keys() == first.keys() for batch in batches):
        whole = copy.copy(first) if hasattr(first, "__setitem__") else {}
        for key in first:
            whole[key] = joined([batch[key] for batch in batches], rows, columns)
        return whole
    if isinstance(first, list | tuple) and all(len(batch) == len(first) for batch in batches):
        fields = [joined(field, rows, columns) for field in zip(*batches, strict=True)]
        return getattr(type(first), "_make", type(first))(fields)
    specs, tensors = zip(*(flatten(batch, "batch") for batch in batches), strict=True)
    if any(spec != specs[0] for spec in specs):
        raise Error(
            f"Cannot join batches that differ in more than their tensors, as these of {type(first).__name__} "
            "do. Make collate_fn give what differs as tensors."
        )
    return specs[0].fill(joined([own[name] for own in tensors], rows) for name in tensors[0])


def _is_column(value: Any) -> bool:
    """One plain value for each sample, as torch collates strings."""
    return type(value) in (list, tuple) and all(isinstance(item, _PLAIN) for item in value)


def _lengths(batch: Any) -> Iterator[int]:
    if isinstance(batch, torch.Tensor | np.ndarray):
        yield len(batch) if batch.ndim else 1
    elif _is_column(batch):
        yield len(batch)
    elif isinstance(batch, Mapping | list | tuple):
        yield from chain(*map(_lengths, batch.values() if isinstance(batch, Mapping) else batch))
    else:
        yield from chain(*map(_lengths, flatten(batch, "batch")[1].values()))


def _samples_in(batch: Any) -> int:
    if len(lengths := set(_lengths(batch))) != 1:
        raise Error(
            f"rebatched_size needs batches whose tensors have one first axis, not {sorted(lengths)}. "
            "Give the loader itself that batch size."
        )
    return lengths.pop()


def rebatched(batches: Iterable[Any], size: int) -> Iterator[Any]:
    """The last one may be short."""
    waiting, count = list[Any](), 0
    for batch in batches:
        waiting.append(batch)
        count += _samples_in(batch)
        while count >= size:
            yield joined(waiting, slice(size))
            count -= size
            waiting = [joined(waiting, slice(size, None))] if count else []
    if count:
        yield joined(waiting)
