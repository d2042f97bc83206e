"""PopTorch's names, running on tilesim. This is not Graphcore's package."""

from poptorch import _impl, _poplar_executor, enums, ops, optim, options, poptorch_core, profiling
from tilesim.runtime.annotations.blocks import BeginBlock, Block, BlockFunction, removeBlocks
from tilesim.runtime.annotations.control import cond, dynamic_update, for_loop
from tilesim.runtime.annotations.custom_ops import custom_op
from tilesim.runtime.annotations.host_calls import CPU, ipu_print_tensor
from tilesim.runtime.annotations.markers import (
    serializedMatMul,
    set_available_memory,
    set_overlap_for_input,
    set_overlap_for_output,
)
from tilesim.runtime.annotations.scopes import MultiConv, NameScope
from tilesim.runtime.annotations.training import identity_loss, recomputationCheckpoint
from tilesim.runtime.compat.data_loader import AsynchronousDataAccessor, DataLoader
from tilesim.runtime.compat.environment import (
    Options,
    ipuHardwareIsAvailable,
    ipuHardwareVersion,
    isRunningOnIpu,
    logger,
    setLogLevel,
)
from tilesim.runtime.compat.executor import (
    PoplarExecutor,
    inferenceModel,
    registerPostCompileHook,
    registerPreCompileHook,
)
from tilesim.runtime.compat.functions import (
    Attribute,
    ICustomArgParser,
    RecoverableError,
    UnrecoverableError,
    dynamic_slice,
    nop,
    registerCustomArgParser,
)
from tilesim.runtime.compat.load import load
from tilesim.runtime.compat.missing import ctc_beam_search_decoder
from tilesim.runtime.compat.point_clouds import fps, nearest
from tilesim.runtime.compat.printing import module_repr
from tilesim.runtime.compat.training import trainingModel
from tilesim.runtime.options.enums import (
    AutoStage,
    CommGroupType,
    ConnectionType,
    DataLoaderMode,
    HalfFloatCastingBehavior,
    Liveness,
    MatMulSerializationMode,
    MeanReductionStrategy,
    MultiConvPlanType,
    OutputMode,
    OverlapMode,
    ReductionType,
    SharingStrategy,
    SyncPattern,
    VariableRetrievalMode,
)
from tilesim.runtime.options.file import ConfigFileError
from tilesim.runtime.options.phases import ParallelPhasedExecution, Phase, SerialPhasedExecution
from tilesim.runtime.options.strategies import PipelinedExecution, ShardedExecution, Stage
from tilesim.runtime.options.subgroups import TensorLocationSettings
from tilesim.tiles.errors import Error

__all__ = [
    "CPU",
    "AsynchronousDataAccessor",
    "Attribute",
    "AutoStage",
    "BeginBlock",
    "Block",
    "BlockFunction",
    "CommGroupType",
    "ConfigFileError",
    "ConnectionType",
    "DataLoader",
    "DataLoaderMode",
    "Error",
    "HalfFloatCastingBehavior",
    "ICustomArgParser",
    "Liveness",
    "MatMulSerializationMode",
    "MeanReductionStrategy",
    "MultiConv",
    "MultiConvPlanType",
    "NameScope",
    "Options",
    "OutputMode",
    "OverlapMode",
    "ParallelPhasedExecution",
    "Phase",
    "PipelinedExecution",
    "PoplarExecutor",
    "RecoverableError",
    "ReductionType",
    "SerialPhasedExecution",
    "ShardedExecution",
    "SharingStrategy",
    "Stage",
    "SyncPattern",
    "TensorLocationSettings",
    "UnrecoverableError",
    "VariableRetrievalMode",
    "_impl",
    "_poplar_executor",
    "cond",
    "ctc_beam_search_decoder",
    "custom_op",
    "dynamic_slice",
    "dynamic_update",
    "enums",
    "for_loop",
    "fps",
    "identity_loss",
    "inferenceModel",
    "ipuHardwareIsAvailable",
    "ipuHardwareVersion",
    "ipu_print_tensor",
    "isRunningOnIpu",
    "load",
    "logger",
    "module_repr",
    "nearest",
    "nop",
    "ops",
    "optim",
    "options",
    "poptorch_core",
    "profiling",
    "recomputationCheckpoint",
    "registerCustomArgParser",
    "registerPostCompileHook",
    "registerPreCompileHook",
    "removeBlocks",
    "serializedMatMul",
    "setLogLevel",
    "set_available_memory",
    "set_overlap_for_input",
    "set_overlap_for_output",
    "trainingModel",
]
__version__ = "3.4.0+tilesim"
