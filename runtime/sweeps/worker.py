"""What runs in a worker. It loads without torch, since a Dask scheduler imports it too."""

import os
import pickle
import signal
import threading
import time
from typing import Any, TypeAlias

from ...tiles.errors import Error

Outcome: TypeAlias = dict[str, Any]  # a point's figures, or just "error"

_PARENT_CHECK_SECONDS = 0.5


class DiedBeforeError(Exception):
    """A worker began this task and was lost."""


def evaluate(graph: bytes, settings: bytes, version: str) -> Outcome:
    from ...compiler.digest import compiler_digest
    from .pricing import figures

    if version != compiler_digest():
        return {"error": "The worker has another version of tilesim. Install the same one everywhere."}
    try:
        return figures(pickle.loads(graph), pickle.loads(settings))
    except Exception as error:
        return failure(error)


def evaluate_once(graph: bytes, settings: bytes, version: str) -> Outcome:
    """Dask hands a dead worker's task to the next, as often as the cluster's owner allows.

    So the task leaves a mark under its own key, which the scheduler forgets together with the task.
    """
    import distributed

    client, key = distributed.get_client(), distributed.get_worker().get_current_task()
    if client.get_metadata(key, default=False):
        raise DiedBeforeError
    client.set_metadata(key, True)
    return evaluate(graph, settings, version)


def failure(error: BaseException) -> Outcome:
    return {"error": (str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}").strip()}


def serve(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and does not outlive it even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECK_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
