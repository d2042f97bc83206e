"""The enumerations that PopTorch scripts take from PopART. This is not Graphcore's package."""

from tilesim.runtime.compat.popart_enums import (
    AccumulateOuterFragmentSchedule,
    BatchSerializationBatchSchedule,
    RecomputationType,
    SubgraphCopyingStrategy,
    SyntheticDataMode,
    VirtualGraphMode,
)

__all__ = [
    "AccumulateOuterFragmentSchedule",
    "BatchSerializationBatchSchedule",
    "RecomputationType",
    "SubgraphCopyingStrategy",
    "SyntheticDataMode",
    "VirtualGraphMode",
]
