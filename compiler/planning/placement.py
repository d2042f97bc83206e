"""Chooses the layout in which every value is stored, and the moves that bring it where it is wanted."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from ...tiles.numbers import DType, Ints, Shape, ceil_div, round_up
from ...tiles.origin import merge_origins
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.steps import ALIGNMENT_BYTES, Category
from ...tiles.target import Target
from ...tiles.topology import Topology
from ..ir.graph import Graph, Node
from ..ir.ops import Constant, Copy, Input, Link, Load, Parameter, Source, State
from ..ir.recipe import main_tensor
from ..ir.value import Value
from ..settings import Settings
from .plans import HostMove, Move, Placement, Site, Tensor
from .problem import Candidate

_SHORTEST_SHARD_BYTES = 128  # spreading a tensor thinner costs more in messages than it saves
_SHARD_GRAIN_BYTES = 32
_NEARLY_ALL = 0.8
_SHARING_SLACK_BYTES = 8192  # by which a tile may get fuller for the sake of shared code
NO_SITE = Site("", "", ())


@dataclass(frozen=True)
class SerialLoop:
    """Moves an operand's grid along one axis. Trips past the tensor's end see padding."""

    axis: int
    trips: int


@dataclass(frozen=True)
class Placer:
    """For one chip. Inputs and weights are placed when first used, in the layout that suits that use."""

    settings: Settings
    chip: int
    resident_bytes: Ints
    topology: Topology
    inputs: list[HostMove] = field(default_factory=list)  # of all chips, as are the weights
    weights: list[tuple[Node, HostMove]] = field(default_factory=list)
    site: Site = NO_SITE  # the op that new tensors belong to
    placements: dict[Node, Placement] = field(default_factory=dict)
    # Where else a value lies, since some op has fetched it whole, or made it on several tiles at once.
    copies: dict[Node, Placement] = field(default_factory=dict)
    scalars: dict[Node, Tensor] = field(default_factory=dict)  # those that every tile has a copy of
    # Where each key's random numbers were first drawn, and the op's result as a map of that.
    random_layouts: dict[float, tuple[Layout, IndexMap]] = field(default_factory=dict)
    states: dict[str, Node] = field(default_factory=dict)  # those that are placed, by name
    zero_padded: set[Node] = field(default_factory=set)  # besides inputs, weights and links
    readers: dict[Node, list[Node]] = field(default_factory=dict)
    choices: dict[Node, Candidate] = field(default_factory=dict)  # of contractions that were planned early
    sites: Mapping[Node, Site] = field(default_factory=dict)  # known in advance only if plans are forced
    _usual_cuts: dict[object, Layout] = field(default_factory=dict)

    @staticmethod
    def empty(settings: Settings, chip: int, chips: int = 1) -> Placer:
        topology = Topology(settings.target, chips, settings.shards, settings.batching.replicas)
        settings = settings.for_planning(chip)
        return Placer(settings, chip, np.zeros(settings.target.tiles, np.int64), topology)

    def at(self, site: Site) -> Placer:
        """The same placements, for another op."""
        return replace(self, site=site)

    @property
    def target(self) -> Target:
        return self.settings.target

    @property
    def tiles(self) -> Ints:
        return np.arange(self.target.tiles)

    @property
    def contraction_tiles(self) -> Ints:
        """Generation has many small ops, whose code fills the first tiles. So its weights fill the last."""
        return self.tiles[::-1] if self.settings.generation else self.tiles

    def find_states(self, graph: Graph) -> None:
        """Those that an earlier stage has placed, as a node of its own."""
        for node in graph.nodes:
            if isinstance(node.op, State) and node.op.name in self.states:
                self.placements.setdefault(node, self.placements[self.states[node.op.name]])

    def forget_copies(self) -> None:
        self.copies.clear()
        self.scalars.clear()

    def grid(self, parts: Shape, dither_by: Shape | None = None) -> Ints:
        """The first tiles, as a layout with one copy of each block has them."""
        tiles = dithered(self.target, dither_by)[: prod(parts)] if dither_by else np.arange(prod(parts))
        return tiles.reshape(1, *parts)

    def tensor(
        self, category: Category, layout: Layout, dtype: DType, role: str = "", trips: int = 1
    ) -> Tensor:
        name = f"{self.site.name}:{role}" if role else self.site.name
        return Tensor(name, self.site.origins, category, layout, dtype, self.chip, trips)

    def even_result(self, shape: Shape, dtype: DType) -> Placement:
        tensor = self.tensor("activation", self.even_layout((prod(shape),), dtype), dtype)
        return Placement(tensor, IndexMap.identity(shape))

    def fill(self, result: Placement, node: Node) -> Move:
        """For what `even_result` gave."""
        return Move(self.read(Value.of(node).reshape((node.size,))), result.tensor)

    def as_value(self, tensor: Tensor) -> Value:
        """So that a later part of an op can read what an earlier one made."""
        node = Node(Copy(), (), tensor.layout.shape, tensor.dtype)
        self.placements[node] = Placement(tensor, node.index)
        return Value.of(node)

    def find(self, value: Value) -> Placement | None:
        placement = self.placements.get(value.root)
        return placement and placement.viewed(value.index)

    def find_all(self, value: Value) -> list[Placement]:
        """A copy comes first."""
        found = (own.get(value.root) for own in (self.copies, self.placements))
        return [placement.viewed(value.index) for placement in found if placement]

    def store(self, node: Node, result: Placement) -> Placement:
        """A result that several tiles made alike is sent from one of them. Each can also read its own."""
        layout = result.tensor.layout
        if layout.is_stored:
            return result
        self.copies[node] = result
        # In training a norm's weights and states follow this copy. They must not all be on the first tiles.
        number = zlib.crc32(repr(layout.geometry).encode()) % layout.shards if self.settings.training else 0
        return Placement(alias(result.tensor, layout.one_copy(number), node.dtype), result.index)

    def source_order(self, value: Value) -> Shape:
        """A value's axes in the order in which it is stored, or would be."""
        return (self.find(value) or value).index.source_order()

    def can_place(self, value: Value) -> bool:
        """Whether it is not on the chip yet, and could be stored as this view sees it."""
        is_free = isinstance(value.root.op, Source) and value.root not in self.placements
        return is_free and value.index.inverse(value.root.shape) is not None

    def even_layout(self, shape: Shape, dtype: DType, chunk: int | None = None) -> Layout:
        """Equal shards in the order of the elements, by default for as many tiles as are worth using."""
        everywhere = Layout.of(shape, shape, self.tiles.reshape(-1, *(1 for _ in shape)))
        return everywhere.cut(chunk, self.resident_bytes) if chunk else self._sharded(everywhere, dtype)

    def spread(self, value: Value) -> None:
        """If a value has no placement, give it an even one: in its own order if possible, else its root's."""
        if value.root not in self.placements:
            value = value if self.can_place(value) else Value.of(value.root)
            self._place(value, self.even_layout(value.shape, value.dtype))

    def suit(self, value: Value, layout: Layout, loop: SerialLoop | None = None) -> None:
        """If a value has no placement, give it one among the tiles that want it, where that is possible."""
        if layout.step == layout.block and self.can_place(value):
            layout = layout if layout.is_cut else self._sharded(layout, value.dtype)
            self._place(value, layout.unrolled(loop.axis) if loop else layout)

    def read(self, value: Value) -> Placement:
        self.spread(value)
        return self.placements[value.root].viewed(value.index)

    def fetch(
        self, role: str, value: Value, layout: Layout, loop: SerialLoop | None = None, zeroed: Shape = ()
    ) -> Move:
        """A value in an operand layout. Along the `zeroed` axes, its padding is zero."""
        self.suit(value, layout, loop)
        source, whole = self.read(value), layout.unrolled(loop.axis) if loop else layout
        # A trip that has fewer blocks than tiles needs zeros on the others.
        fills_trips = not loop or whole.grid[loop.axis] == loop.trips * layout.grid[loop.axis]
        # Vertices also compute on padding, and may leave anything there.
        is_padded = any(layout.shape[axis] % layout.block[axis] for axis in zeroed)
        is_clean = isinstance(value.root.op, Input | Constant | Link | Load) or value.root in self.zero_padded
        there = [found.tensor for found in self.find_all(value) if is_stored_as(found, whole)]
        if there and fills_trips and (is_clean or not is_padded):
            source, destination = Placement(there[0], IndexMap.identity(whole.shape)), there[0]
        else:
            destination = self.tensor("temporary", layout, value.dtype, role)
        return Move(source, destination, loop.axis if loop else None)

    def fetch_to_all(self, role: str, scalar: Node) -> Move:
        """One broadcast serves all readers of a scalar."""
        if scalar in self.scalars:
            return Move(Placement(self.scalars[scalar], IndexMap.identity((1,))), self.scalars[scalar])
        self.spread(Value.of(scalar))
        move = self.fetch(role, Value.of(scalar).reshape((1,)), Layout.of((1,), (1,), self.tiles[:, None]))
        self.scalars[scalar] = move.destination
        return move

    def relayout(self, role: str, value: Value) -> tuple[Value, Move]:
        """A copy that is spread evenly, in the order of the value's own axes."""
        copy = self.tensor("temporary", self.even_layout(value.shape, value.dtype), value.dtype, role)
        return self.as_value(copy), Move(self.read(value), copy)

    def as_stored(self, source: Node) -> IndexMap:
        """The tensor of a state, a link or a loop's parameter, as a map of its node."""
        placement = self.placements[source]
        inverse = placement.index.inverse(placement.tensor.layout.shape)
        assert inverse is not None
        return inverse

    def assign(self, source: Node, value: Value, holder: Placer | None = None) -> Move:
        """Overwrites such a node where it is stored. `holder` has the value, if this chip does not."""
        stored = self.read(Value.of(source))
        return Move((holder or self).read(value.through(self.as_stored(source))), stored.tensor)

    def to_host(self, key: int, value: Value, stage: int = 0) -> HostMove:
        placement = self.read(value)
        return HostMove(key, value.shape, placement.tensor, placement.index, stage)

    def _sharded(self, layout: Layout, dtype: DType) -> Layout:
        """Cut each block among the tiles that have a copy, the emptiest first."""
        cut = layout.cut(shard_size(prod(layout.block), layout.shards, dtype), self.resident_bytes)
        if cut.shards < _NEARLY_ALL * layout.shards:
            return cut
        # Where there is little to choose, equal layers are placed alike, and so share their exchange code.
        usual, held = self._usual_cuts.setdefault((layout.key, dtype), cut), self.resident_bytes
        if held[usual.tiles].max() > held[cut.tiles].max() + _SHARING_SLACK_BYTES:
            usual = self._usual_cuts[layout.key, dtype] = cut
        return usual

    def _place(self, value: Value, layout: Layout) -> None:
        root, op, index, shape = value.root, value.root.op, value.index, value.root.shape
        origins, is_remote = merge_origins(self.site.origins, root.origins), getattr(op, "is_remote", False)
        layout = remote_layout(value.shape) if is_remote else layout

        def named(name: str, category: Category) -> Tensor:
            return Tensor(name, origins, category, layout, root.dtype, self.chip, is_remote=is_remote)

        if isinstance(op, Input):
            tensor = named(op.name, "input")
            self.inputs.append(HostMove(op.index, shape, tensor, index, root.place.stage))
        elif isinstance(op, Parameter | Link | Load):
            role = {Parameter: "carried", Link: "received", Load: "loaded"}[type(op)]
            tensor = named(f"{self.site.name}:{role}", "loaded" if isinstance(op, Load) else "activation")
        else:
            assert isinstance(op, Constant | State)
            if isinstance(op, State):
                tensor, self.states[op.name] = named(op.name, op.category), root
            else:
                tensor = named(main_tensor(op.recipe) or f"{self.site.name}:constant", "weight")
            if isinstance(op, Constant) and op.packing:
                index, shape = index.then(op.packing), op.recipe_shape
            self.weights.append(
                (root, HostMove(len(self.weights), shape, tensor, index, shardings=op.shardings))
            )
            held = layout.chunk * layout.slot_count * root.dtype.itemsize
            self.resident_bytes[layout.tiles] += round_up(held, ALIGNMENT_BYTES) * (not is_remote)
        inverse = value.index.inverse(root.shape)
        assert inverse is not None
        self.placements[root] = Placement(tensor, inverse)


def remote_layout(shape: Shape) -> Layout:
    """Off the chip, a tensor is one dense block."""
    return Layout.of(shape, shape, np.zeros((1,) * (len(shape) + 1), np.int64))


def dithered(target: Target, sizes: Shape) -> Ints:
    """The tiles from a start, and in a direction, that a shape's hash picks. Bus neighbours stay together."""
    choice, is_descending = divmod(zlib.crc32(repr(sizes).encode()), 2)
    buses = ceil_div(target.tiles, target.tiles_per_bus)
    start = (1 + choice % max(1, buses - 1)) * target.tiles_per_bus
    tiles = (np.arange(target.tiles) + start) % target.tiles
    return target.tiles - 1 - tiles if is_descending else tiles


def shard_size(size: int, tiles: int, dtype: DType) -> int:
    """The elements on each tile, where a tensor is spread just to be kept."""
    shard = round_up(ceil_div(size, tiles), _SHARD_GRAIN_BYTES // dtype.itemsize)
    return min(size, max(int(shard), _SHORTEST_SHARD_BYTES // dtype.itemsize))


def is_stored_as(placement: Placement, layout: Layout) -> bool:
    return placement.index.is_identity and placement.tensor.layout.key == layout.key


def alias(tensor: Tensor, layout: Layout, dtype: DType) -> Tensor:
    """Another tensor in the same buffer."""
    return replace(tensor, layout=layout, dtype=dtype, trips=1, alias_of=tensor.owner)
