"""Export leaves entries in caches that torch never empties, so a long-lived process would keep growing."""

import contextlib
import linecache
from collections.abc import Iterator

from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import graph_module

_MOST_KNOWN_SHAPES = 1024  # of results. They speed up the next capture, so some are worth keeping.


@contextlib.contextmanager
def caches_trimmed() -> Iterator[None]:
    sources = graph_module._loader.eval_cache  # of each graph's generated code, for tracebacks
    before = set(sources)
    try:
        yield
    finally:
        for name in sources.keys() - before:
            del sources[name]
            linecache.cache.pop(name, None)
        if len(FakeTensorMode.cache) > _MOST_KNOWN_SHAPES:
            FakeTensorMode.cache.clear()
