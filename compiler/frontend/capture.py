"""Turns an exported program into our graph."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.utils._pytree import tree_map_only

from ...tiles.errors import Error
from ...tiles.numbers import INT
from ...tiles.origin import Origins
from ..graph import Graph, Node
from ..hints import Mark
from ..ops import (
    FOREIGN,
    Aten,
    Branch,
    Constant,
    HostCall,
    Input,
    Loop,
    Member,
    Operand,
    Operation,
    Parameter,
    Print,
    State,
)
from ..recipe import ModelTensor
from .arguments import Arguments
from .bodies import Bodies
from .dtypes import APPROXIMATED, TILE_TYPES
from .export import Exported, Overlaps, export, in_forward, one_at_a_time
from .module_state import owner_of
from .modules import blocks_by_path, is_container
from .origins import Notes, op_name, own_name
from .recording import CALL_KEY, SCOPE_KEY, SYMBOLS, Level, Scope, data_dependence_error
from .script.replay import Replay
from .script.tracing import Traced, needs_trace
from .sizes import require_few_elements
from .stand_ins import NeedsTraceError
from .structure import Skeleton
from .torch_caches import caches_trimmed

_MODEL_TENSORS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_MARKERS = {f"tilesim::{kind}" for kind in ("parameter", "loop", "branch", "host_call", "print")}
_CHECKS = (torch.ops.aten._assert_async.default, torch.ops.aten._assert_async.msg)
# Indexing by a tensor without axes reads it as a number. On the tiles it stays a tensor.
_READS_NUMBER = (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.item.default)
_TAKES_NUMBER = (torch.ops.aten.select.int, torch.ops.aten.select_scatter.default)


@dataclass(frozen=True)
class Captured:
    """The graph's outputs are the tensors of the result, and then the inputs that the call changes."""

    graph: Graph
    result: Skeleton
    result_types: tuple[torch.dtype, ...]
    changed_inputs: tuple[int, ...]
    rebound_buffers: tuple[str, ...]  # those changed by assignment, and not in place
    model_tensors: Mapping[str, Callable[[], torch.Tensor]]  # fetches each one's present value
    approximated: tuple[torch.dtype, ...]  # the types in it that the tiles compute as float32
    exported: torch.export.ExportedProgram
    host_functions: tuple[Callable[..., Sequence[torch.Tensor]], ...]
    blocks: Mapping[Node, Mark]  # for the ops that are in one
    overlaps: Overlaps
    called_modules: frozenset[str]  # their paths; not of a container that the model only iterates over
    buffer_names: Mapping[str, Sequence[str]]  # for each name of a buffer, all that it has
    is_module: bool = True  # and not a function that calls some
    is_quantized: bool = False  # if so, the program itself holds weights and scales

    def every_name_of(self, buffers: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for buffer in buffers for name in self.buffer_names[buffer])


def capture(model: Callable[..., Any], arguments: Arguments) -> Captured:
    for name, x in arguments.tensors.items():
        require_few_elements(name, x.shape)
    with one_at_a_time, caches_trimmed():
        return _capture(model, arguments)


def _capture(model: Callable[..., Any], arguments: Arguments) -> Captured:
    owner = owner_of(model)
    if isinstance(model, Replay):
        replay, owner = model, model.original
    elif isinstance(model, torch.jit.ScriptModule | torch.ScriptFunction):
        replay = Replay(model)
    elif isinstance(model, torch.ScriptMethod):
        replay = Replay(owner, model.name, with_hooks=False)
    else:
        if not needs_trace(model, arguments):
            with suppress(NeedsTraceError):
                importer = _Importer(owner, export(model, owner, arguments), list(arguments.tensors))
                return replace(importer.captured(), is_module=owner is getattr(model, "__self__", model))
        with in_forward():
            replay = Traced(model, arguments)
    captured = _Importer(owner, export(replay, replay.owner, arguments), list(arguments.tensors)).captured()
    return replace(
        captured,
        blocks=blocks_by_path(captured.graph, owner),
        called_modules=frozenset(path for path, module in owner.named_modules() if not is_container(module)),
        is_quantized=replay.is_quantized,
    )


class _Importer:
    def __init__(self, model: torch.nn.Module, exported: Exported, input_names: list[str]) -> None:
        self._model, self._exported, self._input_names = model, exported, input_names
        self._signature = exported.program.graph_signature
        self._notes = Notes(exported.calls)
        self._nodes: dict[fx.Node, Node] = {}
        self._bodies = Bodies()
        self._by_name: dict[str, Node] = {}
        self._model_tensors: dict[str, Callable[[], torch.Tensor]] = {}
        self._twins = _names_of_one_tensor(model)
        self._approximated: dict[torch.dtype, None] = {}
        self._block: Mark | None = None
        self._blocks: dict[Node, Mark] = {}
        self._changed_names = {
            own_name(spec.target or "")
            for spec in self._signature.output_specs
            if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
        } | set(exported.rebound_buffers)

    def captured(self) -> Captured:
        graph = self._exported.program.graph
        for node, spec in zip(graph.find_nodes(op="placeholder"), self._signature.input_specs, strict=True):
            self._placeholder(node, spec)
        for node in graph.nodes:
            if node.op == "call_function":
                self._block = self._notes.block(node, self._block)
                self._call(node)

        returned: list[fx.Node] = []
        changed_inputs: dict[int, Node] = {}
        updates: dict[Node, Node] = {}
        for node, spec in zip(graph.output_node().args[0], self._signature.output_specs, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                returned.append(node)
            elif spec.kind == OutputKind.USER_INPUT_MUTATION:
                changed_inputs[self._signature.user_inputs.index(spec.target)] = self._nodes[node]
            elif spec.kind != OutputKind.TOKEN:
                updates[self._by_name[own_name(spec.target or "")]] = self._nodes[node]
        for name in reversed(self._exported.rebound_buffers):
            updates[self._by_name[name]] = self._nodes[returned.pop()]

        outputs = [*(self._nodes[node] for node in returned), *changed_inputs.values()]
        stacks = (node.meta.get("nn_module_stack", {}) for node in graph.nodes)
        called = {own_name(path) for stack in stacks for path, _ in stack.values()}
        return Captured(
            self._bodies.graph((), outputs, [pair for pair in updates.items() if pair[0].size]),
            self._exported.result,
            tuple(node.meta["val"].dtype for node in returned),
            tuple(changed_inputs),
            tuple(self._exported.rebound_buffers),
            self._model_tensors,
            tuple(self._approximated),
            self._exported.program,
            tuple(self._exported.host_functions),
            self._blocks,
            self._exported.overlaps,
            frozenset(called & dict(self._model.named_modules()).keys()),
            {name: self._twins[name] for name, _ in self._model.named_buffers(remove_duplicate=False)},
        )

    def _placeholder(self, node: fx.Node, spec: InputSpec) -> None:
        if spec.kind == InputKind.USER_INPUT:
            index = self._signature.user_inputs.index(node.name)
            self._add(node, Input(index, self._input_names[index]), ())
            return
        name = own_name(spec.target or "")
        if spec.kind not in _MODEL_TENSORS or not (node.users or name in self._changed_names):
            return
        fetch: Callable[[], torch.Tensor] = partial(operator.attrgetter(name), self._model)
        if spec.kind == InputKind.CONSTANT_TENSOR:
            fetch = self._held_tensor(name, self._exported.program.constants[spec.target or ""])
        shape = tuple(node.meta["val"].shape)
        twins = {
            twin: partial(operator.attrgetter(twin), self._model)
            for twin in self._twins.get(name, ())
            if twin != name
        }
        self._model_tensors[name] = partial(_as_compiled, name, fetch, shape, node.meta["val"].dtype, twins)
        require_few_elements(name, shape)
        op = State(name) if name in self._changed_names else Constant(ModelTensor(name), shape)
        # A weight that only one body reads belongs to it, so that the passes there can fold and pack it.
        scopes = {self._scope_of(user) for user in node.users}
        is_local = len(scopes) == 1 and isinstance(op, Constant)
        self._by_name[name] = self._add(node, op, scopes.pop() if is_local else ())

    def _held_tensor(self, name: str, tensor: Any) -> Callable[[], torch.Tensor]:
        fetch = partial(operator.attrgetter(name), self._model)
        with suppress(AttributeError):
            if fetch() is tensor:
                return fetch
        return lambda: tensor

    def _call(self, node: fx.Node) -> None:
        value = node.meta.get("val")
        values = value if isinstance(value, list | tuple) else [value]
        sizes = [size for item in values if isinstance(item, torch.Tensor) for size in item.shape]
        if any(isinstance(size, torch.SymInt) for size in sizes):
            raise data_dependence_error(self._notes.line(node))
        if node.target in _READS_NUMBER:
            self._nodes[node] = self._nodes[node.all_input_nodes[0]]
        if op_name(node) in _MARKERS:
            self._marker(node, op_name(node).removeprefix("tilesim::"))
            return
        if not isinstance(value, torch.Tensor) and node.target not in _CHECKS:
            return
        call, result = (node.args[0], node.args[1]) if node.target is operator.getitem else (node, None)
        assert isinstance(call, fx.Node)
        assert result is None or isinstance(result, int)
        scope, origins = self._scope_of(call), (self._notes.origin(call),)
        if op_name(call) in _MARKERS and result is not None:
            self._add(node, Member(result), scope, [self._nodes[call]], origins)
            return
        for number in (x for x in call.all_input_nodes if isinstance(x.meta.get("val"), SYMBOLS)):
            if call.target not in _TAKES_NUMBER or number not in self._nodes:
                raise data_dependence_error(self._notes.line(node))
        inputs = [operand for operand in call.all_input_nodes if operand in self._nodes]

        def plain(arg: Any) -> Any:
            if isinstance(arg, list | tuple):
                return [plain(item) for item in arg]
            return Operand(inputs.index(arg)) if isinstance(arg, fx.Node) and arg in inputs else arg

        target, callers = call.target, self._notes.callers(call)
        if isinstance(target, torch._ops.OpOverload):
            name = target.__name__ if target.namespace == "aten" else f"{target.namespace}::{target.__name__}"
            rest = target._schema.arguments[len(call.args) :]
            args = (*call.args, *(call.kwargs.get(arg.name, arg.default_value) for arg in rest))
            is_random = torch.Tag.nondeterministic_seeded in target.tags
            hints = self._notes.hints(call)
            op = Aten(name, tuple(map(plain, args)), result, is_random, hints, call.name, callers)
        else:
            op = Aten(op_name(call), tuple(map(plain, inputs)), result, False, callers=callers)
        self._add(node, op, scope, [self._nodes[operand] for operand in inputs], origins)

    def _marker(self, node: fx.Node, kind: str) -> None:
        """See `control.py`."""
        bodies, scope = self._bodies, self._scope_of(node)
        args: Any = tree_map_only(fx.Node, self._nodes.__getitem__, node.args)
        op: Operation
        if kind == "parameter":
            self._add(node, Parameter(args[1]), scope)
            return
        if kind == "print":
            op, inputs = Print(args[0]), [args[1]]
        elif kind == "host_call":
            op, inputs = HostCall(args[0], tuple((like.shape, like.dtype) for like in args[2])), args[1]
        elif kind == "loop":
            number, trips, first, sequences, new, outputs = args
            inner = (*scope, Level(number, 0, len(first) + len(sequences)))
            updates = [(bodies.carried(inner, index, value), value) for index, value in enumerate(new)]
            op = Loop((bodies.graph(inner, outputs, updates),), trips, len(first), len(sequences))
            inputs = [*first, *sequences, *bodies.borrowed(number)]
        else:
            number, flag, *sides = args
            op = Branch(
                tuple(bodies.graph((*scope, Level(number, n, 1)), side) for n, side in enumerate(sides))
            )
            inputs = [flag, *bodies.borrowed(number)]
        self._add(node, op, scope, inputs, (self._notes.origin(node),))

    def _scope_of(self, node: fx.Node) -> Scope:
        notes = node.meta.get("custom", {})
        if SCOPE_KEY in notes or CALL_KEY in notes:
            return tuple(Level(*level) for level in notes.get(SCOPE_KEY, ()))
        # Export has made it anew after an in-place op.
        known = (self._bodies.scope_of(self._nodes[x]) for x in node.all_input_nodes if x in self._nodes)
        return max(known, key=len, default=())

    def _add(
        self, node: fx.Node, op: Operation, scope: Scope, inputs: Sequence[Node] = (), origins: Origins = ()
    ) -> Node:
        value, shape, dtype = node.meta.get("val"), tuple[int, ...](), INT
        if isinstance(value, torch.Tensor):
            shape = tuple(value.shape)
            require_few_elements(f"The result of {origins[0]}" if origins else node.name, shape)
            dtype = TILE_TYPES.get(value.dtype, FOREIGN) if value.layout == torch.strided else FOREIGN
            self._approximated |= {value.dtype: None} if value.dtype in APPROXIMATED else {}
        operands = tuple(self._bodies.reach(operand, scope) for operand in inputs)
        made = Node(
            op, operands, shape, dtype, origins, node.name if isinstance(value, torch.Tensor) else None
        )
        self._nodes[node] = self._bodies.add(made, scope, is_check=node.target in _CHECKS)
        if self._block and origins:
            self._blocks[made] = self._block
        return made


def _names_of_one_tensor(model: torch.nn.Module) -> dict[str, list[str]]:
    """For each name of a parameter or a buffer, all that it has. The graph reads it by only one of them."""
    names: dict[int, list[str]] = defaultdict(list)
    for named in (model.named_parameters, model.named_buffers):
        for name, x in named(remove_duplicate=False):
            names[id(x)].append(name)
    return {name: group for group in names.values() for name in group}


def _as_compiled(
    name: str,
    fetch: Callable[[], torch.Tensor],
    shape: tuple[int, ...],
    dtype: torch.dtype,
    twins: Mapping[str, Callable[[], torch.Tensor]],
) -> torch.Tensor:
    """The tensor's present value, if the program still suits it."""

    def changed(how: str) -> Error:
        return Error(f"{name} {how} since the model was compiled. Wrap the model in a new executor.")

    if (tensor := _if_present(fetch)) is None:
        raise changed("has been removed")
    if tensor.shape != shape:
        raise changed(f"has changed its shape from {list(shape)} to {list(tensor.shape)}")
    if tensor.dtype != dtype:
        raise changed(f"has changed its type from {dtype} to {tensor.dtype}")
    for twin, fetch_twin in twins.items():
        # Equal values will do: `load_state_dict(assign=True)` makes two tensors of one.
        if (other := _if_present(fetch_twin)) is not tensor and (other is None or not other.equal(tensor)):
            raise changed(f"has been untied from {twin}")
    return tensor


def _if_present(fetch: Callable[[], torch.Tensor]) -> torch.Tensor | None:
    try:
        return fetch()
    except AttributeError:
        return None
