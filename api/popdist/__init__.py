"""PopDist's names for one process, running on tilesim. This is not Graphcore's package."""

from popdist import poptorch
from tilesim.runtime.compat.popdist import (
    execute_on_instances,
    getInstanceIndex,
    getNumInstances,
    getNumLocalReplicas,
    getNumTotalReplicas,
    init,
    isPopdistEnvSet,
    synchronize,
)

__all__ = [
    "execute_on_instances",
    "getInstanceIndex",
    "getNumInstances",
    "getNumLocalReplicas",
    "getNumTotalReplicas",
    "init",
    "isPopdistEnvSet",
    "poptorch",
    "synchronize",
]
