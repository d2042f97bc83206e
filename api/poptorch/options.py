"""PopTorch's options."""

from tilesim.runtime.compat.environment import Options
from tilesim.runtime.options.file import ConfigFileError
from tilesim.runtime.options.subgroups import TensorLocationSettings
from tilesim.runtime.stages.strategies import PipelinedExecution, ShardedExecution

__all__ = ["ConfigFileError", "Options", "PipelinedExecution", "ShardedExecution", "TensorLocationSettings"]
