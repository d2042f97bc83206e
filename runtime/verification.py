"""Compares a simulated call with CPU torch, and finds the first layer that diverges."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_leaves

from ..compiler.frontend.arguments import Arguments, bind
from ..compiler.frontend.capture import Captured
from ..compiler.frontend.changes import observed_call
from ..compiler.frontend.export import one_at_a_time
from ..compiler.frontend.module_state import owner_of
from ..compiler.lowering.driver import Probe
from ..compiler.pipeline import Progress
from ..reports.profile import Profile
from ..tiles.errors import Error
from .compilation import Compilation, compile_call, no_progress
from .device import Device, Noise, concatenated
from .enums import OutputMode
from .executor import unwrapped
from .notes import random_origins
from .options.config import checked_options, config_of
from .options.options import Options, OutputRule

# The error allowed, as a share of a tensor's largest value, by the coarsest float type in the model.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


@dataclass(frozen=True)
class Verification:
    ok: bool
    max_abs_error: float  # over all outputs
    first_mismatch: str | None  # a module's path, which is "" for the model's own forward
    profile: Profile = field(repr=False)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        error = f"largest error {self.max_abs_error:.3g}"
        if self.ok:
            return f"Outputs match CPU torch ({error})."
        layer = self.first_mismatch or "the model's own forward"
        return f"Outputs differ from CPU torch ({error}). The first layer to diverge is {layer}."


def verify(
    model: Callable[..., Any], /, *args: Any, options: Options | None = None, **kwargs: Any
) -> Verification:
    """Run a call on the simulator and on the CPU. The model and the arguments are left as they were."""
    model = unwrapped(model)
    return verify_call(model, bind(model, args, kwargs), options, no_progress)


def verify_call(
    model: Callable[..., Any], arguments: Arguments, options: Options | None, progress: Progress
) -> Verification:
    options, arguments = checked_options(options), _cloned(arguments)
    config = replace(config_of(options), outputs=OutputRule(OutputMode.All, 1), cache_folder=None)
    compilation = compile_call(model, arguments, config, progress)
    if draws := random_origins(compilation.graphs["translate"]):
        raise Error(
            f"{draws[0]} draws random numbers, which differ from the CPU's, so the results cannot be "
            "compared. For dropout, call model.eval()."
        )
    progress("Running", 0, 1)
    device = Device(compilation)
    device.load_weights({})
    ours = _cloned(arguments)
    actual = [*device.call(ours, Noise(options.random_seed or 0)).tensors, *ours.tensors.values()]
    expected = _on_cpu(model, arguments, config.iterations, config.replicas)

    tolerance = _tolerance(compilation.captured)
    errors = [_error(*pair) for pair in zip(actual, expected, strict=False)]
    ok = len(actual) == len(expected) and all(
        _is_close(*pair, tolerance) for pair in zip(actual, expected, strict=True)
    )
    layer = (
        None
        if ok
        else _first_mismatch(
            model, compilation, device, arguments.micro_batch(0, config.micro_batches), tolerance
        )
    )
    return Verification(ok, max(errors, default=0.0), layer, compilation.profile)


def _cloned(arguments: Arguments) -> Arguments:
    return arguments.map(lambda x: x.detach().clone())


def _on_cpu(
    model: Callable[..., Any], arguments: Arguments, iterations: int = 1, replicas: int = 1
) -> list[torch.Tensor]:
    """The outputs, and then the inputs as the call leaves them. Each replica has buffers of its own."""
    arguments, count, results = _cloned(arguments), iterations * replicas, {}
    for replica in range(replicas):
        with one_at_a_time, torch.no_grad(), _tensors_restored(model):
            for number in range(replica, count, replicas):
                inputs = arguments.micro_batch(number, count).tensors.values()
                results[number] = [x.clone() for x in observed_call(model, arguments, inputs)[1].values()]
    outputs = zip(*(results[number] for number in range(count)), strict=True)
    return [*map(concatenated, outputs), *arguments.tensors.values()]


@contextlib.contextmanager
def _tensors_restored(model: Callable[..., Any]) -> Iterator[None]:
    modules = owner_of(model).modules()
    tables: list[Any] = [table for module in modules for table in (module._buffers, module._parameters)]
    saved = [(table, name, x, x.clone()) for table in tables for name, x in table.items() if x is not None]
    try:
        yield
    finally:
        for table, name, tensor, values in saved:
            table[name] = tensor
            if not torch.equal(tensor, values):
                tensor.copy_(values)


def _tolerance(captured: Captured) -> float:
    values = tree_leaves([node.meta.get("val") for node in captured.exported.graph.nodes])
    dtypes = {torch.float32, *(value.dtype for value in values if isinstance(value, torch.Tensor))}
    return max(_TOLERANCES.get(dtype, 0) for dtype in dtypes)


def _error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """A NaN or an infinity must be in both."""
    if actual.shape != expected.shape:
        return math.inf
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    gaps = (actual.double() - expected.double()).abs().nan_to_num(math.inf, math.inf)[~same]
    return max(float(gaps.max()), 0 if expected.is_floating_point() else 1) if gaps.numel() else 0.0


def _is_close(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> bool:
    finite = expected[expected.isfinite()].double().abs()
    scale = float(finite.max()) if finite.numel() and expected.is_floating_point() else 0
    return _error(actual, expected) <= tolerance * scale


def _first_mismatch(
    model: Callable[..., Any],
    compilation: Compilation,
    device: Device,
    arguments: Arguments,
    tolerance: float,
) -> str:
    captured = compilation.captured
    values = _captured_values(captured, arguments)
    layer = _first_wrong_op(compilation, device, arguments, values, tolerance)
    return (
        layer
        if layer is not None
        else _first_miscaptured_module(model, captured, arguments, values, tolerance)
    )


def _captured_values(captured: Captured, arguments: Arguments) -> dict[str, Any]:
    """Every value of the exported graph, computed on the CPU."""
    exported, given = captured.exported, iter(arguments.tensors.values())
    held = {**exported.state_dict, **exported.constants}
    inputs = [
        next(given) if spec.kind == InputKind.USER_INPUT else held[spec.target or ""]
        for spec in exported.graph_signature.input_specs
    ]
    interpreter = torch.fx.Interpreter(exported.graph_module, garbage_collect_values=False)
    with torch.no_grad():
        interpreter.run(*inputs)
    return {node.name: value for node, value in interpreter.env.items()}


def _first_wrong_op(
    compilation: Compilation, device: Device, arguments: Arguments, values: dict[str, Any], tolerance: float
) -> str | None:
    """Run op by op, and read each result from the tiles."""
    probes: dict[str, list[Probe]] = defaultdict(list)
    for probe in compilation.probes:
        probes[probe.op].append(probe)
    device.load_weights({})
    device.send(compilation.executable.program.inputs, list(arguments.tensors.values()))
    for op in compilation.executable.program.ops:
        device.run([op], seed=0)
        for probe in probes[op.name]:
            if not _is_close(device.read(probe.copy), values[probe.label], tolerance):
                return probe.module
    return None


def _first_miscaptured_module(
    model: Callable[..., Any],
    captured: Captured,
    arguments: Arguments,
    values: dict[str, Any],
    tolerance: float,
) -> str:
    """The tiles ran the graph correctly, so find a module whose eager output the graph does not have."""
    graph_values = [
        x for node in captured.graph.nodes if isinstance(x := values.get(node.label or ""), torch.Tensor)
    ]
    strays: list[str] = []

    def watch(path: str) -> Callable[..., None]:
        def hook(_module: Any, _args: Any, output: Any) -> None:
            for x in tree_leaves(output):
                if (
                    isinstance(x, torch.Tensor)
                    and not strays
                    and not any(_is_close(v, x, tolerance) for v in graph_values)
                ):
                    strays.append(path)

        return hook

    with contextlib.ExitStack() as hooks:
        for path, module in owner_of(model).named_modules():
            hooks.enter_context(module.register_forward_hook(watch(path)))
        _on_cpu(model, arguments)
    return strays[0] if strays else ""
