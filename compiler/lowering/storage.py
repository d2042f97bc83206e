"""Keeps track of where every tensor rests, and brings operands to the tiles that want them."""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from ...tiles.index_map import IndexMap
from ...tiles.layout import Layout
from ...tiles.numbers import DType, Ints, Shape, ceil_div, digits, dot, inverse_order, round_up, row_major
from ...tiles.origin import Origins, merge_origins
from ...tiles.program import Buffer, Category, HostCopy, Port, Region, Transfer
from ...tiles.target import Target
from ..graph import Node
from ..ops import Concat, Constant, Input, Link, Parameter, State
from ..planning.problem import LONG_RUN_BYTES
from ..recipe import ModelTensor, main_tensor
from ..value import Value

_SHORTEST_PIECE_BYTES = 128  # spreading a tensor thinner costs more in messages than it saves
_PIECE_GRAIN_BYTES = 32
_NEARLY_ALL = 0.8
_SHARING_SLACK_BYTES = 8192  # by which a tile may get fuller for the sake of shared code


@dataclass(frozen=True)
class Site:
    """The op on whose behalf buffers are made."""

    name: str
    origins: Origins


@dataclass(frozen=True)
class Home:
    """Where a node's elements rest, and the node as a map of that region."""

    region: Region
    index: IndexMap


@dataclass(frozen=True)
class Loop:
    """Moves an operand's grid along one axis. Trips past the tensor's end see padding."""

    axis: int
    trips: int


@dataclass(frozen=True)
class Fetched:
    port: Port
    transfers: tuple[Transfer, ...]  # none, if the operand rests where it is wanted


@dataclass(frozen=True)
class FromHost:
    """What the host copies, to any of the chips."""

    inputs: list[HostCopy] = field(default_factory=list)
    weights: list[HostCopy] = field(default_factory=list)
    weight_nodes: list[Node] = field(default_factory=list)  # for each of the weights


class Storage:
    """One chip's. Inputs and weights get their home when first used, in the layout that suits that use."""

    def __init__(self, target: Target, chip: int, from_host: FromHost) -> None:
        self.target, self._chip, self._from_host = target, chip, from_host
        self.homes: dict[Node, Home] = {}
        self._usual_cuts: dict[object, Layout] = {}
        self._resident_bytes = np.zeros(target.tiles, np.int64)

    @property
    def tiles(self) -> Ints:
        return np.arange(self.target.tiles)

    def region(
        self, site: Site, category: Category, layout: Layout, dtype: DType, role: str = "", min_slots: int = 1
    ) -> Region:
        """A new buffer that holds `layout`."""
        tiles = np.flatnonzero(np.bincount(layout.tiles.ravel()))
        name, slots = (
            f"{site.name}:{role}" if role else site.name,
            max(min_slots, layout.slot_count),
        )
        buffer = Buffer(name, category, tiles, dtype.itemsize, layout.chunk, slots, site.origins, self._chip)
        return Region(buffer, layout, dtype)

    def in_home(self, value: Value) -> IndexMap:
        """A value as a map of the region in which it rests."""
        return value.index.then(self.homes[value.root].index)

    def source_order(self, value: Value) -> Shape:
        """A value's axes in the order in which it rests, or would rest."""
        return (self.in_home(value) if value.root in self.homes else value.index).source_order()

    def can_suit(self, value: Value) -> bool:
        return value.root not in self.homes and value.index.inverse(value.root.shape) is not None

    def run_bytes(self, value: Value) -> int:
        """About how much of a value's last axis lies side by side on one tile."""
        if value.root not in self.homes or value.shape == (1,) * len(value.shape):
            return LONG_RUN_BYTES
        layout, steps = self.homes[value.root].region.layout, self.in_home(value).steps()
        step = next(step for step, size in zip(steps[::-1], value.shape[::-1], strict=True) if size > 1)
        run = 1
        if dot(digits(step, layout.shape), row_major(layout.block)) == 1:
            for size, block in zip(layout.shape[::-1], layout.block[::-1], strict=True):
                run *= block
                if block < size:
                    break
        # A power of two, so that layers whose runs differ a little share one plan.
        return min(1 << (min(run, layout.chunk) * value.dtype.itemsize).bit_length() - 1, LONG_RUN_BYTES)

    def relaid(self, site: Site, role: str, value: Value, order: Shape) -> tuple[Value, Transfer]:
        """A copy that is spread evenly, with its axes in that order."""
        ordered = value.permute(order)
        region = self.region(
            site, "temporary", self.even_layout(ordered.shape, value.dtype), value.dtype, role
        )
        copy = Node(Concat(0), (), ordered.shape, value.dtype)
        self.homes[copy] = Home(region, copy.index)
        return Value.of(copy).permute(inverse_order(order)), self.transfer(site, ordered, region)

    def rests_in(self, value: Value, layout: Layout) -> bool:
        home = self.homes.get(value.root)
        return home is not None and self.in_home(value).is_identity and home.region.layout.key == layout.key

    def even_layout(self, shape: Shape, dtype: DType) -> Layout:
        """Equal shares for as many tiles as are worth using, in the order of the elements."""
        everywhere = Layout.of(shape, shape, self.tiles.reshape(-1, *(1 for _ in shape)))
        return self._held_once(everywhere, dtype)

    def spread(self, site: Site, value: Value) -> None:
        """If a value has no home, give it an even one: in its own order if possible, else its root's."""
        if value.root not in self.homes:
            value = value if self.can_suit(value) else Value.of(value.root)
            self._settle(site, value, self.even_layout(value.shape, value.dtype))

    def suit(self, site: Site, value: Value, layout: Layout, loop: Loop | None = None) -> None:
        """If a value has no home, give it one among the tiles that want it, where that is possible."""
        if layout.step == layout.block and self.can_suit(value):
            layout = layout if layout.is_cut else self._held_once(layout, value.dtype)
            self._settle(site, value, layout.unrolled(loop.axis) if loop else layout)

    def fetch(
        self,
        site: Site,
        role: str,
        value: Value,
        layout: Layout,
        loop: Loop | None = None,
        summed: int | None = None,
    ) -> Fetched:
        """A value in an operand layout. Along the `summed` axis its padding is zero."""
        self.suit(site, value, layout, loop)
        self.spread(site, value)
        source, index = self.homes[value.root].region, self.in_home(value)
        whole = layout.unrolled(loop.axis) if loop else layout
        # A trip that has fewer blocks than tiles needs zeros on the others.
        fills_trips = not loop or whole.grid[loop.axis] == loop.trips * layout.grid[loop.axis]
        # Vertices also compute on padding, and may leave anything there.
        is_padded = summed is not None and layout.shape[summed] % layout.block[summed]
        is_clean = not is_padded or isinstance(value.root.op, Input | Constant | Link)
        if fills_trips and is_clean and self.rests_in(value, whole):
            return Fetched(Port(source.buffer, slots_per_trip=int(bool(loop))), ())
        destination = self.region(site, "temporary", layout, value.dtype, role)
        shift = layout.trip_shift(loop.axis) if loop else None
        return Fetched(Port(destination.buffer), (Transfer(source, destination, index, shift),))

    def transfer(self, site: Site, value: Value, destination: Region, pads: bool = True) -> Transfer:
        self.spread(site, value)
        return Transfer(self.homes[value.root].region, destination, self.in_home(value), pads=pads)

    def as_resting(self, leaf: Node) -> IndexMap:
        """The region of a state, a link or a loop's parameter, as a map of its node."""
        home = self.homes[leaf]
        inverse = home.index.inverse(home.region.layout.shape)
        assert inverse is not None
        return inverse

    def assign(self, site: Site, leaf: Node, value: Value, holder: "Storage | None" = None) -> Transfer:
        """Overwrites such a node, which keeps its place. `holder` has the value, if this chip does not."""
        return (holder or self).transfer(
            site, value.viewed(self.as_resting(leaf).then(value.index)), self.homes[leaf].region
        )

    def to_host(self, site: Site, key: int, value: Value) -> HostCopy:
        self.spread(site, value)
        return HostCopy(key, value.shape, self.homes[value.root].region, self.in_home(value))

    def fresh_home(self, site: Site, shape: Shape, dtype: DType) -> Home:
        """An even one, in the order of the elements."""
        layout = self.even_layout((prod(shape),), dtype)
        return Home(self.region(site, "activation", layout, dtype), IndexMap.identity(shape))

    def _held_once(self, layout: Layout, dtype: DType) -> Layout:
        """Cut each block among the tiles that have a copy, the emptiest first."""
        share = round_up(ceil_div(prod(layout.block), layout.ways), _PIECE_GRAIN_BYTES // dtype.itemsize)
        cut = layout.cut(max(share, _SHORTEST_PIECE_BYTES // dtype.itemsize), self._resident_bytes)
        if cut.ways < _NEARLY_ALL * layout.ways:
            return cut
        # Where there is little to choose, equal layers rest alike, and so share their exchange code.
        usual, held = self._usual_cuts.setdefault((layout.key, dtype), cut), self._resident_bytes
        if held[usual.tiles].max() > held[cut.tiles].max() + _SHARING_SLACK_BYTES:
            usual = self._usual_cuts[layout.key, dtype] = cut
        return usual

    def _settle(self, site: Site, value: Value, layout: Layout) -> None:
        root, op, index, shape = value.root, value.root.op, value.index, value.root.shape
        origins = merge_origins(site.origins, root.origins)
        if isinstance(op, Input):
            region = self.region(Site(op.name, origins), "input", layout, root.dtype)
            self._from_host.inputs.append(HostCopy(op.index, shape, region, index, stage=root.place.stage))
        elif isinstance(op, Parameter | Link):
            role = "carried" if isinstance(op, Parameter) else "received"
            region = self.region(Site(site.name, origins), "activation", layout, root.dtype, role)
        else:
            assert isinstance(op, Constant | State)
            recipe = op.recipe if isinstance(op, Constant) else ModelTensor(op.name)
            name = main_tensor(recipe) or f"{site.name}:constant"
            region = self.region(
                Site(name, origins), "state" if isinstance(op, State) else "weight", layout, root.dtype
            )
            if isinstance(op, Constant) and op.packing:
                index, shape = index.then(op.packing), op.recipe_shape
            self._from_host.weights.append(HostCopy(len(self._from_host.weights), shape, region, index))
            self._from_host.weight_nodes.append(root)
            self._resident_bytes[region.buffer.tiles] += region.buffer.tile_bytes
        inverse = value.index.inverse(root.shape)
        assert inverse is not None
        self.homes[root] = Home(region, inverse)
