"""PopTorch's functions and scopes for `forward`."""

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
from tilesim.runtime.compat.functions import (
    Attribute,
    dynamic_slice,
    nop,
)
from tilesim.runtime.compat.missing import ctc_beam_search_decoder
from tilesim.runtime.compat.point_clouds import fps, nearest

__all__ = [
    "CPU",
    "Attribute",
    "BeginBlock",
    "Block",
    "BlockFunction",
    "MultiConv",
    "NameScope",
    "cond",
    "ctc_beam_search_decoder",
    "custom_op",
    "dynamic_slice",
    "dynamic_update",
    "for_loop",
    "fps",
    "identity_loss",
    "ipu_print_tensor",
    "nearest",
    "nop",
    "recomputationCheckpoint",
    "removeBlocks",
    "serializedMatMul",
    "set_available_memory",
    "set_overlap_for_input",
    "set_overlap_for_output",
]
