"""Turns options, and the environment's variables, into the compiler's settings."""

import json
import os
from pathlib import Path
from typing import Any

from ...compiler.executable import Executable
from ...compiler.frontend import TILE_TYPES
from ...compiler.ir.training import Optimizer, Recomputation, Training
from ...compiler.passes.outputs import period_of, total_name
from ...compiler.settings import Batching, Float8, IntegerWeights, Location, OutputPolicy, Settings
from ...tiles.errors import Error, SettingError
from ...tiles.limits import MOST_CHIPS, MOST_TRIPS, require_possible_system
from ...tiles.program.steps import Category, with_members
from ...tiles.target import Target
from .back_end import back_end_settings
from .enums import MeanReductionStrategy, OutputMode, ReductionType
from .options import Options, OutputRule
from .phases import PhasedExecution
from .subgroups import TensorLocationSettings

_REPORT, _DIRECTORY, _OVERFLOW = "autoReport.all", "autoReport.directory", "debug.allowOutOfMemory"
# These have no effect on inference.
_TRAINING_SETTERS = (
    "enableStableNorm",
    "Training.accumulationAndReplicationReductionType",
    "Training.enableRecomputation",
    "Training.setAutomaticLossScaling",
    "Training.setMeanAccumulationAndReplicationReductionStrategy",
)


def checked_options(options: Options | None, trains: bool = False) -> Options:
    """A frozen copy."""
    if options is not None and not isinstance(options, Options):
        raise Error(
            f"Expected poptorch.Options or tilesim.Options as the options, not {type(options).__name__}."
        )
    options = (options or Options()).clone()
    if options.Training.gradient_accumulation != 1 and not trains:
        raise Error(
            "You must set poptorch.Options().Training.gradientAccumulation to 1 or leave it as its default "
            "value (1) when running a poptorch.inferenceModel()."
        )
    options._freeze()
    return options


def settings_of(
    options: Options, target: Target | None = None, optimizer: Optimizer | None = None
) -> Settings:
    """With an optimizer, those of training."""
    target, io_tiles = target or options.target, options.TensorLocations.io_tiles
    if io_tiles >= target.tiles:
        raise SettingError(f"numIOTiles({io_tiles}) leaves none of the {target.tiles} tiles to compute on.")
    shards = options.tensor_parallel
    chips = options.chips if isinstance(options.chips, int) else shards
    if chips % shards:
        sizes = ", ".join(str(size) for size in range(1, chips + 1) if chips % size == 0)
        raise SettingError(
            f"setChips({chips}) cannot be divided into groups of setTensorParallel({shards}). "
            f"These sizes would work: {sizes}."
        )
    require_possible_system(chips * options.replication_factor, target.tiles, target.tile_bytes)
    accumulation = options.Training.gradient_accumulation
    if options.device_iterations * accumulation > MOST_TRIPS:
        raise SettingError(f"A call has at most {MOST_TRIPS:,} device iterations, times their accumulation.")
    if optimizer and (options.Precision._float8 or options.Precision._weight_type):
        raise SettingError("enableFloat8 and setWeightType are for inference. Train in float16 or bfloat16.")
    proportions = options.available_memory_proportion
    first = proportions.get(0, Settings.memory_proportion)
    # With the automatic split, the user cannot know how many chips there will be.
    unnamed = first if options.chips else Settings.memory_proportion
    engine, groups = _engine_options(options), options._input_groups()
    others = {key: value for key, value in engine.items() if key not in (_REPORT, _DIRECTORY, _OVERFLOW)}
    back_end = back_end_settings(
        options._Popart.options, others, options.replication_factor, accumulation if optimizer else None
    )
    is_final = optimizer and options.output_mode == OutputMode.Default
    outputs = _policy(
        OutputRule(OutputMode.Final if is_final else options.output_mode, options.output_return_period)
    )
    name = "training" if optimizer and options.model_name == "inference" else options.model_name
    ignored = [own for own in options._ignored_settings() if not (optimizer and own in _TRAINING_SETTERS)]
    locations = _locations(options)
    ignored += dict.fromkeys(name for own in locations.values() for name in own._ignored_settings())
    ignored += [
        f"TensorLocations.set{kind.title()}Location"
        for kind in ("activation", "optimizer", "accumulator")
        if not optimizer and getattr(options.TensorLocations, f"{kind}_location")
    ]
    anchors = options.anchored_tensors.items()
    reports = _is_true(engine.get(_REPORT))
    return Settings(
        target,
        memory_proportion=first,
        later_proportions=tuple(proportions.get(chip, unnamed) for chip in range(1, MOST_CHIPS)),
        given_proportions=proportions,
        partials=TILE_TYPES[options.Precision.partials_type],
        conv_partials=back_end.conv_partials,
        matmul_partials=back_end.matmul_partials,
        rounds_stochastically=_first_given(
            back_end.rounds_stochastically, options.Precision.stochastic_rounding
        ),
        groups_convolutions=options.auto_multi_conv,
        forced_plans=options._forced_plans,
        disallowed_ops=frozenset(options.disallowed_ops),
        has_stable_norms=options.stable_norm or not optimizer,
        checks_floats=_first_given(back_end.checks_floats, options.Precision.floating_point_exceptions),
        float8=_float8(options, target),
        integer_weights=_integer_weights(options),
        training=_training(options, optimizer, back_end.recomputation) if optimizer else None,
        batching=Batching(
            options.device_iterations * accumulation,
            options.replication_factor,
            groups if len(set(groups)) < len(groups) else (),
        ),
        outputs=outputs,
        anchors={short: (long, _policy(rule) if rule else outputs) for short, (long, rule) in anchors},
        updatable_buffers=tuple(options.updatable_named_buffers),
        broadcasts_buffers=options._asks_for_broadcast,
        is_synthetic=_first_given(back_end.is_synthetic, options.synthetic_data),
        io_tiles=io_tiles,
        overlaps_all=options.overlapped_io,
        chips=options.chips,
        stages=options.execution_strategy._rules(),
        shards=shards,
        recomputes_stages=back_end.recomputation is None and options.Training.recomputation is None,
        locations={category: _location(own) for category, own in locations.items()},
        streams_weights=options.weight_streaming,
        cache_folder=Path(options.executable_cache) if options.executable_cache else None,
        report_folder=Path(str(engine.get(_DIRECTORY, "."))) / name if reports else None,
        allows_overflow=_is_true(engine.get(_OVERFLOW)),
        ignored=(*ignored, *back_end.ignored, *options.execution_strategy._ignored),
    )


def _float8(options: Options, target: Target) -> Float8 | None:
    if options.Precision._float8 is None:
        return None
    if not target.amp_units_float8:
        raise SettingError(
            f'{target.name} has no float8 arithmetic. Use the target "c600", or one whose '
            "amp_units_float8 is above 0."
        )
    if options.Precision._weight_type:
        raise SettingError("enableFloat8 already stores weights as float8. Leave out setWeightType.")
    dtype, *rest = options.Precision._float8
    return Float8(TILE_TYPES[dtype], *rest)


def _integer_weights(options: Options) -> IntegerWeights | None:
    name, skipped = options.Precision._weight_type or (None, ())
    return IntegerWeights(int(name.removeprefix("int")), skipped) if name else None


def _locations(options: Options) -> dict[Category, TensorLocationSettings]:
    kinds: dict[Category, str] = {
        "weight": "weight",
        "stash": "activation",
        "optimizer_state": "optimizer",
        "accumulator": "accumulator",
    }
    is_phased = isinstance(options.execution_strategy, PhasedExecution)
    default = TensorLocationSettings().useOnChipStorage(False) if is_phased else None
    return {
        category: own
        for category, kind in kinds.items()
        if (own := getattr(options.TensorLocations, f"{kind}_location") or default)
    }


def _location(own: TensorLocationSettings) -> Location:
    return Location(
        None if own.on_chip else own.min_elements_for_off_chip,
        own.min_elements_for_replicated_tensor_sharding if own.replicated_tensor_sharding else None,
        own.io_tiles_to_load is not False,
    )


def _training(options: Options, optimizer: Optimizer, recomputation: Recomputation | None) -> Training:
    own = options.Training
    is_running = own.meanAccumulationAndReplicationReductionStrategy == MeanReductionStrategy.Running
    return Training(
        optimizer,
        own.gradient_accumulation,
        averages=own.accumulation_and_replication_reduction_type == ReductionType.Mean,
        keeps_running_mean=is_running or optimizer.needs_running_mean,
        scales_automatically=own.automatic_loss_scaling,
        recomputation=recomputation or ("checkpoints" if own.recomputation else "none"),
    )


def _policy(rule: OutputRule) -> OutputPolicy:
    is_summed = rule.mode == OutputMode.Sum
    return OutputPolicy(None if is_summed or rule.mode == OutputMode.Final else rule.period, is_summed)


def require_honoured(options: Options, stored: Executable) -> None:
    """A stored program keeps its own settings. Options may leave them out, but not ask for others."""
    settings, program = (
        settings_of(options, None, stored.training.optimizer if stored.training else None),
        stored.program,
    )
    results = stored.outputs[: len(stored.result_types)]
    is_summed = any(total_name(index) in stored.totals for index in range(len(results)))
    contradicted = {
        "outputMode": options.output_mode != OutputMode.Default
        and (
            any(output.period != period_of(settings.outputs, program.iterations) for output in results)
            or is_summed != (settings.outputs.is_summed and program.iterations > 1)
        ),
        "inputReplicaGrouping": settings.batching.input_groups not in ((), stored.input_groups),
        "forcePlan": {plan.text for plan in settings.forced_plans.values()}
        - {op.forced_plan for op in with_members(program.ops)},
        "setTensorParallel": settings.shards not in (1, program.shards),
        "enableStochasticRounding": settings.rounds_stochastically > program.rounds_stochastically,
    }
    if names := [name for name, differs in contradicted.items() if differs]:
        raise SettingError(f"The executable was compiled with other options: {names[0]}. Compile it again.")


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
