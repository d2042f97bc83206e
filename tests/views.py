"""Random chains of views, applied alike to an index map and to its NumPy twin."""

from math import prod

import numpy as np
from hypothesis import strategies as st

from tilesim.tiles.program.index_map import IndexMap

shapes = st.lists(st.integers(1, 7), min_size=1, max_size=4).map(tuple)


@st.composite
def factorings(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([d for d in range(1, size + 1) if size % d == 0])))
        size //= shape[-1]
    return (*shape, size)


@st.composite
def view_chains(draw, shape, moves=("reshape", "permute", "slice", "flip", "pad", "broadcast", "windows")):
    """A map of a source of `shape`, and the flat positions that it must show. Fills are negative."""
    index, twin = IndexMap.identity(shape), np.arange(prod(shape)).reshape(shape)
    for move in draw(st.lists(st.sampled_from(moves), max_size=6)):
        axis = draw(st.integers(0, twin.ndim - 1))
        size = twin.shape[axis]
        if move == "reshape":
            new = draw(factorings(twin.size))
            index, twin = index.reshape(new), twin.reshape(new)
        elif move == "permute":
            order = draw(st.permutations(range(twin.ndim)))
            index, twin = index.permute(order), twin.transpose(order)
        elif move == "slice":
            start = draw(st.integers(0, size - 1))
            kept = range(start, draw(st.integers(start + 1, size)), draw(st.integers(1, 3)))
            index, twin = index.slice(axis, start, len(kept), kept.step), twin.take(kept, axis)
        elif move == "flip":
            index, twin = index.flip(axis), np.flip(twin, axis)
        elif move == "pad":
            before, after, fill = draw(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(-2, -1)))
            widths = [(before, after) if a == axis else (0, 0) for a in range(twin.ndim)]
            index, twin = index.pad(axis, before, after, fill), np.pad(twin, widths, constant_values=fill)
        elif twin.ndim < 6 and twin.size < 2000 and move == "broadcast":
            index, twin = index.broadcast((3, *twin.shape)), np.broadcast_to(twin, (3, *twin.shape))
        elif twin.ndim < 6 and twin.size < 2000:
            width, stride = draw(st.integers(1, min(size, 3))), draw(st.integers(1, 3))
            starts = np.arange(0, size - width + 1, stride)
            index = index.windows(axis, len(starts), width, stride, 1)
            twin = twin.take(starts[:, None] + np.arange(width), axis)
    return index, twin


def evaluate(index):
    """The slow way: follow every element through every view."""
    flat = np.arange(prod(index.shape))
    for view in index.views:
        inside = flat >= 0
        coordinates = np.unravel_index(np.where(inside, flat, 0), view.shape)
        beneath = view.offset + sum(c * stride for c, stride in zip(coordinates, view.strides, strict=True))
        valid = np.all(
            [(lo <= c) & (c < hi) for c, (lo, hi) in zip(coordinates, view.valid, strict=True)], axis=0
        )
        flat = np.where(inside, np.where(valid, beneath, view.fill), flat)
    return flat.reshape(index.shape)
