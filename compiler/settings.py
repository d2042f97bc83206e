"""Settings: what a set of options means for one compile, as plain values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from ..tiles.numbers import FLOAT, DType
from ..tiles.program.steps import Category
from ..tiles.target import Target
from .forced import ForcedPlan
from .ir.graph import Node
from .ir.hints import Hints
from .ir.ops import Constant
from .ir.training import Training


@dataclass(frozen=True)
class Batching:
    """Which part of a call's arguments each replica gets in each iteration."""

    iterations: int = 1  # device iterations times gradient accumulation
    replicas: int = 1
    input_groups: tuple[int, ...] = ()  # each replica's group, if some get the same micro-batch

    @property
    def groups(self) -> int:
        return len(set(self.input_groups)) or self.replicas

    @property
    def micro_batches(self) -> int:
        """The parts that a call is cut into."""
        return self.iterations * self.groups

    def part(self, iteration: int, replica: int) -> tuple[int, int]:
        """Its number, and out of how many."""
        group = self.input_groups[replica] if self.input_groups else replica
        return iteration * self.groups + group, self.micro_batches


@dataclass(frozen=True)
class OutputPolicy:
    period: int | None = 1  # after every how many iterations it goes to the host; None for only the last
    is_summed: bool = False


class NamedStage(NamedTuple):
    blocks: tuple[str, ...]
    chip: int | None
    default_chip: int | None = None  # if its blocks name none either


@dataclass(frozen=True)
class StageRules:
    """How blocks make up stages."""

    may_pipeline: bool = True
    numbering: Literal["by chip", "by block", "as named"] = "by chip"
    named: tuple[NamedStage, ...] = ()


@dataclass(frozen=True)
class Location:
    """Where the tensors of one kind are kept. The sizes are the fewest elements to which each applies."""

    remote_from: int | None = None  # off the chip
    sharded_from: int | None = None  # over the replicas
    may_overlap: bool = True  # whether loads go by way of the I/O tiles, if there are any

    def is_remote(self, size: int) -> bool:
        return self.remote_from is not None and size >= max(1, self.remote_from)

    def is_sharded(self, size: int) -> bool:
        return self.sharded_from is not None and size >= self.sharded_from


@dataclass(frozen=True)
class Float8:
    """How contractions round their operands. Each is a float8 times a power of two."""

    dtype: DType
    activation_exponent: int = 0
    weight_exponent: int = 0
    skipped: tuple[str, ...] = ()  # the paths of modules


@dataclass(frozen=True)
class IntegerWeights:
    bits: int
    skipped: tuple[str, ...] = ()


@dataclass(frozen=True)
class Generation:
    """What one call of `generate` asks of a program with entry points."""

    batch: int  # sequences, without their beams
    prompt_tokens: int
    new_tokens: int
    cache_tokens: int
    chunk_tokens: int
    runs: Mapping[str, int]  # by entry point
    runs_to_first_token: Mapping[str, int]
    on_host: tuple[str, ...] = ()  # the work that needs the scores
    other_calls: int = 0  # of the model, each as a program of its own
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Settings:
    target: Target

    # Passes and plans.
    memory_proportion: float = 0.6  # of a tile's memory, for the temporaries of one contraction
    later_proportions: tuple[float, ...] = ()  # from chip 1 on; the last one given holds for the rest
    given_proportions: Mapping[int, float] = field(default_factory=dict)  # the user's own, by chip
    partials: DType = FLOAT
    conv_partials: DType | None = None  # in place of `partials`
    matmul_partials: DType | None = None
    rounds_stochastically: bool = False
    groups_convolutions: bool = False  # also outside MultiConv scopes
    forced_plans: Mapping[str, ForcedPlan] = field(default_factory=dict)  # by the name of the op
    disallowed_ops: frozenset[str] = frozenset()
    has_stable_norms: bool = True  # or else a batch of halves gets its variance in one pass
    checks_floats: bool = False
    computes_in_half: bool = False  # while float32 goes in and out
    clips_half: bool = False  # whether what is then out of range saturates

    float8: Float8 | None = None
    integer_weights: IntegerWeights | None = None
    training: Training | None = None

    # What goes in and out.
    batching: Batching = Batching()
    outputs: OutputPolicy = OutputPolicy()
    anchors: Mapping[str, tuple[str, OutputPolicy]] = field(default_factory=dict)  # each with its long name
    updatable_buffers: tuple[str, ...] = ()
    broadcasts_buffers: bool = False
    generation: Generation | None = None
    is_synthetic: bool = False
    io_tiles: int = 0  # the last ones of each chip, which compute nothing
    overlaps_all: bool = False  # every input and output, whether marked or not

    # Chips.
    chips: int | str | None = None  # for the automatic split, a number or "auto"
    stages: StageRules = StageRules()
    shards: int = 1  # the chips of a tensor-parallel group
    recomputes_stages: bool = True  # in a pipeline that trains, if nothing else is recomputed

    # Memory off the chip.
    locations: Mapping[Category, Location] = field(default_factory=dict)  # "stash" is for activations
    streams_weights: bool = False  # those that do not fit

    # The driver works these out from the model and its partition.
    is_pipelined: bool = False
    resident_bytes: int | None = None  # of the weights that stay on each chip, if the others stream
    overlapped_inputs: frozenset[int] = frozenset()  # those that go by way of the I/O tiles
    overlapped_outputs: frozenset[int] = frozenset()

    # These shape no program.
    cache_folder: Path | None = None
    report_folder: Path | None = None
    allows_overflow: bool = False  # whether compiling, though not running, succeeds if it does not fit
    ignored: tuple[str, ...] = ()  # options, for the profile

    @property
    def accumulation(self) -> int:
        return self.training.accumulation if self.training else 1

    def stored_bytes(self, weight: Node) -> int:
        """About what a weight of the model takes on the tiles."""
        bits = self.integer_weights.bits if self.integer_weights else 8 if self.float8 else 0
        is_narrowed = bits and isinstance(weight.op, Constant) and len(weight.shape) > 1
        return weight.size * bits // 8 if is_narrowed else weight.size_bytes

    def location(self, category: Category) -> Location:
        return self.locations.get(category, Location())

    def temp_limit(self, hints: Hints) -> int:
        proportion = self.memory_proportion if hints.memory_proportion is None else hints.memory_proportion
        return int(proportion * self.target.tile_bytes)

    def for_planning(self, chip: int) -> Settings:
        """With one chip's proportion, and only the tiles that compute."""
        proportion = (self.memory_proportion, *self.later_proportions[:chip])[-1]
        target = replace(self.target, tiles=self.target.tiles - self.io_tiles)
        return replace(self, target=target, memory_proportion=proportion, later_proportions=(), io_tiles=0)

    def for_program(self) -> Settings:
        """Equal for settings that give the same program."""
        plain = replace(self, cache_folder=None, report_folder=None, allows_overflow=False, ignored=())
        forced = {name: replace(plan, source="") for name, plan in self.forced_plans.items()}
        return replace(plain, forced_plans=forced, generation=None)  # the graph has its shapes

    def ignored_with(self, chips: int) -> list[str]:
        """A proportion for a chip that is not there matters only if it says something new."""
        shares = self.given_proportions
        unused = [chip for chip, share in shares.items() if chip >= chips and share != shares.get(0)]
        return [*self.ignored, *(f"setAvailableMemoryProportion for IPU{chip}" for chip in unused)]


def proportion_code(share: float, chips: int) -> str:
    """The line of Python that sets it for so many chips."""
    shares = f'f"IPU{{n}}": {share} for n in range({chips})' if chips > 1 else f'"IPU0": {share}'
    return f"options.setAvailableMemoryProportion({{{shares}}})"
