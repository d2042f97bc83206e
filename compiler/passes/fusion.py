"""Fusion: one vertex does the work of several, which saves their set-up, stores and exchanges."""

from dataclasses import replace

from ...tiles.origin import merge_origins
from ...tiles.program.vector_program import Instruction, VectorProgram
from ..ir.graph import Graph, IsExclusive, Node, rewrite
from ..ir.ops import Conv, Elementwise, Matmul, Reduce

# Every input of a fused vertex is live at once, and its program must stay short.
_MAX_INPUTS = 8
_MAX_INSTRUCTIONS = 48


def fuse_bias_and_clamp(graph: Graph) -> Graph:
    """Move into a contraction's epilogue any arithmetic that needs only a value per channel."""

    def rule(node: Node, is_exclusive: IsExclusive) -> Node | None:
        if not isinstance(node.op, Elementwise):
            return None
        for layer in node.inputs:
            if not isinstance(layer.op, Conv | Matmul) or not is_exclusive(layer):
                continue
            axis = 1 if isinstance(layer.op, Conv) else len(layer.shape) - 1
            vectors = {x: _channel_vector(x, layer, axis) for x in node.inputs if x is not layer}
            # Integer sums pass through several types on their way to a code. Others keep theirs.
            suits_type = node.dtype == layer.dtype or layer.inputs[0].dtype.kind != "f"
            if layer.shape != node.shape or not suits_type or None in vectors.values():
                continue
            operands = [vectors.get(x) or layer for x in node.inputs]
            first = layer.op.epilogue
            if layer.dtype.is_half and not first.instructions and node.origins != layer.origins:
                # The sums may be floats. Between two of its ops, torch rounds them.
                first = replace(first, instructions=(Instruction("cast", layer.dtype, (0,)),))
            sums = replace(layer, dtype=first.inputs[0])
            if fused := _fused(first, (sums, *layer.inputs[2:]), layer, node.op.program, operands):
                epilogue, inputs = fused
                op, origins = replace(layer.op, epilogue=epilogue), merge_origins(layer.origins, node.origins)
                return replace(
                    layer, op=op, inputs=(*layer.inputs[:2], *inputs[1:]), dtype=node.dtype, origins=origins
                )
        return None

    return rewrite(graph, rule)


def _channel_vector(operand: Node, layer: Node, axis: int) -> Node | None:
    """An operand as a vector along the layer's channels, if that is all it is."""
    sizes = (1,) * (len(layer.shape) - len(operand.shape)) + operand.shape
    # The result of another layer is better added where it lies, than fetched by this one.
    if len(sizes) != len(layer.shape) or operand.size != sizes[axis] or operand.through_views()[0].inputs:
        return None
    return operand.view(operand.index.reshape([operand.size]).broadcast([layer.shape[axis]]))


def fuse_squares(graph: Graph) -> Graph:
    """A sum squares its own input, as the tiles have an instruction for that."""

    def rule(node: Node, is_exclusive: IsExclusive) -> Node | None:
        if not isinstance(node.op, Reduce) or node.op.combine != "add":
            return None
        (x,) = node.inputs
        square = VectorProgram((x.dtype,), (Instruction("mul", x.dtype, (0, 0)),))
        if (
            x.op != Elementwise(square)
            or x.dtype.kind != "f"
            or x.inputs[0].shape != x.shape
            or not is_exclusive(x)
        ):
            return None
        origins = merge_origins(x.origins, node.origins)
        return replace(
            node, op=replace(node.op, squares=True, rounds_squares=True), inputs=x.inputs, origins=origins
        )

    return rewrite(graph, rule)


def fuse_elementwise(graph: Graph) -> Graph:
    """Join a run of elementwise ops of one shape, where nothing else needs the values between."""

    def rule(node: Node, is_exclusive: IsExclusive) -> Node | None:
        for producer in dict.fromkeys(node.inputs):
            if not (isinstance(node.op, Elementwise) and isinstance(producer.op, Elementwise)):
                continue
            if producer.shape != node.shape or not is_exclusive(producer):
                continue
            if fused := _fused(
                producer.op.program, producer.inputs, producer, node.op.program, list(node.inputs)
            ):
                origins = merge_origins(producer.origins, node.origins)
                node = replace(node, op=Elementwise(fused[0]), inputs=fused[1], origins=origins)
        return node

    return rewrite(graph, rule)


def _fused(
    first: VectorProgram,
    first_inputs: tuple[Node, ...],
    link: Node,
    second: VectorProgram,
    second_inputs: list[Node],
) -> tuple[VectorProgram, tuple[Node, ...]] | None:
    """One program, and its inputs, for `second` after `first`, whose result is `link`."""
    inputs = tuple(dict.fromkeys([*first_inputs, *(x for x in second_inputs if x is not link)]))
    if len(inputs) > _MAX_INPUTS or len(first.instructions) + len(second.instructions) > _MAX_INSTRUCTIONS:
        return None
    if first.random_keys and second.random_keys:  # each needs the layout that it first had
        return None
    program = VectorProgram(tuple(x.dtype for x in inputs)).inline(first, [*map(inputs.index, first_inputs)])
    linked = len(program.dtypes) - 1 if first.instructions else 0
    return program.inline(second, [linked if x is link else inputs.index(x) for x in second_inputs]), inputs
