"""The gradients of activations. Each is one expression, so halves need no copy in float32."""

from functools import partial
from math import pi, sqrt

from ...tiles.numbers import FLOAT
from ..ir.expression import Call, Term, call
from ..ir.graph import Node
from .pointwise import pointwise

_GELU_CUBE = 0.044715
_GELU_SCALE = 2 * sqrt(2 / pi)  # of a sigmoid's argument, which is twice a tanh's

_gradient = partial(pointwise, in_float=True)
_mul, _fma = partial(call, "mul"), partial(call, "fma")


def _where(comparison: str, x: Term, limit: float, then: Term, otherwise: Term) -> Call:
    return call("where", call(comparison, x, limit, dtype=FLOAT), then, otherwise)


def _of_gated(gate: Call, factor: Term) -> Call:
    """The slope of `x * gate`, for a sigmoid whose argument's slope is `factor / x`."""
    return _mul(gate, _fma(factor, call("sub", 1, gate), 1))


def _gelu(gradient: Node, x: Node, approximate: str) -> Call:
    square = _mul(x, x)
    if approximate == "tanh":
        inner, factor = (_mul(x, _fma(square, n * _GELU_SCALE * _GELU_CUBE, _GELU_SCALE)) for n in (1, 3))
        return _mul(gradient, _of_gated(call("sigmoid", inner), factor))
    below = _fma(call("erf", _mul(x, sqrt(0.5))), 0.5, 0.5)
    return _mul(gradient, _fma(_mul(x, 1 / sqrt(2 * pi)), call("exp", _mul(square, -0.5)), below))


def _mish(gradient: Node, x: Node) -> Call:
    gate = call("tanh", call("log1p", call("exp", x)))
    return _mul(gradient, _fma(_mul(x, call("sigmoid", x)), call("sub", 1, _mul(gate, gate)), gate))


def _elu(gradient: Node, alpha: float, scale: float, input_scale: float, is_result: bool, x: Node) -> Call:
    curve = (
        call("add", x, alpha * scale) if is_result else _mul(call("exp", _mul(x, input_scale)), alpha * scale)
    )
    return _mul(gradient, _where("le", x, 0, _mul(curve, input_scale), scale))


def _softplus(gradient: Node, x: Node, beta: float, threshold: float) -> Call:
    scaled = _mul(x, beta)
    return _where("gt", scaled, threshold, gradient, _mul(gradient, call("sigmoid", scaled)))


def _hardswish(gradient: Node, x: Node) -> Call:
    return _where("le", x, -3, 0, _where("lt", x, 3, _mul(gradient, _fma(x, 1 / 3, 0.5)), gradient))


_gradient("threshold_backward", lambda g, x, limit: _where("le", x, limit, 0, g))
_gradient("hardtanh_backward", lambda g, x, lo, hi: _where("le", x, lo, 0, _where("ge", x, hi, 0, g)))
_gradient("leaky_relu_backward", lambda g, x, slope, _: _where("gt", x, 0, g, _mul(g, slope)))
_gradient("sigmoid_backward", lambda g, y: _mul(_mul(g, call("sub", 1, y)), y))
_gradient("tanh_backward", lambda g, y: _mul(g, call("sub", 1, _mul(y, y))))
_gradient("silu_backward", lambda g, x: _mul(g, _of_gated(call("sigmoid", x), x)))
_gradient("gelu_backward", _gelu)
_gradient("mish_backward", _mish)
_gradient("elu_backward", _elu)
_gradient("softplus_backward", _softplus)
_gradient("hardsigmoid_backward", lambda g, x: _where("lt", call("abs", x), 3, _mul(g, 1 / 6), 0))
_gradient("hardswish_backward", _hardswish)
_gradient(
    "hardshrink_backward softshrink_backward", lambda g, x, limit: _where("le", call("abs", x), limit, 0, g)
)
