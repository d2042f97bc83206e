"""Matrix products."""

from collections.abc import Iterable
from typing import Any

from ...tiles.errors import Error
from ...tiles.numbers import E4M3, E5M2, FLOAT
from ..ir.expression import Term, call
from ..ir.graph import Node
from ..ir.ops import Constant, Matmul, bias_epilogue
from .builder import Builder, UnsupportedError
from .series import dot_products, with_axis
from .table import translates


def mixed_types_error(place: str, types: Iterable[str]) -> Error:
    return Error(
        f"{place} mixes {' and '.join(types)}. Give the model and its inputs the same type, "
        "as with model.half() and x.half()."
    )


def of_one_type(b: Builder, *operands: Node | None) -> list[Node]:
    """Torch checks this only when it has values."""
    given = [operand for operand in operands if operand is not None]
    if len(dtypes := dict.fromkeys(operand.dtype.name for operand in given)) > 1:
        raise mixed_types_error(str(b.origins[0]), dtypes)
    dtype = given[0].dtype
    if dtype.is_float8 and not (dtype in (E4M3, E5M2) and b.settings.target.amp_units_float8):
        raise UnsupportedError(f"{b.settings.target.name} does not multiply {dtype.name}, so cast it first")
    return given


@translates("linear")
def _linear(b: Builder, x: Node, weights: Node, bias: Node | None) -> Node:
    of_one_type(b, x, weights, bias)
    if len(weights.shape) == 1:
        product = matmul(b, x, weights)
    elif b.dtype.kind != "f" or not x.size or (bias is None and not isinstance(weights.root.op, Constant)):
        product = matmul(b, x, b.permute(weights, (1, 0)))
    else:
        vectors = [bias] if bias is not None and bias.shape == b.shape[-1:] else []
        op = Matmul(epilogue=bias_epilogue(b.dtype, bool(vectors)), hints=b.hints)
        product = b.node(op, [x, weights, *vectors])
        bias = None if vectors else bias
    return product if bias is None else b.compute(call("add", product, bias))


@translates("matmul mm bmm mv dot")
def matmul(b: Builder, x: Node, weights: Node) -> Node:
    of_one_type(b, x, weights)
    if not x.size:
        return b.full(0)
    shape = b.shape
    if len(weights.shape) == 1:
        weights, shape = b.reshape(weights, (weights.size, 1)), (*shape, 1)
    if len(x.shape) == 1:
        x, shape = b.reshape(x, (1, x.size)), (*shape[:-1], 1, shape[-1])
    if b.dtype.kind != "f":
        # The matrix unit takes no wide integers.
        rank = len(weights.shape)
        columns = b.permute(weights, (*range(rank - 2), rank - 1, rank - 2))
        return b.reshape(dot_products(b, with_axis(b, x, -1), with_axis(b, columns, -2), b.dtype))
    op = Matmul(epilogue=bias_epilogue(b.dtype, False), packed=True, hints=b.hints)
    return b.reshape(b.node(op, [x, weights], shape))


@translates("addmm addmv baddbmm")
def _add_product(b: Builder, addend: Node, x: Node, weights: Node, beta: Any, alpha: Any) -> Node:
    # Torch rounds a half only at the end. A factor or a bias joins the product, and so sees its sums.
    joins = beta == 0 or addend.shape == b.shape[-1:]
    product: Term = matmul(b if joins else b.for_sums(), x, weights)
    term = product if alpha == 1 else call("mul", product, alpha)
    if beta != 0:
        scaled = addend if beta == 1 else call("mul", addend, beta)
        term = call("add", term, scaled, dtype=FLOAT if b.dtype.is_half else None)
    return b.compute(term)


@translates("tilesim::integer_linear")
def _integer_linear(b: Builder, x: Node, weights: Node) -> Node:
    return b.node(Matmul(epilogue=bias_epilogue(b.dtype, False), hints=b.hints), [x, weights])


@translates("addbmm")
def _add_products(b: Builder, addend: Node, x: Node, weights: Node, *factors: Any) -> Node:
    """The sum over the batch is part of one long product."""
    batch, rows, depth = x.shape
    x = b.reshape(b.permute(x, (1, 0, 2)), (rows, batch * depth))
    return _add_product(b, addend, x, b.reshape(weights, (batch * depth, b.shape[1])), *factors)
