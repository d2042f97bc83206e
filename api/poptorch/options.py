"""PopTorch's options."""

from tilesim.runtime.compat.environment import Options
from tilesim.runtime.options.file import ConfigFileError
from tilesim.runtime.options.phases import ParallelPhasedExecution, Phase, SerialPhasedExecution
from tilesim.runtime.options.strategies import PipelinedExecution, ShardedExecution, Stage
from tilesim.runtime.options.subgroups import TensorLocationSettings

__all__ = [
    "ConfigFileError",
    "Options",
    "ParallelPhasedExecution",
    "Phase",
    "PipelinedExecution",
    "SerialPhasedExecution",
    "ShardedExecution",
    "Stage",
    "TensorLocationSettings",
]
