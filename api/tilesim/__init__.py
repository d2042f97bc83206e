"""A compiler and cycle-approximate simulator for IPU-like tile processors.

executor = tilesim.inferenceModel(model)
y = executor(x)
print(executor.profile())
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

# Names load on first use, so that the command line starts without torch.
_HOMES = {
    "AutoStage": "runtime.enums",
    "BeginBlock": "runtime.stages.blocks",
    "Block": "runtime.stages.blocks",
    "BlockFunction": "runtime.stages.blocks",
    "CPU": "runtime.host_calls",
    "ConnectionType": "runtime.enums",
    "Error": "tiles.errors",
    "Executor": "runtime.executor",
    "MatMulSerializationMode": "runtime.enums",
    "MultiConv": "runtime.scopes",
    "MultiConvPlanType": "runtime.enums",
    "NameScope": "runtime.scopes",
    "Options": "runtime.options.options",
    "OutOfMemoryError": "tiles.errors",
    "OutputMode": "runtime.enums",
    "OverlapMode": "runtime.enums",
    "PipelinedExecution": "runtime.stages.strategies",
    "Profile": "reports.profile",
    "ShardedExecution": "runtime.stages.strategies",
    "Stage": "runtime.stages.strategies",
    "Sweep": "reports.sweep",
    "Target": "tiles.target",
    "UnsupportedOpError": "tiles.errors",
    "Verification": "runtime.verification.verify",
    "cond": "runtime.control",
    "dynamic_slice": "runtime.control",
    "dynamic_update": "runtime.control",
    "estimate": "runtime.executor",
    "for_loop": "runtime.control",
    "inferenceModel": "runtime.executor",
    "ipu_print_tensor": "runtime.host_calls",
    "load": "runtime.saving.loaded",
    "lowered_profile": "runtime.delegate.run_op",
    "removeBlocks": "runtime.stages.blocks",
    "serializedMatMul": "runtime.markers",
    "set_available_memory": "runtime.markers",
    "set_overlap_for_input": "runtime.markers",
    "set_overlap_for_output": "runtime.markers",
    "sweep": "runtime.sweeps.sweep",
    "to_backend": "runtime.delegate.lowering",
    "torch_compile_profiles": "runtime.dynamo",
    "verify": "runtime.verification.verify",
}
__all__ = list(_HOMES)
__version__ = "0.1.0"

if _TYPE_CHECKING:
    from tilesim.reports.profile import Profile as Profile
    from tilesim.reports.sweep import Sweep as Sweep
    from tilesim.runtime.control import cond as cond
    from tilesim.runtime.control import dynamic_slice as dynamic_slice
    from tilesim.runtime.control import dynamic_update as dynamic_update
    from tilesim.runtime.control import for_loop as for_loop
    from tilesim.runtime.delegate.lowering import to_backend as to_backend
    from tilesim.runtime.delegate.run_op import lowered_profile as lowered_profile
    from tilesim.runtime.dynamo import torch_compile_profiles as torch_compile_profiles
    from tilesim.runtime.enums import AutoStage as AutoStage
    from tilesim.runtime.enums import ConnectionType as ConnectionType
    from tilesim.runtime.enums import MatMulSerializationMode as MatMulSerializationMode
    from tilesim.runtime.enums import MultiConvPlanType as MultiConvPlanType
    from tilesim.runtime.enums import OutputMode as OutputMode
    from tilesim.runtime.enums import OverlapMode as OverlapMode
    from tilesim.runtime.executor import Executor as Executor
    from tilesim.runtime.executor import estimate as estimate
    from tilesim.runtime.executor import inferenceModel as inferenceModel
    from tilesim.runtime.host_calls import CPU as CPU
    from tilesim.runtime.host_calls import ipu_print_tensor as ipu_print_tensor
    from tilesim.runtime.markers import serializedMatMul as serializedMatMul
    from tilesim.runtime.markers import set_available_memory as set_available_memory
    from tilesim.runtime.markers import set_overlap_for_input as set_overlap_for_input
    from tilesim.runtime.markers import set_overlap_for_output as set_overlap_for_output
    from tilesim.runtime.options.options import Options as Options
    from tilesim.runtime.saving.loaded import load as load
    from tilesim.runtime.scopes import MultiConv as MultiConv
    from tilesim.runtime.scopes import NameScope as NameScope
    from tilesim.runtime.stages.blocks import BeginBlock as BeginBlock
    from tilesim.runtime.stages.blocks import Block as Block
    from tilesim.runtime.stages.blocks import BlockFunction as BlockFunction
    from tilesim.runtime.stages.blocks import removeBlocks as removeBlocks
    from tilesim.runtime.stages.strategies import PipelinedExecution as PipelinedExecution
    from tilesim.runtime.stages.strategies import ShardedExecution as ShardedExecution
    from tilesim.runtime.stages.strategies import Stage as Stage
    from tilesim.runtime.sweeps.sweep import sweep as sweep
    from tilesim.runtime.verification.verify import Verification as Verification
    from tilesim.runtime.verification.verify import verify as verify
    from tilesim.tiles.errors import Error as Error
    from tilesim.tiles.errors import OutOfMemoryError as OutOfMemoryError
    from tilesim.tiles.errors import UnsupportedOpError as UnsupportedOpError
    from tilesim.tiles.target import Target as Target
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tilesim' has no attribute {name!r}")
        return getattr(_import_module(f"tilesim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
