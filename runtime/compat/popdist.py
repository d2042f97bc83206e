"""PopDist's answers for a script that its launcher did not start. One process simulates all the chips."""

from collections.abc import Callable, Collection
from typing import Any

from ..options.group import at_least_one, require_type
from . import environment


class Options(environment.Options):
    """`ipus_per_replica` is for the launcher. The model's blocks decide how many chips a replica takes."""

    def __init__(self, ipus_per_replica: int | None = None) -> None:
        super().__init__()
        if ipus_per_replica is not None:
            require_type("ipus_per_replica", ipus_per_replica, int)
            at_least_one(ipus_per_replica)


def isPopdistEnvSet() -> bool:
    return False


def init() -> None:
    """There are no other processes to connect to."""


def synchronize() -> None:
    """There are no other processes to wait for."""


def getInstanceIndex() -> int:
    return 0


def getNumInstances() -> int:
    return 1


def getNumLocalReplicas() -> int:
    return 1


def getNumTotalReplicas() -> int:
    return 1


def execute_on_instances(
    instances: Collection[int], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    return function(*args, **kwargs) if getInstanceIndex() in instances else None
