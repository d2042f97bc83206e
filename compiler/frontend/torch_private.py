"""Every private name of torch's that tilesim uses. A port to a new release of torch starts here."""

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd as core_decompositions
from torch._decomp import decomposition_table
from torch._guards import TracingContext, tracing
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes, suggest_memory_format
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    UnsupportedOperatorException,
    in_kernel_invocation_manager,
    is_fake,
)
from torch.fx._pytree import tree_flatten_spec
from torch.jit._recursive import wrap_cpp_module
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import SUPPORTED_NODES, tree_leaves, tree_map, tree_map_only, tree_unflatten
from torch.utils._pytree import _get_node_type as node_type

__all__ = [
    "ELEMENTWISE_TYPE_PROMOTION_KIND", "SUPPORTED_NODES",
    "FakeTensor", "FakeTensorMode", "HigherOrderOperator", "OpOverload",
    "OpOverloadPacket", "TorchDispatchMode", "UnsupportedOperatorException", "core_decompositions",
    "decomposition_table", "elementwise_dtypes", "is_fake", "node_type",
    "suggest_memory_format", "tree_flatten_spec", "tree_leaves", "tree_map", "tree_map_only",
    "tree_unflatten", "wrap_cpp_module",
]  # fmt: skip

_C: Any = torch._C

# The dispatcher.
DispatchKey, DispatchKeySet = _C.DispatchKey, _C.DispatchKeySet
DATA_ERRORS = DataDependentOutputException, DynamicOutputShapeException
without_autograd = _C._AutoDispatchBelowADInplaceOrView
is_functorch_wrapped = _C._functorch.is_functorch_wrapped_tensor
no_torch_function, no_torch_dispatch = _C._disabled_torch_function_impl, _C._disabled_torch_dispatch_impl
no_function_modes = _C.DisableTorchFunction
set_grad_enabled = _C._set_grad_enabled
PYTHON_KERNELS = torch.library._impls  # "namespace/name/key" of each one that is registered
FAKE_TENSOR_LOGGER = FakeTensorMode.__module__
CAUSAL_MASK_TEST = torch.nn.modules.transformer._detect_is_causal_mask.__code__

# Autograd. Its nodes are numbered in the order in which they are made.
next_node_number, running_node = _C._autograd._get_sequence_nr, _C._current_autograd_node
written_out_attention = torch.ops.aten._scaled_dot_product_attention_math

# TorchScript.
ScriptGraph, parse_schema, inline_calls = _C.Graph, _C.parse_schema, _C._jit_pass_inline
ScriptParameters, ScriptBuffers, ScriptChildren = _C.ParameterDict, _C.BufferDict, _C.ModuleDict
is_jit_tracing, traced_value = _C._is_tracing, _C._get_value_trace
make_quantized = torch._make_per_tensor_quantized_tensor


def register_quantized_ops() -> None:
    """Torch cannot load a PT2E program without them."""
    importlib.import_module("torch.ao.quantization.fx._decomposed")


def new_fake_mode() -> FakeTensorMode:
    mode = FakeTensorMode()
    mode.cache_enabled = False  # that cache is global, and nothing ever empties it
    mode._allow_unsafe_data_ptr_access = False  # code that asks for a fake's memory gets an error
    return mode


def new_fake(
    mode: FakeTensorMode, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
) -> FakeTensor:
    """Several times faster than `torch.empty_strided` under the mode, and no other mode sees it."""
    with _C._DisableTorchDispatch(), no_function_modes(), _C._DisableFuncTorch():
        return FakeTensor(
            mode, torch.empty_strided(shape, strides, dtype=dtype, device="meta"), torch.device("cpu")
        )


def fake_view(op: OpOverload, base: FakeTensor, *args: Any, **kwargs: Any) -> Any:
    """By the same kernel as in eager torch. The mode would use a slow one in Python."""
    with in_kernel_invocation_manager(base.fake_mode):
        result = op(base, *args, **kwargs)
    views = [
        FakeTensor(base.fake_mode, x, base.fake_device)
        for x in (result if isinstance(result, list) else [result])
    ]
    return views if isinstance(result, list) else views[0]


def has_method(held: Any, name: str) -> bool:
    """Of an object of one of torch's C++ classes."""
    return bool(held._has_method(name))


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def gradient_hooks(x: torch.Tensor) -> tuple[dict[int, Any], dict[int, Any]]:
    """The tensor's own tables: of the hooks on its gradient, and of those that run once it has that."""
    return x._backward_hooks or {}, x._post_accumulate_grad_hooks or {}


def step_hooks(optimizer: torch.optim.Optimizer) -> list[Any]:
    return [*optimizer._optimizer_step_pre_hooks.values(), *optimizer._optimizer_step_post_hooks.values()]


def version_of(x: torch.Tensor) -> int:
    """It grows with each change in place."""
    return 0 if x.is_inference() else x._version


def is_forward_ad_on() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


@contextlib.contextmanager
def on_real_tensors() -> Iterator[None]:
    """Steps out of a capture: no mode sees the ops inside."""
    with _disable_current_modes(), no_function_modes(), _C._DisableFuncTorch():
        yield


@contextlib.contextmanager
def as_compiling() -> Iterator[None]:
    """Libraries ask `torch.compiler.is_compiling()` before they read a tensor's values."""
    compiler = torch.compiler
    before = compiler._is_compiling_flag, compiler._is_exporting_flag
    compiler._is_compiling_flag = compiler._is_exporting_flag = True
    try:
        yield
    finally:
        compiler._is_compiling_flag, compiler._is_exporting_flag = before


def without_dynamo() -> contextlib.AbstractContextManager[Any]:
    """In this thread alone, `torch.compile` and `torch.cond` call their functions as they are.

    Under a mode Dynamo would skip them too, but for good. It leaves alone what a fake tensor's kernel calls.
    """
    in_kernel = FakeTensorMode()
    in_kernel.in_kernel_invocation = True
    return tracing(TracingContext(in_kernel))


def mark_constant_for_dynamo(function: Any) -> None:
    """As `torch.compiler.assume_constant_result`, which would import all of Dynamo."""
    function._dynamo_marked_constant = True


def dynamo_source(placeholder: torch.fx.Node) -> str:
    """The Python expression by which Dynamo reached an input."""
    return getattr(getattr(placeholder, "_dynamo_source", None), "name", "")


def is_from_module(placeholder: torch.fx.Node) -> bool:
    """Dynamo marks the tensors that it finds in a module."""
    return "_dynamo_static_input_type" in placeholder.meta.get("tensor_dict", {})
