"""The tiles have no complex numbers, so each complex tensor becomes two of floats: its parts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from ...tiles.numbers import COMPLEX, FLOAT
from ..ir.expression import Term, call, elementwise
from ..ir.graph import Graph, IsExclusive, Node, rewrite
from ..ir.ops import Aten, Constant, Operand
from ..ir.recipe import computed, filled

# These do the same to either part.
_LINEAR = """
    _to_copy _unsafe_view alias as_strided cat clone copy cumsum detach diagonal diagonal_scatter embedding
    expand flip gather index index_select mean neg permute repeat select select_backward select_scatter slice
    slice_backward slice_scatter split_with_sizes squeeze sum unfold unsqueeze view where
"""
_PRODUCTS = ("mm", "bmm", "matmul", "mv", "dot")
_PAIR = Aten("complex.default", (Operand(0), Operand(1)), None, False)


class _Parts(NamedTuple):
    real: Term
    imag: Term


class _LeftComplexError(Exception):
    """The op stays as it is, and translation refuses it."""


def split_complex(graph: Graph) -> Graph:
    if not any(node.dtype == COMPLEX for node in graph.nodes):
        return graph
    constants: dict[Node, Node] = {}
    interleaved: dict[Node, Node] = {}  # the complex node behind each `view_as_real`

    def rule(node: Node, _: IsExclusive) -> Node | None:
        if not isinstance(op := node.op, Aten) or not node.size:
            return None
        for x in node.inputs:
            if x.dtype == COMPLEX and isinstance(x.op, Constant) and x not in constants:
                parts = (
                    replace(x.op, recipe=computed(name, x.op.recipe))
                    for name in ("real.default", "imag.default")
                )
                constants[x] = _pair(x, *(replace(x, op=part, dtype=FLOAT, label=None) for part in parts))
        args = op.bind(tuple(constants.get(x, x) for x in node.inputs))
        picks_number = op.name == "select.int" and isinstance(args[2], int)
        if picks_number and args[0] in interleaved and args[1] in (-1, len(node.shape)):  # `real` or `imag`
            return _floats(node, _parts(interleaved[args[0]])[args[2]])
        try:
            if node.dtype == COMPLEX:
                return _pair(node, *_to_complex(node, op, args))
            if not any(x.dtype == COMPLEX for x in node.inputs):
                return None
            result = replace(_from_complex(node, op.name.partition(".")[0], args[0]), label=node.label)
        except _LeftComplexError:
            return None
        interleaved.update({result: args[0]} if op.name == "view_as_real.default" else {})
        return result

    return rewrite(graph, rule)


def _pair(like: Node, *parts: Term) -> Node:
    return replace(like, op=_PAIR, inputs=tuple(_floats(like, part, like.shape) for part in parts))


def _floats(beside: Node, term: Term, shape: tuple[int, ...] | None = None) -> Node:
    if isinstance(term, int | float):
        term = Node(Constant(filled((), term, FLOAT), ()), (), (), FLOAT, beside.origins)
    return elementwise(term, FLOAT, beside.origins, shape)


def _parts(x: Any) -> _Parts:
    if not isinstance(x, Node):
        return _Parts(complex(x).real, complex(x).imag)
    if x.dtype != COMPLEX:
        return _Parts(x, 0.0)
    if x.op != _PAIR:
        raise _LeftComplexError
    return _Parts(*x.inputs)


def _aten(beside: Node, name: str, inputs: list[Node], shape: tuple[int, ...], *args: Any) -> Node:
    return Node(Aten(name, args, None, False), tuple(inputs), shape, FLOAT, beside.origins)


def _product(x: _Parts, y: _Parts, times: Callable[[Any, Any], Term]) -> _Parts:
    if x.imag == 0 or y.imag == 0:
        return _Parts(times(x.real, y.real), times(x.imag, y.real) if y.imag == 0 else times(x.real, y.imag))
    return _Parts(
        call("sub", times(x.real, y.real), times(x.imag, y.imag)),
        call("add", times(x.real, y.imag), times(x.imag, y.real)),
    )


def _times(x: Term, y: Term) -> Term:
    return call("mul", x, y)


def _polar(size: Term, angle: Term) -> _Parts:
    return _Parts(_times(size, call("cos", angle)), _times(size, call("sin", angle)))


def _to_complex(node: Node, op: Aten, args: tuple[Any, ...]) -> _Parts:
    match name := op.name.partition(".")[0]:
        case "complex":
            return _Parts(*args)
        case "polar":
            return _polar(*args)
        case "view_as_complex":
            return _Parts(
                *(_aten(node, "select.int", [args[0]], node.shape, Operand(0), -1, n) for n in (0, 1))
            )
        case "full" | "full_like" | "fill" | "scalar_tensor" | "empty" | "empty_strided" | "empty_permuted":
            return _parts(0 if name.startswith("empty") else args[name != "scalar_tensor"])
        case "_conj" | "_conj_physical":
            return _Parts(_parts(args[0]).real, call("neg", _parts(args[0]).imag))
        case "exp":
            return _polar(call("exp", _parts(args[0]).real), _parts(args[0]).imag)
        case "add" | "sub":
            other = _parts(args[1]) if args[2] == 1 else _product(_parts(args[1]), _parts(args[2]), _times)
            return _Parts(*(call(name, *pair) for pair in zip(_parts(args[0]), other, strict=True)))
        case "mul":
            return _product(_parts(args[0]), _parts(args[1]), _times)
        case "div" | "reciprocal" if not op.name.endswith("mode"):
            x, y = map(_parts, (1, *args)[-2:])
            if y.imag == 0:
                return _Parts(*(call("div", part, y.real) for part in x))
            size = call("hypot", *y)  # whose square could overflow
            turned = _product(
                x, _Parts(call("div", y.real, size), call("div", call("neg", y.imag), size)), _times
            )
            return _Parts(*(call("div", part, size) for part in turned))
        case _ if name in _PRODUCTS:
            both = Operand(0), Operand(1)
            return _product(
                _parts(args[0]), _parts(args[1]), lambda x, y: _aten(node, op.name, [x, y], node.shape, *both)
            )
        case _ if name in _LINEAR.split() and op.name != "view.dtype":
            return _Parts(*(_linear(node, op, args, part) for part in (0, 1)))
    raise _LeftComplexError


def _linear(node: Node, op: Aten, args: tuple[Any, ...], part: int) -> Node:
    takes_indices = op.name.startswith(("embedding", "gather", "index", "select", "where"))
    inputs: list[Node] = []

    def operand(arg: Any) -> Any:
        if isinstance(arg, list):
            return [operand(item) for item in arg]
        if not isinstance(arg, Node):
            return arg
        is_index = takes_indices and arg.dtype.kind not in "fc"
        inputs.append(arg if is_index else _floats(node, _parts(arg)[part], arg.shape))
        return Operand(len(inputs) - 1)

    own = replace(op, args=tuple(map(operand, args)))
    return Node(own, tuple(inputs), node.shape, FLOAT, node.origins)


def _from_complex(node: Node, name: str, x: Any) -> Node:
    real, imag = _parts(x)
    if name == "view_as_real":
        columns = [
            _aten(node, "view.default", [_floats(node, part)], (*x.shape, 1), Operand(0))
            for part in (real, imag)
        ]
        return _aten(node, "cat.default", columns, node.shape, [Operand(0), Operand(1)], -1)
    if name not in ("abs", "angle"):
        raise _LeftComplexError
    return _floats(node, call("hypot", real, imag) if name == "abs" else call("atan2", imag, real))
