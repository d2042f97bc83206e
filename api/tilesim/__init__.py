"""A compiler and cycle-approximate simulator for IPU-like tile processors.

executor = tilesim.inferenceModel(model)
y = executor(x)
print(executor.profile())
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

# Names load on first use, so that the command line starts without torch.
_HOMES = {
    "AutoStage": "runtime.options.enums",
    "BeginBlock": "runtime.annotations.blocks",
    "Block": "runtime.annotations.blocks",
    "BlockFunction": "runtime.annotations.blocks",
    "CPU": "runtime.annotations.host_calls",
    "ConnectionType": "runtime.options.enums",
    "Error": "tiles.errors",
    "Executor": "runtime.execution.executor",
    "MatMulSerializationMode": "runtime.options.enums",
    "MeanReductionStrategy": "runtime.options.enums",
    "MultiConv": "runtime.annotations.scopes",
    "MultiConvPlanType": "runtime.options.enums",
    "NameScope": "runtime.annotations.scopes",
    "Options": "runtime.options.options",
    "OutOfMemoryError": "tiles.errors",
    "OutputMode": "runtime.options.enums",
    "OverlapMode": "runtime.options.enums",
    "ParallelPhasedExecution": "runtime.options.phases",
    "Phase": "runtime.options.phases",
    "PipelinedExecution": "runtime.options.strategies",
    "PlanList": "reports.plans",
    "Profile": "reports.profile",
    "ReductionType": "runtime.options.enums",
    "SerialPhasedExecution": "runtime.options.phases",
    "ShardedExecution": "runtime.options.strategies",
    "Stage": "runtime.options.strategies",
    "Sweep": "reports.sweep",
    "Target": "tiles.target",
    "TensorLocationSettings": "runtime.options.subgroups",
    "TrainingExecutor": "runtime.execution.training",
    "UnsupportedOpError": "tiles.errors",
    "Verification": "runtime.verification.verify",
    "cond": "runtime.annotations.control",
    "dynamic_slice": "runtime.annotations.control",
    "dynamic_update": "runtime.annotations.control",
    "estimate": "runtime.execution.estimates",
    "estimate_generation": "runtime.execution.estimates",
    "for_loop": "runtime.annotations.control",
    "identity_loss": "runtime.annotations.training",
    "inferenceModel": "runtime.execution.executor",
    "ipu_print_tensor": "runtime.annotations.host_calls",
    "load": "runtime.execution.load",
    "lowered_profile": "runtime.delegate.run_op",
    "recomputationCheckpoint": "runtime.annotations.training",
    "register_custom_op": "runtime.annotations.custom_ops",
    "removeBlocks": "runtime.annotations.blocks",
    "serializedMatMul": "runtime.annotations.markers",
    "set_available_memory": "runtime.annotations.markers",
    "set_overlap_for_input": "runtime.annotations.markers",
    "set_overlap_for_output": "runtime.annotations.markers",
    "sweep": "runtime.sweeps.sweep",
    "to_backend": "runtime.delegate.lowering",
    "torch_compile_profiles": "runtime.dynamo",
    "trainingModel": "runtime.execution.training",
    "verify": "runtime.verification.verify",
    "vertex": "runtime.annotations.vertices",
}
_MODULES = ("optim",)
__all__ = [*_HOMES, *_MODULES]
__version__ = "0.1.0"

if _TYPE_CHECKING:
    from tilesim import optim as optim
    from tilesim.reports.plans import PlanList as PlanList
    from tilesim.reports.profile import Profile as Profile
    from tilesim.reports.sweep import Sweep as Sweep
    from tilesim.runtime.annotations.blocks import BeginBlock as BeginBlock
    from tilesim.runtime.annotations.blocks import Block as Block
    from tilesim.runtime.annotations.blocks import BlockFunction as BlockFunction
    from tilesim.runtime.annotations.blocks import removeBlocks as removeBlocks
    from tilesim.runtime.annotations.control import cond as cond
    from tilesim.runtime.annotations.control import dynamic_slice as dynamic_slice
    from tilesim.runtime.annotations.control import dynamic_update as dynamic_update
    from tilesim.runtime.annotations.control import for_loop as for_loop
    from tilesim.runtime.annotations.custom_ops import register_custom_op as register_custom_op
    from tilesim.runtime.annotations.host_calls import CPU as CPU
    from tilesim.runtime.annotations.host_calls import ipu_print_tensor as ipu_print_tensor
    from tilesim.runtime.annotations.markers import serializedMatMul as serializedMatMul
    from tilesim.runtime.annotations.markers import set_available_memory as set_available_memory
    from tilesim.runtime.annotations.markers import set_overlap_for_input as set_overlap_for_input
    from tilesim.runtime.annotations.markers import set_overlap_for_output as set_overlap_for_output
    from tilesim.runtime.annotations.scopes import MultiConv as MultiConv
    from tilesim.runtime.annotations.scopes import NameScope as NameScope
    from tilesim.runtime.annotations.training import identity_loss as identity_loss
    from tilesim.runtime.annotations.training import recomputationCheckpoint as recomputationCheckpoint
    from tilesim.runtime.annotations.vertices import vertex as vertex
    from tilesim.runtime.delegate.lowering import to_backend as to_backend
    from tilesim.runtime.delegate.run_op import lowered_profile as lowered_profile
    from tilesim.runtime.dynamo import torch_compile_profiles as torch_compile_profiles
    from tilesim.runtime.execution.estimates import estimate as estimate
    from tilesim.runtime.execution.estimates import estimate_generation as estimate_generation
    from tilesim.runtime.execution.executor import Executor as Executor
    from tilesim.runtime.execution.executor import inferenceModel as inferenceModel
    from tilesim.runtime.execution.load import load as load
    from tilesim.runtime.execution.training import TrainingExecutor as TrainingExecutor
    from tilesim.runtime.execution.training import trainingModel as trainingModel
    from tilesim.runtime.options.enums import AutoStage as AutoStage
    from tilesim.runtime.options.enums import ConnectionType as ConnectionType
    from tilesim.runtime.options.enums import MatMulSerializationMode as MatMulSerializationMode
    from tilesim.runtime.options.enums import MeanReductionStrategy as MeanReductionStrategy
    from tilesim.runtime.options.enums import MultiConvPlanType as MultiConvPlanType
    from tilesim.runtime.options.enums import OutputMode as OutputMode
    from tilesim.runtime.options.enums import OverlapMode as OverlapMode
    from tilesim.runtime.options.enums import ReductionType as ReductionType
    from tilesim.runtime.options.options import Options as Options
    from tilesim.runtime.options.phases import ParallelPhasedExecution as ParallelPhasedExecution
    from tilesim.runtime.options.phases import Phase as Phase
    from tilesim.runtime.options.phases import SerialPhasedExecution as SerialPhasedExecution
    from tilesim.runtime.options.strategies import PipelinedExecution as PipelinedExecution
    from tilesim.runtime.options.strategies import ShardedExecution as ShardedExecution
    from tilesim.runtime.options.strategies import Stage as Stage
    from tilesim.runtime.options.subgroups import TensorLocationSettings as TensorLocationSettings
    from tilesim.runtime.sweeps.sweep import sweep as sweep
    from tilesim.runtime.verification.verify import Verification as Verification
    from tilesim.runtime.verification.verify import verify as verify
    from tilesim.tiles.errors import Error as Error
    from tilesim.tiles.errors import OutOfMemoryError as OutOfMemoryError
    from tilesim.tiles.errors import UnsupportedOpError as UnsupportedOpError
    from tilesim.tiles.target import Target as Target
else:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return _import_module(f"tilesim.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'tilesim' has no attribute {name!r}")
        return getattr(_import_module(f"tilesim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
