"""Config: what a set of options means for one compile, as plain values."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...compiler.frontend.dtypes import TILE_TYPES
from ...compiler.settings import Settings
from ...tiles.errors import Error
from ...tiles.target import Target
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
    computes_in_half: bool = False  # while float32 goes in and out


def checked_options(options: Options | None) -> Options:
    """A frozen copy, which suits inference on one chip."""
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
    if options.replication_factor > 1:
        raise Error("replicationFactor needs several chips, which tilesim does not simulate. Leave it at 1.")
    settings = Settings(
        target or options.target,
        options.available_memory_proportion.get(0, Settings.memory_proportion),
        TILE_TYPES[options.Precision.partials_type],
        options.Precision.stochastic_rounding,
        options.auto_multi_conv,
        frozenset(options.disallowed_ops),
    )
    engine = _engine_options(options)
    reports = _is_true(engine.get(_REPORT))
    outputs = OutputRule(options.output_mode, options.output_return_period)
    unused = [f"setAvailableMemoryProportion for IPU{n}" for n in options.available_memory_proportion if n]
    unused += [f"engine option {key}" for key in engine if key not in (_REPORT, _DIRECTORY, _OVERFLOW)]
    return Config(
        settings,
        options.device_iterations,
        outputs,
        {short: (long, rule or outputs) for short, (long, rule) in options.anchored_tensors.items()},
        tuple(options.updatable_named_buffers),
        options.synthetic_data,
        Path(str(engine.get(_DIRECTORY, "."))) / options.model_name if reports else None,
        _is_true(engine.get(_OVERFLOW)),
        (*options._ignored_settings(), *unused),
        Path(options.executable_cache) if options.executable_cache else None,
    )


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
