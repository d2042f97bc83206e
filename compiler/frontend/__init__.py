"""The front end: from a torch model and a call to a `CapturedGraph`. This is its whole interface."""

from .calls.arguments import Arguments, bind, parameters_of
from .calls.changes import Delivery, observed_call, require_independent
from .calls.objects import walk
from .calls.quantized import Codes
from .calls.structure import ICustomArgParser, TreeSpec, child_path, flatten, registerCustomArgParser
from .capture import CapturedModel, capture
from .dtypes import TILE_TYPES, TORCH_TYPES, from_storage, to_storage, type_name
from .frames import NO_LINE, callers_stack_level, current_line, failing_line, model_lines
from .kernel import RENAMED, RowKernel
from .module_state import Snapshot, model_lock, owner_of, plain_tensors, reassigned_error, tensors_of
from .modules import Opening, is_container, opening_of
from .recipes import call_op, evaluate
from .recorder.autograd import LOSSES, nodes_before
from .recorder.control import branch, loop, on_host, shown_to_host
from .recorder.current import as_current, current_recording, refuse_in_trace
from .recorder.errors import IN_FORWARD, is_from_forward
from .recorder.formulas import with_gradient
from .recorder.kernels import recorded_kernel
from .recorder.memory import byte_span, memory_of
from .recorder.recording import Recording, is_torchs
from .sources.dynamo import DynamoGraph
from .sources.exported import as_module
from .sources.script.replay import PROGRAM_PREFIX, Diverted, RealReplay, Replay

__all__ = [
    "IN_FORWARD",
    "LOSSES",
    "NO_LINE",
    "PROGRAM_PREFIX",
    "RENAMED",
    "TILE_TYPES",
    "TORCH_TYPES",
    "Arguments",
    "CapturedModel",
    "Codes",
    "Delivery",
    "Diverted",
    "DynamoGraph",
    "ICustomArgParser",
    "Opening",
    "RealReplay",
    "Recording",
    "Replay",
    "RowKernel",
    "Snapshot",
    "TreeSpec",
    "as_current",
    "as_module",
    "bind",
    "branch",
    "byte_span",
    "call_op",
    "callers_stack_level",
    "capture",
    "child_path",
    "current_line",
    "current_recording",
    "evaluate",
    "failing_line",
    "flatten",
    "from_storage",
    "is_container",
    "is_from_forward",
    "is_torchs",
    "loop",
    "memory_of",
    "model_lines",
    "model_lock",
    "nodes_before",
    "observed_call",
    "on_host",
    "opening_of",
    "owner_of",
    "parameters_of",
    "plain_tensors",
    "reassigned_error",
    "recorded_kernel",
    "refuse_in_trace",
    "registerCustomArgParser",
    "require_independent",
    "shown_to_host",
    "tensors_of",
    "to_storage",
    "type_name",
    "walk",
    "with_gradient",
]  # fmt: skip
