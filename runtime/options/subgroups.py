"""The groups inside Options, and the small objects that their setters take."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch

from ...tiles.errors import SettingError, SettingValueError
from .enums import MeanReductionStrategy, ReductionType
from .group import OptionGroup, Setting, at_least_one, require_type


def _check_partials(dtype: Any) -> None:
    if dtype is not torch.float and dtype is not torch.half:
        raise SettingValueError(f"The partials type must be torch.float or torch.half, not {dtype!r}.")


def _check_reduction(kind: Any) -> None:
    if kind is not ReductionType.Mean and kind is not ReductionType.Sum:
        raise SettingValueError(
            f"The reduction must be ReductionType.Mean or ReductionType.Sum, not {kind!r}."
        )


def _check_no_tracing(traces: bool) -> None:
    if traces:
        raise SettingValueError(
            "Jit.traceModel(True) is not supported: models are always captured by export."
        )


def _check_io_tiles(count: int) -> None:
    if count % 2 or not 32 <= count <= 192:
        raise SettingError("numIOTiles must be an even number between 32 and 192.")


def _paths(setter: str, paths: Any) -> tuple[str, ...]:
    if not isinstance(paths, list | tuple | set) or not all(isinstance(path, str) for path in paths):
        raise SettingValueError(f'{setter} skips a list of module paths, as in ["lm_head"], not {paths!r}.')
    return tuple(sorted(paths))


class PrecisionOptions(OptionGroup):
    setPartialsType = Setting("partials_type", object, torch.float, has_effect=True, check=_check_partials)
    enableStochasticRounding = Setting("stochastic_rounding", bool, False, has_effect=True)
    enableFloatingPointExceptions = Setting("floating_point_exceptions", bool, False, has_effect=True)
    halfFloatCasting = Setting("half_float_casting", object)
    runningStatisticsAlwaysFloat = Setting("running_statistics_always_float", bool, True)

    def __init__(self) -> None:
        super().__init__(_float8=None, _weight_type=None)

    def enableFloat8(
        self,
        enabled: bool = True,
        skip: Sequence[str] = (),
        *,
        dtype: torch.dtype = torch.float8_e4m3fnuz,
        activation_exponent: int = 0,
        weight_exponent: int = 0,
    ) -> Self:
        """Round the operands of convolutions and matmuls to `dtype` times two to the power of an exponent."""
        require_type("enableFloat8", enabled, bool)
        if dtype is not torch.float8_e4m3fnuz and dtype is not torch.float8_e5m2fnuz:
            raise SettingValueError(
                f"The tiles multiply torch.float8_e4m3fnuz and torch.float8_e5m2fnuz, not {dtype!r}."
            )
        for exponent in (activation_exponent, weight_exponent):
            require_type("enableFloat8", exponent, int)
            if not -32 <= exponent <= 31:
                raise SettingValueError(f"The exponent of a float8 scale is from -32 to 31, not {exponent}.")
        own = dtype, activation_exponent, weight_exponent, _paths("enableFloat8", skip)
        return self._set("_float8", own if enabled else None)

    def setWeightType(self, dtype: str | torch.dtype | None, skip: Sequence[str] = ()) -> Self:
        """Store the weights of layers as "int8" or "int4" with scales, or with None as the model has them."""
        name = str(dtype).lower().removeprefix("torch.")
        if dtype is not None and name not in ("int8", "int4"):
            raise SettingValueError(f'The weight type must be "int8", "int4" or None, not {dtype!r}.')
        return self._set("_weight_type", None if dtype is None else (name, _paths("setWeightType", skip)))


class TrainingOptions(OptionGroup):
    gradientAccumulation = Setting("gradient_accumulation", int, 1, has_effect=True, check=at_least_one)
    accumulationAndReplicationReductionType = Setting(
        "accumulation_and_replication_reduction_type", object, ReductionType.Mean, check=_check_reduction
    )
    setAutomaticLossScaling = Setting("automatic_loss_scaling", bool, False)
    enableRecomputation = Setting("recomputation", bool, None, omitted=(True,))
    setConvolutionDithering = Setting("convolution_dithering", bool, False)
    setMeanAccumulationAndReplicationReductionStrategy = Setting(
        "mean_accumulation_and_replication_reduction_strategy",
        MeanReductionStrategy,
        MeanReductionStrategy.Post,
    )

    @property
    def meanAccumulationAndReplicationReductionStrategy(self) -> MeanReductionStrategy:
        return MeanReductionStrategy(self.mean_accumulation_and_replication_reduction_strategy)


class JitOptions(OptionGroup):
    traceModel = Setting("trace_model", bool, False, check=_check_no_tracing)


class DistributedOptions(OptionGroup):
    """Only the DataLoader looks at these, to take its share of a data set."""

    def __init__(self) -> None:
        super().__init__(processId=0, numProcesses=1)

    def configureProcessId(self, process_id: int, num_processes: int) -> Self:
        for value in (process_id, num_processes):
            require_type("configureProcessId", value, int)
        if not 0 <= process_id < num_processes:
            raise SettingError(f"There is no process {process_id} among {num_processes}.")
        return self._set("processId", process_id)._set("numProcesses", num_processes)

    def setEnvVarNames(self, var_num_processes: str, var_process_id: str) -> Self:
        """Read the number of processes and this one's from these variables. Unset, they are 1 and 0."""
        for name in (var_num_processes, var_process_id):
            require_type("setEnvVarNames", name, str)
        try:
            processes, rank = (
                int(os.environ.get(var_num_processes) or 1),
                int(os.environ.get(var_process_id) or 0),
            )
            return self.configureProcessId(rank, processes)
        except (ValueError, SettingError) as error:
            raise SettingError(f"Cannot apply {var_process_id} and {var_num_processes}: {error}") from None

    def disable(self) -> Self:
        return self.configureProcessId(0, 1)


class TensorLocationSettings(OptionGroup):
    useOnChipStorage = Setting("on_chip", bool, True, has_effect=True, omitted=(True,))
    useReplicatedTensorSharding = Setting(
        "replicated_tensor_sharding", bool, False, has_effect=True, omitted=(True,)
    )
    useIOTilesToLoad = Setting("io_tiles_to_load", bool, None, has_effect=True, omitted=(True,))
    useIOTilesToStore = Setting("io_tiles_to_store", bool, False, omitted=(True,))
    minElementsForOffChip = Setting("min_elements_for_off_chip", int, 2, has_effect=True)
    minElementsForReplicatedTensorSharding = Setting(
        "min_elements_for_replicated_tensor_sharding", int, 8192, has_effect=True
    )


class TensorLocationOptions(OptionGroup):
    setWeightLocation = Setting("weight_location", TensorLocationSettings, has_effect=True)
    setActivationLocation = Setting("activation_location", TensorLocationSettings, has_effect=True)
    setOptimizerLocation = Setting("optimizer_location", TensorLocationSettings, has_effect=True)
    setAccumulatorLocation = Setting("accumulator_location", TensorLocationSettings, has_effect=True)
    numIOTiles = Setting("io_tiles", int, 0, has_effect=True, check=_check_io_tiles)


class PopartOptions(OptionGroup):
    """Tuning for PopTorch's back end, which is not ours. `back_end.py` reads the keys that matter."""

    def __init__(self) -> None:
        super().__init__(options={}, patterns={})

    def set(self, key: str, value: Any) -> Self:
        require_type("set", key, str)
        return self._set("options", {**self.options, key: value})

    def setEngineOptions(self, engine_options: Mapping[str, Any]) -> Self:
        require_type("setEngineOptions", engine_options, Mapping)
        return self.set("engineOptions", dict(engine_options))

    def setPatterns(self, patterns: Mapping[str, bool], level: int = 2) -> Self:
        require_type("setPatterns", patterns, Mapping)
        return self._set("patterns", dict(patterns), ignored_as="setPatterns")
