"""Config: what a set of options means for one compile, as plain values."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...compiler.frontend.dtypes import TILE_TYPES
from ...compiler.settings import Settings
from ...tiles.errors import Error, SettingError
from ...tiles.limits import MOST_CHIPS, MOST_TRIPS, require_possible_system
from ...tiles.target import Target
from ..batching import Batching
from ..stages.strategies import ExecutionStrategy
from .back_end import back_end_settings
from .options import Options, OutputRule

_REPORT, _DIRECTORY, _OVERFLOW = "autoReport.all", "autoReport.directory", "debug.allowOutOfMemory"


@dataclass(frozen=True)
class Config:
    settings: Settings
    iterations: int
    outputs: OutputRule
    anchors: Mapping[str, tuple[str, OutputRule]]  # by short name: the long name, and the rule
    updatable_buffers: tuple[str, ...]
    is_synthetic: bool
    report_folder: Path | None
    allows_overflow: bool  # whether compiling, though not running, succeeds for a model that does not fit
    ignored: tuple[str, ...]
    cache_folder: Path | None
    replicas: int
    strategy: ExecutionStrategy
    chips: int | str | None  # for the automatic split, a number or "auto"
    proportions: Mapping[int, float]  # as given, by chip
    overlaps_all: bool  # every input and output, whether marked or not
    computes_in_half: bool = False  # while float32 goes in and out
    clips_half: bool = False  # whether what is then out of range saturates
    input_groups: tuple[int, ...] = ()  # see `Batching`
    broadcasts_buffers: bool = False

    @property
    def batching(self) -> Batching:
        return Batching(self.iterations, self.replicas, self.input_groups)

    @property
    def micro_batches(self) -> int:
        return self.batching.micro_batches

    @property
    def fixes_proportion(self) -> bool:
        return bool(self.proportions) or self.settings.memory_proportion != Settings.memory_proportion

    def ignored_with(self, chips: int) -> list[str]:
        """A proportion for a chip that is not there matters only if it says something new."""
        first = self.proportions.get(0)
        unused = [chip for chip, share in self.proportions.items() if chip >= chips and share != first]
        return [*self.ignored, *(f"setAvailableMemoryProportion for IPU{chip}" for chip in unused)]


def checked_options(options: Options | None) -> Options:
    """A frozen copy, which suits inference."""
    if options is not None and not isinstance(options, Options):
        raise Error(
            f"Expected poptorch.Options or tilesim.Options as the options, not {type(options).__name__}."
        )
    options = (options or Options()).clone()
    if options.Training.gradient_accumulation != 1:
        raise Error(
            "You must set poptorch.Options().Training.gradientAccumulation to 1 or leave it as its default "
            "value (1) when running a poptorch.inferenceModel()."
        )
    options._freeze()
    return options


def config_of(options: Options, target: Target | None = None) -> Config:
    target, io_tiles = target or options.target, options.TensorLocations.io_tiles
    if io_tiles >= target.tiles:
        raise SettingError(f"numIOTiles({io_tiles}) leaves none of the {target.tiles} tiles to compute on.")
    chips = options.chips if isinstance(options.chips, int) else 1
    require_possible_system(chips * options.replication_factor, target.tiles, target.tile_bytes)
    if options.device_iterations > MOST_TRIPS:
        raise SettingError(f"A call has at most {MOST_TRIPS:,} device iterations.")
    proportions = options.available_memory_proportion
    first = proportions.get(0, Settings.memory_proportion)
    # With the automatic split, the user cannot know how many chips there will be.
    unnamed = first if options.chips else Settings.memory_proportion
    engine, groups = _engine_options(options), options._input_groups()
    others = {key: value for key, value in engine.items() if key not in (_REPORT, _DIRECTORY, _OVERFLOW)}
    back_end = back_end_settings(options._Popart.options, others, options.replication_factor)
    settings = Settings(
        target,
        first,
        TILE_TYPES[options.Precision.partials_type],
        _first_given(back_end.rounds_stochastically, options.Precision.stochastic_rounding),
        options.auto_multi_conv,
        frozenset(options.disallowed_ops),
        tuple(proportions.get(chip, unnamed) for chip in range(1, MOST_CHIPS)),
        io_tiles=io_tiles,
        conv_partials=back_end.conv_partials,
        matmul_partials=back_end.matmul_partials,
        checks_floats=_first_given(back_end.checks_floats, options.Precision.floating_point_exceptions),
    )
    reports = _is_true(engine.get(_REPORT))
    outputs = OutputRule(options.output_mode, options.output_return_period)
    return Config(
        settings,
        options.device_iterations,
        outputs,
        {short: (long, rule or outputs) for short, (long, rule) in options.anchored_tensors.items()},
        tuple(options.updatable_named_buffers),
        _first_given(back_end.is_synthetic, options.synthetic_data),
        Path(str(engine.get(_DIRECTORY, "."))) / options.model_name if reports else None,
        _is_true(engine.get(_OVERFLOW)),
        (*options._ignored_settings(), *back_end.ignored),
        Path(options.executable_cache) if options.executable_cache else None,
        options.replication_factor,
        options.execution_strategy,
        options.chips,
        proportions,
        options.overlapped_io,
        input_groups=groups if len(set(groups)) < len(groups) else (),
        broadcasts_buffers=options._asks_for_broadcast,
    )


def _first_given(from_back_end: bool | None, own: bool) -> bool:
    return own if from_back_end is None else from_back_end


def json_variable(name: str) -> dict[str, Any]:
    """An environment variable that holds a JSON object."""
    try:
        value = json.loads(os.environ.get(name, "").strip() or "{}")
    except ValueError as error:
        raise Error(f"The environment variable {name} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise Error(f'The environment variable {name} must be a JSON object, as in {{"key": "value"}}.')
    return value


def _engine_options(options: Options) -> dict[str, Any]:
    profiling = (
        {_REPORT: True, _DIRECTORY: options.profile_dir, _OVERFLOW: True} if options.profile_dir else {}
    )
    return {
        **profiling,
        **options._Popart.options.get("engineOptions", {}),
        **json_variable("POPLAR_ENGINE_OPTIONS"),
    }


def _is_true(value: Any) -> bool:
    return str(value).lower() == "true"
