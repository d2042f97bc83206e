"""What a profile.json must hold to be drawn. Unknown keys pass, so that the format can grow."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from ..tiles.origin import Role


def _rising(pair: list[int]) -> list[int]:
    if pair[0] > pair[1]:
        raise ValueError("the range ends before it starts")
    return pair


_LARGEST = 2**63
_Count = Annotated[int, Field(ge=0, lt=_LARGEST)]
_Positive = Annotated[int, Field(ge=1, lt=_LARGEST)]
_Amount = Annotated[float, Field(ge=0, le=1e20)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Rate = Annotated[float, Field(ge=1e-9, le=1e20)]
_Range = Annotated[list[_Count], Field(min_length=2, max_length=2), AfterValidator(_rising)]


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Input(_Part):
    name: str
    shape: list[_Count]
    dtype: str


class _Model(_Part):
    name: str
    inputs: list[_Input]


class _Target(_Part):
    name: str
    tiles: _Positive
    tile_bytes: _Positive
    clock_mhz: _Rate
    exchange_bytes_per_cycle: _Rate
    exchange_chip_bytes_per_cycle: _Count = 0
    preset: str = ""
    changes: dict[str, Any] = {}


class _ChipPhases(_Part):
    compute: _Count
    exchange: _Count
    sync: _Count


class _Phases(_ChipPhases):
    host: _Count
    total: _Count


class _Chip(_Phases):
    idle: _Count


class _Cycles(_Phases):
    chips: Annotated[list[_Chip], Field(min_length=1)]


class _Stage(_Part):
    chip: _Count
    first_op: str
    cycles: _Count
    host_cycles: _Count
    link_cycles: _Count
    link_bytes: _Count
    period: _Positive = 1
    is_update: bool = False
    phase: str = ""


class _Receipt(_Part):
    stage: _Count
    iteration: _Count
    start: _Count
    end: _Count


class _Turn(_Receipt):
    first_op: _Count
    last_op: _Count


class _System(_Part):
    replicas: _Positive
    tensor_parallel: _Positive = 1
    is_pipelined: bool
    split: list[str]
    stages: Annotated[list[_Stage], Field(min_length=1)]
    turns: list[_Turn]
    receipts: list[_Receipt]


class _Links(_Part):
    cycles: _Count
    bytes: _Count
    use: _Share


class _OffChip(_Links):
    held_bytes: _Count
    capacity_bytes: _Count


class _Origin(_Part):
    op: str
    source: str
    module: str


class _Buffer(_Part):
    name: str
    category: str
    bytes: _Count
    bytes_per_tile: _Count
    tile_count: _Count
    tiles: list[_Range] = []
    on_fullest_tile: bool
    live: _Range
    origins: list[_Origin]


class _FullestTile(_Part):
    tile: _Count
    bytes: _Count
    step: _Count
    by_category: dict[str, _Count]
    buffers: list[_Count]
    scratch_by_step: list[_Count] = []


class _Memory(_Part):
    tile_bytes: _Positive
    peak_by_tile: Annotated[list[_Count], Field(min_length=1)]
    by_category: dict[str, list[_Count]]
    step_by_tile: list[_Count] = []
    fullest_tile: _FullestTile
    buffers: list[_Buffer]


class _Op(_Part):
    name: str
    kind: str
    role: Role = "forward"
    period: _Positive = 1
    module: str
    origins: list[_Origin]
    cycles: _Count
    cycles_by_phase: _ChipPhases
    joules: _Amount = 0
    joules_by_part: dict[str, _Amount] = {}
    macs: _Count
    peak_macs_per_cycle: _Amount
    utilisation: _Amount
    balance: _Amount
    exchange_bytes: _Count
    tiles: list[_Range]
    temp_bytes: _Count
    plan: dict[str, Any]
    chip: _Count = 0
    stage: _Count = 0
    start: _Count
    steps: _Range
    members: list["_Op"] = []


class _Step(_ChipPhases):
    op: _Count
    start: _Count
    host: _Count
    peak_bytes: _Count = 0
    # Rounding up can give 101.
    busy: Annotated[list[Annotated[int, Field(ge=0, le=101)]], Field(min_length=1)]


class _Transfer(_Part):
    name: str
    direction: str
    bytes: _Count
    start: _Count
    end: _Count


class _Result(_Part):
    fits: bool
    cycles: _Count
    samples_per_second: _Amount
    fullest_tile_bytes: _Count


class _Advice(_Part):
    title: str
    text: str
    code: list[str]
    layers: list[str]
    result: _Result | None


class _Evidence(_Part):
    median_error: _Amount
    rows: _Count
    reference: str


class _Kind(_Part):
    kind: str
    cycles: _Count
    evidence: _Evidence | None


class _Accuracy(_Part):
    backed_share: _Share
    kinds: list[_Kind]
    memory_margin: _Share


class _Training(_Part):
    optimizer: str
    accumulation: _Positive
    recomputation: str
    steps: _Positive
    cycles_by_role: dict[str, _Count]
    peak_bytes: dict[str, _Count]


class _GenerationPhase(_Part):
    name: str
    runs: _Positive
    seconds: _Amount
    bound: str
    shares: dict[str, _Share]


class _Generation(_Part):
    batch: _Positive
    prompt_tokens: _Count
    new_tokens: _Count
    cache_tokens: _Count
    chunk_tokens: _Count
    seconds_to_first_token: _Amount
    seconds_per_token: _Amount
    tokens_per_second: _Amount
    cache_bytes: _Count
    phases: list[_GenerationPhase]
    on_host: list[str]
    other_calls: _Count


class _Energy(_Part):
    joules: _Amount
    joules_per_sample: _Amount
    watts: _Amount
    joules_by_part: dict[str, _Amount]


class ProfileFile(_Part):
    version: _Positive = Field(alias="schema")
    model: _Model
    target: _Target
    fits: bool
    close_to_limit: bool = False
    accuracy: _Accuracy | None = None
    training: _Training | None = None
    generation: _Generation | None = None
    energy: _Energy | None = None
    cycles: _Cycles
    seconds: _Amount
    iterations: _Positive
    samples: _Count
    samples_per_second: _Amount
    system: _System
    links: _Links = _Links(cycles=0, bytes=0, use=0)
    offchip: _OffChip = _OffChip(cycles=0, bytes=0, use=0, held_bytes=0, capacity_bytes=0)
    bound: str = ""
    memory: _Memory
    ops: list[_Op]
    steps: list[_Step]
    tiles_per_band: _Positive
    host_transfers: list[_Transfer]
    advice: list[_Advice] | None
    remedies: list[str] = []
    notes: list[str]
    ignored_options: list[str]

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        memory, fullest, steps = self.memory, self.memory.fullest_tile, self.steps
        tiles, last_step = len(memory.peak_by_tile), len(steps) + 1
        ops = list(self.ops)
        for op in ops:
            ops.extend(op.members)
        system, chips = self.system, len(self.cycles.chips)
        agreements = {
            "cycles.chips and the tiles": chips * self.target.tiles == tiles,
            "the stages and the chips": all(
                own.chip < chips // system.replicas // system.tensor_parallel for own in system.stages
            ),
            "the turns and the stages": all(
                own.stage < len(system.stages) for own in (*system.turns, *system.receipts)
            ),
            "fits and memory.peak_by_tile": self.fits == (max(memory.peak_by_tile) <= memory.tile_bytes),
            "close_to_limit and accuracy": not self.close_to_limit or self.accuracy is not None,
            "memory.by_category and the tiles": all(len(own) == tiles for own in memory.by_category.values()),
            "memory.fullest_tile and the tiles": fullest.tile < tiles,
            "memory.fullest_tile and the steps": max(fullest.step, len(fullest.scratch_by_step)) <= last_step,
            "memory.fullest_tile and the buffers": all(n < len(memory.buffers) for n in fullest.buffers),
            "memory.buffers and the steps": all(buffer.live[1] <= last_step for buffer in memory.buffers),
            "memory.step_by_tile and the steps": max(memory.step_by_tile, default=0) <= last_step,
            "the ops and the stages": all(op.stage < len(system.stages) for op in ops),
            "the ops and the steps": all(op.steps[1] < last_step for op in ops)
            and all(step.op < len(self.ops) for step in steps),
            "the ops and the tiles": all(last < tiles for op in ops for _, last in op.tiles),
            "the steps' bands and the tiles": all(len(s.busy) == len(steps[0].busy) <= tiles for s in steps),
        }
        if broken := [pair for pair, holds in agreements.items() if not holds]:
            raise ValueError(f"{broken[0]} do not agree")
        return self
