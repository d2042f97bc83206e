"""The operations of the graph. After translation, these few stand for all of ATen."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ...tiles.numbers import DType, Shape
from ...tiles.program.index_map import IndexMap
from ...tiles.program.rings import CollectiveKind
from ...tiles.program.steps import Category, Sharding
from ...tiles.program.vector_program import Instruction, VectorProgram
from ...tiles.program.vertices import Combine, Window
from ...tiles.topology import Among
from .hints import NO_HINTS, Group, Hints
from .known import KnownIndices
from .recipe import ModelTensor, Recipe

if TYPE_CHECKING:
    from .graph import Graph, Node


Padding: TypeAlias = tuple[tuple[int, int], ...]  # before and after each axis; negative crops
ConvPass: TypeAlias = Literal["forward", "input gradient", "weight gradient"]


@dataclass(frozen=True)
class Input:
    index: int
    name: str


@dataclass(frozen=True)
class Constant:
    """Fixed from one copy of the weights to the next."""

    recipe: Recipe
    recipe_shape: Shape
    packing: IndexMap | None = None  # reorders the recipe's result on its way to the tiles
    shardings: tuple[Sharding, ...] = ()  # which cut that result down to `recipe_shape` before
    is_remote: bool = False  # it lies off the chip, and only a `Load` reads it


@dataclass(frozen=True)
class State:
    """A tensor that calls change, or that can be loaded alone. It stays on the tiles between calls.

    Nodes with one name on one chip are one tensor, each as some stage finds it.
    """

    name: str
    category: Category = "state"
    initial: Recipe | None = None  # unless it is the model's own
    laid_out_like: str | None = None  # the weight on whose tiles it is updated, which may be itself
    shardings: tuple[Sharding, ...] = ()
    is_remote: bool = False

    @property
    def recipe(self) -> Recipe:
        return self.initial or ModelTensor(self.name)


@dataclass(frozen=True)
class Operand:
    """Stands for one of a node's inputs among the arguments of an ATen op."""

    index: int


@dataclass(frozen=True)
class Aten:
    """As captured. `args` follow the op's schema, defaults included."""

    name: str  # "add.Tensor"
    args: tuple[Any, ...]
    result: int | None  # which, if the op has several
    is_random: bool
    hints: Hints = NO_HINTS
    call: str = ""  # equal for the results of one call
    callers: tuple[str, ...] = field(default=(), repr=False, compare=False)  # the user's lines above its own
    known: KnownIndices | None = field(default=None, repr=False)
    random_key: int = 0  # in training: an op that runs again with the same key draws the same numbers

    def bind(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        def bound(arg: Any) -> Any:
            if isinstance(arg, list):
                return [bound(item) for item in arg]
            return operands[arg.index] if isinstance(arg, Operand) else arg

        return tuple(map(bound, self.args))


@dataclass(frozen=True)
class View:
    """Moves nothing. The next exchange that reads it does the rearranging."""

    index: IndexMap


@dataclass(frozen=True)
class Elementwise:
    """The inputs broadcast as in torch."""

    program: VectorProgram
    overwrites: int | None = None  # an input whose memory the result may take


@dataclass(frozen=True, kw_only=True)
class Contraction:
    """Inputs are activations, weights, and then one vector per further input of the epilogue.

    The epilogue runs on the finished sums. Its vectors have a value for each output channel.
    """

    epilogue: VectorProgram
    packed: bool = False  # whether the weights are in the tiles' order, or still in torch's
    exponent: int = field(default=0, repr=False)  # of the power of two that scales products of float8
    hints: Hints = NO_HINTS


@dataclass(frozen=True, kw_only=True)
class Conv(Contraction):
    """Packed weights are `[*window, groups, inputs, outputs]`."""

    window: Window
    padding: Padding
    groups: int
    transposed: bool = False
    conv_pass: ConvPass = "forward"
    useful_macs: int | None = None  # where a rewrite has added products with zero


@dataclass(frozen=True, kw_only=True)
class Matmul(Contraction):
    """Packed weights are `[..., inputs, outputs]`. Those of a linear layer arrive transposed."""

    causal_rows: int = 0  # if it gives the scores of causal attention, the queries in each head


@dataclass(frozen=True)
class MultiConv:
    """Independent convolutions as one op. Its inputs are theirs in turn. `Member` nodes give the results."""

    group: Group
    members: tuple[Node, ...]  # without their inputs

    def bound(self, inputs: tuple[Node, ...]) -> list[tuple[Node, Conv]]:
        """The members with their inputs."""
        rest, members = iter(inputs), []
        for member in self.members:
            assert isinstance(member.op, Conv)
            own = tuple(islice(rest, 1 + len(member.op.epilogue.inputs)))
            members.append((replace(member, inputs=own), member.op))
        return members


@dataclass(frozen=True)
class Member:
    """One result of an op that has several."""

    index: int


@dataclass(frozen=True)
class BatchNorm:
    """`x * scale + shift`, where both are constant vectors along axis 1."""


@dataclass(frozen=True)
class Reduce:
    combine: Combine
    axes: Shape
    squares: bool = False  # each float first
    factor: float = 1  # for a float result
    rounds_squares: bool = False  # to their own type


@dataclass(frozen=True)
class Pool:
    """The window slides along the last axes. Padding never affects the result."""

    combine: Combine
    window: Window
    padding: Padding


@dataclass(frozen=True)
class MaxPoolIndices(Pool):
    """The indices of a max pooling."""


@dataclass(frozen=True)
class Unpool(Pool):
    """Its gradient. Inputs are the gradient of the pooling's result, and the indices."""


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class Copy:
    """Its input, in memory of its own."""


@dataclass(frozen=True, kw_only=True)
class Lookup:
    """Links a table `[outer, rows, inner]` with `[outer, picks, inner]`, by indices `[outer, picks]`."""

    wraps: bool
    message: str
    hints: Hints = NO_HINTS


@dataclass(frozen=True, kw_only=True)
class Gather(Lookup):
    """Inputs are the table and the indices."""


@dataclass(frozen=True, kw_only=True)
class Scatter(Lookup):
    """Inputs are the table, the indices and the new rows."""

    combine: Combine | None
    overwrites: int | None = None  # 0, if the result may take the table's memory


@dataclass(frozen=True)
class Scan:
    """Along the middle of three axes, which is short enough for one tile."""

    combine: Combine


@dataclass(frozen=True)
class Sort:
    """Each row of an int64 matrix, which is short enough for one tile."""

    run: int = 1  # so many neighbours are in order already


@dataclass(frozen=True)
class Custom:
    """A user's kernel, from matrices with equally many rows to another."""

    name: str
    cycles: tuple[tuple[int, int], ...] = field(repr=False)  # for the rows that a tile may get, ascending


@dataclass(frozen=True)
class Parameter:
    """In a body, one of the inputs of the loop or the branch."""

    index: int


@dataclass(frozen=True)
class Link:
    """Its input, brought from another chip before the stage starts."""


@dataclass(frozen=True)
class Collective:
    """A whole has a first axis with each member's part, but for that of an all-reduce."""

    kind: CollectiveKind
    among: Among
    overwrites: int | None = None  # 0, if an all-reduce may work in its input's memory


@dataclass(frozen=True)
class Stash:
    """Keeps its input for an `Unstash` in a later stage. It has room for so many iterations."""

    slots: int
    is_remote: bool = False


@dataclass(frozen=True)
class Unstash:
    """What its input, a `Stash`, has kept of this iteration."""


@dataclass(frozen=True)
class Load:
    """Its input, brought from the off-chip memory just before the first op that reads it."""


@dataclass(frozen=True)
class Store:
    """Inputs are a state in the off-chip memory, and its new value."""


@dataclass(frozen=True)
class Control:
    """An op with graphs of its own. `Member` nodes give the results."""

    bodies: tuple[Graph, ...]


@dataclass(frozen=True)
class Loop(Control):
    """Inputs are the first carried values, the sequences, and then whatever else the body reads.

    The body updates each carried value, and sees one slice of each sequence.
    Results are the last carried values, and then the body's outputs, stacked.
    """

    trips: int
    carried: int
    sequences: int


@dataclass(frozen=True)
class Branch(Control):
    """The first input is a flag: if it is set the first body runs, and otherwise the second."""


@dataclass(frozen=True)
class HostCall:
    """Runs one of the user's functions on the host. `Member` nodes give the results."""

    function: int
    results: tuple[tuple[Shape, DType], ...]


@dataclass(frozen=True)
class Print:
    """Shows its input to one of the host's functions, and gives a copy."""

    function: int


Operation: TypeAlias = (
    Input
    | Constant
    | State
    | Aten
    | View
    | Elementwise
    | Conv
    | Matmul
    | MultiConv
    | Member
    | BatchNorm
    | Reduce
    | Pool
    | Concat
    | Copy
    | Gather
    | Scatter
    | Scan
    | Sort
    | Custom
    | Parameter
    | Link
    | Collective
    | Stash
    | Unstash
    | Load
    | Store
    | Loop
    | Branch
    | HostCall
    | Print
)


# No op computes these, so their first reader chooses their layout.
Source: TypeAlias = Input | Constant | State | Parameter | Link | Load


def bias_epilogue(dtype: DType, has_bias: bool) -> VectorProgram:
    if has_bias:
        return VectorProgram((dtype, dtype), (Instruction("add", dtype, (0, 1)),))
    return VectorProgram((dtype,))
