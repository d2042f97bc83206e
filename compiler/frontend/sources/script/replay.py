"""A small interpreter of TorchScript. It calls each op with the origin that the script remembers."""

from __future__ import annotations

import contextlib
import re
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import torch

from .....tiles.errors import WAYS_AROUND, Error, UnsupportedOpError
from .....tiles.origin import Origin, called_from
from ...calls.quantized import Codes
from ...frames import NO_LINE, stored_callers, stored_line
from ...recorder.current import current_recording
from ...torch_private import (
    ScriptBuffers,
    ScriptChildren,
    ScriptGraph,
    ScriptParameters,
    inline_calls,
    is_fake,
    on_real_tensors,
    parse_schema,
    tree_leaves,
    tree_map,
)
from . import quantized_ops
from .builtins import BUILTINS, ON_CONTAINERS, ON_PLAIN_VALUES, TYPE_NUMBERS
from .fused_layers import FUSED_LAYERS
from .mkldnn import DenseTwins
from .quantized_math import RefusalError

PROGRAM_PREFIX = "tilesim_program_"  # of the buffers in which a lowered module keeps its programs

_REWRITE = (
    f"{WAYS_AROUND} The host needs the eager model. If a pass such as torch.jit.optimize_for_inference has "
    "put the op there, pass the module from before it."
)
_SCRIPTED_FRAME = re.compile(r'^  File "(.+)", line (\d+)', re.MULTILINE)
_SAVED_FRAME = re.compile(r'^Serialized +File "(.+)", line (\d+)', re.MULTILINE)
_TRACED_FRAME = re.compile(r"^(.+)\((\d+)\): \S+$", re.MULTILINE)


@dataclass(frozen=True)
class _Module:
    script: Any
    twin: torch.nn.Module  # an eager module with the same tensors, whose buffers a replay may assign to
    path: str

    def holds(self, name: str) -> bool:
        return name in self.twin._parameters or name in self.twin._buffers


def is_plain(x: torch.Tensor) -> bool:
    return x.layout == torch.strided and not x.is_quantized and not x.is_nested


def _twin_of(script: Any) -> torch.nn.Module:
    twin = torch.nn.Module()
    # Only plain tensors have fakes, so others are read as constants.
    for own, held in ((twin._parameters, ScriptParameters), (twin._buffers, ScriptBuffers)):
        own.update((name, x) for name, x in held(script).items() if x is None or is_plain(x))
    for name, tensor in twin._parameters.items():
        twin._parameters[name] = tensor if tensor is None else torch.nn.Parameter(tensor.detach(), False)
    twin._modules.update((name, _twin_of(child)) for name, child in ScriptChildren(script).items())
    return twin


def refuse_lowered(model: torch.nn.Module) -> None:
    for name, _ in model.named_buffers():
        if name.rpartition(".")[2].startswith(PROGRAM_PREFIX):
            raise Error(
                f"{name.rpartition('.')[0] or 'The model'} is already lowered. Call it as it is, or compile "
                "its original."
            )


class Replay:
    """Call it as the scripted module's method, or as the scripted function."""

    def __init__(self, script: Any, method: str = "forward", with_hooks: bool = True) -> None:
        is_module = isinstance(script, torch.jit.ScriptModule)
        self.__self__ = self.owner = _twin_of(script._c) if is_module else torch.nn.Module()
        self.original = script if is_module else self.owner  # with the hooks that the user gave it
        self._check()
        self._function = script._c._get_method(method) if is_module else script
        self._self = [_Module(script._c, self.owner, "")] if is_module else []
        is_called = is_module and method == "forward" and with_hooks
        self._pre_hooks = script._c._get_forward_pre_hooks() if is_called else []
        self._hooks = script._c._get_forward_hooks() if is_called else []
        self.is_quantized = False
        self._mkldnn = DenseTwins()

    def _check(self) -> None:
        refuse_lowered(self.owner)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._mkldnn = DenseTwins()
        values = [*self._self, *args]
        for parameter in self._function.schema.arguments[len(values) :]:
            if parameter.name not in kwargs and not parameter.has_default_value():
                raise TypeError(f"missing a required argument: '{parameter.name}'")
            values.append(kwargs.pop(parameter.name, parameter.default_value))
        if kwargs or len(values) > len(self._function.schema.arguments):
            raise TypeError(f"too many arguments for {self._function.schema}")

        def call(function: Any, *inputs: Any) -> Any:
            return self._run(function.graph, [*self._self, *inputs], {}, Origin("", NO_LINE, ""))[0]

        # The hooks of submodules are part of their parent's graph. Those of the root are not.
        inputs = tuple(
            TYPE_NUMBERS[x] if isinstance(x, torch.dtype) else x for x in values[len(self._self) :]
        )
        for hook in self._pre_hooks:
            if (changed := call(hook, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        result = call(self._function, *inputs)
        for hook in self._hooks:
            if (changed := call(hook, inputs, result)) is not None:
                result = changed
        return result

    def _run(self, block: Any, inputs: Sequence[Any], known: dict[int, Any], caller: Origin) -> list[Any]:
        known.update(zip((value.unique() for value in block.inputs()), inputs, strict=True))
        for node in block.nodes():
            origin = Origin(node.kind(), _source(node, caller.source), caller.module)
            result = self._node(node, [known[value.unique()] for value in node.inputs()], known, origin)
            outputs = [value.unique() for value in node.outputs()]
            gives_several = len(outputs) > 1 or node.kind().endswith(("Unpack", "::If", "::Loop"))
            known.update(zip(outputs, result if gives_several else [result] * len(outputs), strict=True))
        return [known[value.unique()] for value in block.outputs()]

    def _node(self, node: Any, args: list[Any], known: dict[int, Any], origin: Origin) -> Any:
        match node.kind():
            case "prim::Constant" if node.output().type().kind() == "FunctionType":
                return None
            case "prim::Constant":
                with on_real_tensors():
                    return self._held(node.output().toIValue())
            case "prim::ConstantMKLDNNTensor":
                with on_real_tensors():
                    return self._held(node.t("value"))
            case "prim::GetAttr" if _is_quantizer_setting(node):
                self.is_quantized = True
                with on_real_tensors():
                    return args[0].script.getattr(node.s("name")).reshape(())
            case "prim::GetAttr" if _is_folded_statistic(node):
                with on_real_tensors():
                    return args[0].script.getattr(node.s("name"))
            case "prim::GetAttr":
                with on_real_tensors():
                    value = self._held(_attribute(args[0], node.s("name")))
                recording = current_recording()
                is_weight = (
                    isinstance(args[0], _Module) and args[0].holds(node.s("name")) and value is not None
                )
                return recording.memory.twin(value) if recording and is_weight else value
            case "prim::SetAttr" if node.s("name") in getattr(getattr(args[0], "twin", None), "_buffers", ()):
                return setattr(args[0].twin, node.s("name"), args[1])
            case "prim::SetAttr" if isinstance(args[0], SimpleNamespace):
                return setattr(args[0], node.s("name"), args[1])
            case "prim::SetAttr":
                raise Error(
                    f"{origin.source} assigns to {node.s('name')}, which would be lost between calls. "
                    "Make it a buffer, with register_buffer."
                )
            case "prim::TupleConstruct" if fields := _field_names(node):
                return namedtuple("Result", fields)(*args)
            case "prim::CallMethod" if isinstance(args[0], SimpleNamespace):
                return self._run(_inlined(node), args, {}, origin)[0]
            case "prim::Enter" | "prim::Exit" if "grad" in str(node.inputsAt(0).type()).rpartition(".")[2]:
                return None
            case "prim::fork":
                return self._run(node.g("Subgraph"), args, {}, origin)[0]
            case "prim::CallMethod" if isinstance(args[0], _Module):
                return self._call_method(args[0], node.s("name"), args[1:], origin)
            case "prim::CallFunction":
                return self._run(_inlined(node), args[1:], {}, origin)[0]
            case "prim::If":
                return self._run(list(node.blocks())[not args[0]], [], known, origin)
            case "prim::Loop":
                trips, goes_on, *carried = args
                for trip in range(trips):
                    if not goes_on:
                        break
                    goes_on, *carried = self._run(next(node.blocks()), [trip, *carried], known, origin)
                return carried
        return self._op(node, args, origin)

    def _held(self, value: Any) -> Any:
        return self._mkldnn.dense(value)

    def _call_method(self, module: _Module, name: str, args: list[Any], origin: Origin) -> Any:
        graph = module.script._get_method(name).graph
        return self._run(graph, [module, *args], {}, replace(origin, module=module.path))[0]

    def _op(self, node: Any, args: list[Any], origin: Origin) -> Any:
        recording = current_recording()
        assert recording is not None
        with recording.replaying(origin, stored_callers(_frames(node))):
            try:
                return self._mkldnn.run(node, args, lambda: self._traced_op(node, args, origin))
            except Error:
                raise
            except Exception as error:
                if reason := _why_unsupported(error, node, args, origin):
                    raise _unsupported(node, origin, reason) from None
                raise

    def _traced_op(self, node: Any, args: list[Any], origin: Origin) -> Any:
        kind, leaves = node.kind(), tree_leaves(args)
        has_codes = kind.startswith(quantized_ops.PREFIXES) or any(map(quantized_ops.is_quantized, leaves))
        is_traced = any(isinstance(leaf, torch.Tensor) and (is_fake(leaf) or leaf.dim()) for leaf in leaves)
        function = _builtin(kind, args) or FUSED_LAYERS.get(kind)
        if not function and any(_is_sparse(leaf) for leaf in leaves):
            raise _unsupported(
                node, origin, "The tiles hold no sparse tensors. Store it dense, with to_dense()."
            )
        if kind in quantized_ops.MAKERS or (has_codes and not function):
            self.is_quantized = True
            return quantized_ops.apply(
                kind, args, lambda *given: _by_schema(node, given, origin), on_real_tensors
            )
        # A trace does its arithmetic on sizes with little tensors, whose values must stay known.
        is_static = not is_traced and (
            kind == "prim::NumToTensor" or any(isinstance(x, torch.Tensor) for x in leaves)
        )
        with on_real_tensors() if is_static else contextlib.nullcontext():
            return function(*args) if function else _by_schema(node, args, origin)


class RealReplay(Replay):
    """Runs a script for real, op by op, and may call other modules in place of some of its submodules."""

    def __init__(self, script: Any, replacements: Mapping[str, torch.nn.Module]) -> None:
        super().__init__(script)
        self._replacements = replacements
        self.origin: Origin | None = None  # of the op that runs

    def _check(self) -> None:
        """A lowered module runs here as any other does."""

    def _held(self, value: Any) -> Any:
        return value

    def _call_method(self, module: _Module, name: str, args: list[Any], origin: Origin) -> Any:
        if module.path in self._replacements:
            # A trace gives a submodule one method for each of its uses: forward, forward1, ...
            return getattr(self._replacements[module.path], re.sub(r"(?<=^forward)\d+$", "", name))(*args)
        return super()._call_method(module, name, args, origin)

    def _op(self, node: Any, args: list[Any], origin: Origin) -> Any:
        self.origin = origin
        return _run_for_real(node, args, origin)


class Diverted(torch.nn.Module):
    """TorchScript cannot swap a submodule for one of another type, so this eager module stands in."""

    def __init__(self, script: Any, replacements: Mapping[str, torch.nn.Module]) -> None:
        super().__init__()
        self.replacements = torch.nn.ModuleList(replacements.values())
        self._replay = RealReplay(script, replacements)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._replay(*args, **kwargs)


def _builtin(kind: str, args: Sequence[Any]) -> Callable[..., Any] | None:
    if kind in ON_CONTAINERS and isinstance(args[0], list | dict):
        return ON_CONTAINERS[kind]
    is_plain = not any(isinstance(arg, torch.Tensor | Codes) for arg in args)
    return BUILTINS.get(kind) or (ON_PLAIN_VALUES.get(kind) if is_plain else None)


def _by_schema(node: Any, args: Sequence[Any], origin: Origin) -> Any:
    if node.kind() == "prim::PythonOp":
        return _python_call(node, args, origin)
    if node.kind() == "prim::ConstantChunk":
        return args[0].chunk(node.i("chunks"), node.i("dim"))
    schema = None if node.schema() == "(no schema)" else parse_schema(node.schema())
    if schema is None or len(schema.arguments) != len(args):
        raise _unsupported(node, origin, _REWRITE)
    namespace, name = schema.name.split("::")
    op = getattr(getattr(getattr(torch.ops, namespace), name, None), schema.overload_name or "default", None)
    if op is None:
        raise _unsupported(node, origin, _REWRITE)
    given = list(zip(schema.arguments, args, strict=True))
    keywords = {parameter.name: arg for parameter, arg in given if parameter.kwarg_only}
    return op(*(arg for parameter, arg in given if not parameter.kwarg_only), **keywords)


def _is_sparse(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.layout != torch.strided and not x.is_mkldnn


def _unsupported(node: Any, origin: Origin, reason: str) -> UnsupportedOpError:
    place = called_from(str(origin), stored_callers(_frames(node)))
    return UnsupportedOpError(
        f"Unsupported ops found in compiled model: [{origin.op}]\n  {place}\n{reason}", [origin.op]
    )


def _why_unsupported(error: Exception, node: Any, args: list[Any], origin: Origin) -> str | None:
    """None for a fault of the model's own, which torch finds on real tensors too."""
    if isinstance(error, RefusalError):
        return str(error)
    if node.kind() in ("prim::RaiseException", "prim::PythonOp"):
        return None
    if not isinstance(error, NotImplementedError):
        try:
            with on_real_tensors():
                _run_for_real(node, tree_map(quantized_ops.blank, args), origin)
        except Exception:
            return None
    return _REWRITE


def _run_for_real(node: Any, args: list[Any], origin: Origin) -> Any:
    function = _builtin(node.kind(), args)
    return function(*args) if function else _by_schema(node, args, origin)


def _python_call(node: Any, args: Sequence[Any], origin: Origin) -> Any:
    """An autograd function in a trace, or a function that scripting was told to ignore."""
    if any(isinstance(arg, _Module) for arg in args):
        raise Error(
            f"{origin.source} calls {node.pyname()}, a method that TorchScript ignores. Pass the eager model."
        )
    traced, plain = iter(args), iter(node.scalar_args())
    return node.pyobj()(*(next(traced if kind == "d" else plain) for kind in node.cconv()))


def _field_names(node: Any) -> list[str]:
    """Those of a named tuple, which show only in print: `%1 : NamedTuple(a : Tensor, b : int) = ...`."""
    if not (found := re.match(r"\S+ : NamedTuple\((.*)\) = ", str(node))):
        return []
    fields = found[1]
    while (outer := re.sub(r"\([^()]*\)", "", fields)) != fields:
        fields = outer
    return re.findall(r"(\w+) : ", fields)


def _attribute(owner: Any, name: str) -> Any:
    if not isinstance(owner, _Module):
        return getattr(owner, name)
    if name in owner.twin._modules:
        return _Module(
            owner.script.getattr(name), getattr(owner.twin, name), f"{owner.path}.{name}".lstrip(".")
        )
    return getattr(owner.twin, name) if owner.holds(name) else owner.script.getattr(name)


def _is_quantizer_setting(node: Any) -> bool:
    """A quantizer keeps its scale and zero point in buffers, and reads them as numbers."""
    users = [use.user.kind() for use in node.output().uses()]
    is_read = all(
        re.fullmatch(r"aten::(Float|Int|\w+Implicit|quantize_per_tensor)|quantized::.*", u) for u in users
    )
    is_named = re.search(r"(scale|zero_point)(_\d+)?$", node.s("name"))
    return bool(is_read and is_named and node.output().type().kind() == "TensorType")


def _is_folded_statistic(node: Any) -> bool:
    """A quantized batch norm folds its vectors in float64, so they are constants, as packed weights are."""
    uses = node.output().uses()
    return bool(uses) and all(
        use.user.kind().startswith("quantized::batch_norm") and use.offset for use in uses
    )


def _inlined(call: Any) -> Any:
    """The graph of a called function, which Python can reach only by inlining the call."""
    graph: Any = ScriptGraph()
    inputs = iter(
        [
            graph.insertNode(graph.createClone(value.node(), lambda same: same)).output()
            if value.type().kind() == "FunctionType"
            else graph.addInput().setType(value.type())
            for value in call.inputs()
        ]
    )
    graph.registerOutput(graph.insertNode(graph.createClone(call, lambda _: next(inputs))).output())
    inline_calls(graph)
    return graph


def _source(node: Any, caller: str) -> str:
    """A saved script forgets the lines of some calls, and knows only those in its copy of the code."""
    if own := stored_line(_frames(node)):
        return own
    return (stored_line(_SAVED_FRAME.findall(node.sourceRange())) if caller == NO_LINE else None) or caller


def _frames(node: Any) -> list[tuple[str, str]]:
    text = node.sourceRange()
    return _SCRIPTED_FRAME.findall(text) or _TRACED_FRAME.findall(text)
