"""Compiles methods of a module at once, and wraps the programs in a ScriptModule."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch

from ...compiler.frontend import PROGRAM_PREFIX, Replay, bind
from ...compiler.request import CompileRequest
from ...compiler.settings import Settings
from ...tiles.errors import Error, OutOfMemoryError, UnsupportedOpError
from ..compilation import CompiledFromModel, compile_call
from ..execution.device import snapshot
from ..options.options import Options
from ..options.settings import checked_options, settings_of
from ..saving.file import to_bytes
from ..saving.trees import Tree, tree_of
from .run_op import tensors_of


class LoweringError(Error, RuntimeError):
    pass


class _UnsupportedError(UnsupportedOpError, LoweringError):
    pass


class _TooLargeError(OutOfMemoryError, LoweringError):
    pass


@dataclass(frozen=True)
class InputSet:
    inputs: Sequence[torch.Tensor]
    settings: Settings


@contextlib.contextmanager
def _as_runtime_errors() -> Iterator[None]:
    try:
        yield
    except LoweringError:
        raise
    except UnsupportedOpError as error:
        names = "".join(f"{op}\n" for op in error.ops)
        raise _UnsupportedError(
            f"the module contains the following unsupported ops:\n{names}\n{error}", error.ops
        ) from None
    except OutOfMemoryError as error:
        raise _TooLargeError(error.message, error.profile) from None
    except Error as error:
        raise LoweringError(error.message) from None


def _method(module: Any, name: str) -> tuple[Callable[..., Any], list[tuple[str, bool]]]:
    """Something to capture, and its parameters, each with whether it has a default."""
    if isinstance(module, torch.jit.ScriptModule | torch.ScriptFunction):
        if isinstance(module, torch.ScriptFunction) and name == "forward":
            arguments = module.schema.arguments  # type: ignore[attr-defined]
        elif isinstance(module, torch.jit.ScriptModule) and module._c._has_method(name):
            arguments = module._c._get_method(name).schema.arguments[1:]
        else:
            raise LoweringError(f"The module has no method {name!r}.")
        for argument in arguments:
            if not argument.has_default_value() and not torch.TensorType.get().isSubtypeOf(argument.type):
                raise LoweringError(
                    f"A lowered method only accepts Tensor inputs, but {argument.name} of {name} is "
                    f"{argument.type}. Wrap it in a module that takes tensors."
                )
        return Replay(module, name), [(argument.name, argument.has_default_value()) for argument in arguments]
    if not isinstance(module, torch.nn.Module) or not callable(getattr(module, name, None)):
        raise LoweringError(f"Expected a module with a method {name!r}, not {type(module).__name__}.")
    parameters = inspect.signature(getattr(module, name)).parameters.values()
    named = [(p.name, p.default is not p.empty) for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    is_open = any(p.kind == p.VAR_POSITIONAL for p in parameters)
    return module if name == "forward" else getattr(module, name), named + [("*", True)] * is_open


def compiled(module: Any, name: str, input_set: InputSet) -> tuple[CompiledFromModel, list[str]]:
    """One method for one set of inputs, and the names of those."""
    with _as_runtime_errors():
        model, parameters = _method(module, name)
    inputs, names = input_set.inputs, [own for own, _ in parameters if own != "*"]
    if not all(isinstance(x, torch.Tensor) for x in inputs):
        raise LoweringError(f"The inputs of {name} in method_compile_spec must all be tensors.")
    required = sum(not has_default for _, has_default in parameters)
    if len(inputs) < required or (len(inputs) > len(names) and len(names) == len(parameters)):
        raise LoweringError(
            f"method_compile_spec inputs do not match expected number of {name} inputs: it takes {required}, "
            f"and the spec has {len(inputs)}."
        )
    with _as_runtime_errors():
        compilation = compile_call(CompileRequest(model, bind(model, tuple(inputs), {}), input_set.settings))
        compilation.require_fit()
    # TorchScript knows only ASCII names, and the method's source needs the name `torch`.
    usable = {n: own for n, own in enumerate(names) if own.isascii() and own != "torch"}
    return compilation, [usable.get(n, f"tilesim_input{n}") for n in range(len(inputs))]


def script_module(
    methods: Mapping[str, Sequence[tuple[CompiledFromModel, list[str]]]],
) -> torch.jit.ScriptModule:
    numbers, buffers, sources = count(), dict[str, torch.Tensor](), []
    for name, variants in methods.items():
        shapes = {(_expression(tree_of(c.result), count()), ", ".join(names)) for c, names in variants}
        if len(shapes) != 1:
            raise LoweringError(
                f"The input sets of {name} must agree in the number of inputs and the form of the result."
            )
        ((result, parameters),) = shapes
        with _as_runtime_errors():
            files = [bytearray(to_bytes(snapshot(compilation, {}))) for compilation, _ in variants]
        own = {
            f"{PROGRAM_PREFIX}{next(numbers)}": torch.frombuffer(file, dtype=torch.uint8) for file in files
        }
        buffers |= own
        programs = ", ".join(f"self.{buffer}" for buffer in own)
        sources.append(
            f"def {name}(self, {parameters}):\n"
            f"    tilesim_results = torch.ops.tilesim.run([{programs}], [{parameters}])\n"
            f"    return {result}\n"
        )

    class LoweredModule(torch.jit.ScriptModule):
        def __init__(self) -> None:
            super().__init__()
            for name, program in buffers.items():
                self.register_buffer(name, program)
            for source in sources:
                self.define(source)

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return LoweredModule()._actual_script_module  # type: ignore[no-any-return]


def _expression(tree: Tree, numbers: Iterator[int]) -> str:
    match tree:
        case ["tensor" | "quantized", *_]:
            return f"tilesim_results[{next(numbers)}]"
        case ["value", float(value)]:
            return f"float('{value!r}')"  # inf and nan have no literal
        case ["value", value]:
            return ascii(value)
        case ["dict", items]:
            return "{" + ", ".join(f"{key!a}: {_expression(child, numbers)}" for key, child in items) + "}"
        case ["list" | "tuple" as kind, children]:
            inside = "".join(f"{_expression(child, numbers)}, " for child in children)
            return f"[{inside}]" if kind == "list" else f"({inside})"
    raise LoweringError(f"A lowered method cannot return {tree[1]}. Return tensors, alone or in containers.")


def to_backend(
    module: torch.nn.Module,
    method_compile_spec: Mapping[str, Mapping[str, Any]],
    options: Options | None = None,
) -> torch.jit.ScriptModule:
    """Compile now, for `{"forward": {"inputs": [...], "outputs": [...]}}`, into a module."""
    if not isinstance(method_compile_spec, Mapping) or "forward" not in method_compile_spec:
        raise LoweringError('method_compile_spec does not contain the "forward" key.')
    with _as_runtime_errors():
        settings = settings_of(checked_options(options))
    methods = {}
    for name, spec in method_compile_spec.items():
        if not isinstance(spec, Mapping) or not {"inputs", "outputs"} <= spec.keys():
            raise LoweringError(
                f'method_compile_spec does not contain the "inputs" and "outputs" keys under "{name}".'
            )
        inputs = list(spec["inputs"]) if isinstance(spec["inputs"], Sequence) else [spec["inputs"]]
        methods[name] = [compiled(module, name, InputSet(inputs, settings))]
        _check_outputs(name, methods[name][0][0], tensors_of(spec["outputs"]))
    return script_module(methods)


def _check_outputs(name: str, compilation: CompiledFromModel, wanted: list[torch.Tensor]) -> None:
    executable = compilation.executable
    given = []
    for output, dtype in zip(executable.outputs, executable.result_types, strict=False):
        joined = executable.program.iterations // output.period * executable.program.replicas
        first, *rest = output.shape or (1,)
        given.append(f"{dtype}{[first * joined, *rest] if joined > 1 else list(output.shape)}")
    plain = (x.int_repr() if x.is_quantized else x for x in wanted)
    expected = [f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}" for x in plain]
    if given != expected:
        raise LoweringError(
            f"method_compile_spec outputs do not match those of {name}: it gives {', '.join(given)}, "
            f"and the spec has {', '.join(expected) or 'none'}."
        )
