"""PopTorch's options."""

from tilesim.runtime.compat.environment import Options
from tilesim.runtime.options.file import ConfigFileError
from tilesim.runtime.options.strategies import PipelinedExecution, ShardedExecution
from tilesim.runtime.options.subgroups import TensorLocationSettings

__all__ = ["ConfigFileError", "Options", "PipelinedExecution", "ShardedExecution", "TensorLocationSettings"]
