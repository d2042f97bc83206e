"""Places a weight or a state for its costliest reader, where an earlier op would place it for itself.

So a key-value cache lies where attention multiplies it, and a tied embedding where the head does.
"""

from collections.abc import Iterator
from dataclasses import replace

from ...tiles.program.layout import Layout
from ..ir.graph import Node
from ..ir.ops import Constant, Elementwise, Lookup, Matmul, Scatter, State
from ..ir.value import Value
from .contraction import choose_contraction, operand_layouts
from .lookup import arranged_in_place
from .operands import operands_of
from .placement import NO_SITE, Placer


def place_for_matmuls(placer: Placer, node: Node) -> None:
    """Before an op that can work on its operand in any blocks."""
    if isinstance(node.op, Lookup | Elementwise):
        for root in (operand.root for operand in node.inputs):
            if isinstance(root.op, Constant | State) and root not in placer.placements:
                _place(placer, root)


def _place(placer: Placer, root: Node) -> None:
    versions = _versions(placer, root)
    readers = [(reader, value) for node, value in versions.items() for reader in placer.readers[node]]
    matmuls = [n for n, _ in readers if isinstance(n.op, Matmul) and n.place.chip == placer.chip]
    if not matmuls:
        return
    matmul = max(matmuls, key=lambda node: node.size * node.inputs[0].shape[-1])
    assert isinstance(matmul.op, Matmul)

    def as_root(value: Value) -> Value:
        return versions[value.root].through(value.index) if value.root in versions else value

    operands = operands_of(matmul, matmul.op)
    operands = replace(operands, image=as_root(operands.image), weights=as_root(operands.weights))
    chosen = choose_contraction(placer.at(placer.sites.get(matmul, NO_SITE)), matmul.op, operands)
    x_layout, w_layout, *_ = operand_layouts(operands, chosen, placer.contraction_tiles)
    value, layout = (
        (operands.weights, w_layout) if operands.weights.root is root else (operands.image, x_layout)
    )
    # Where several tiles want each block, it is sent to them wherever it lies.
    if value.root is not root or not placer.can_place(value) or layout.shards > 1 or chosen.choice.trips > 1:
        return
    tables = _tables([reader for reader, _ in readers], versions)
    if all(_suits_lookup(as_root(table), value, layout) for table in tables):
        placer.suit(value, layout)
        placer.choices[matmul] = chosen
        if not any(isinstance(node.op, Elementwise) for node in versions):
            placer.zero_padded.update(versions)


def _versions(placer: Placer, root: Node) -> dict[Node, Value]:
    """A tensor and its later values in the same layout, each as a view of the first."""
    versions, waiting = {root: Value.of(root)}, [root]
    for node in waiting:
        for reader in placer.readers[node]:
            changed = 0 if isinstance(reader.op, Scatter) else getattr(reader.op, "overwrites", None)
            if changed is not None and (old := Value.of(reader.inputs[changed])).root is node:
                versions[reader] = versions[node].through(old.index)
                waiting.append(reader)
    return versions


def _tables(readers: list[Node], versions: dict[Node, Value]) -> Iterator[Value]:
    for reader in readers:
        if isinstance(reader.op, Lookup) and reader.inputs[0].root in versions:
            yield Value.of(reader.inputs[0])


def _suits_lookup(table: Value, stored: Value, layout: Layout) -> bool:
    root = stored.index.inverse(stored.root.shape)
    return root is not None and arranged_in_place(layout, table.index.then(root), 1) is not None
