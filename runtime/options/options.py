"""Options itself."""

from __future__ import annotations

import copy
import json
import numbers
import operator
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import torch

from ...tiles.errors import Error, SettingError
from ...tiles.limits import MOST_CHIPS
from ...tiles.target import Target
from . import subgroups
from .enums import CommGroupType, ConnectionType, OutputMode, SyncPattern
from .file import apply_file
from .group import FrozenOptionsError, OptionGroup, Setting, at_least_one, require_type
from .plans import forced_plan
from .strategies import ExecutionStrategy, PipelinedExecution

PRESET_OF_VERSION = {1: "mk1", 2: "mk2", 21: "c600"}

_NONE = type(None)


class OutputRule(NamedTuple):
    mode: OutputMode
    period: int  # for EveryN


def _check_chips(chips: int | str | None) -> None:
    if chips not in (None, "auto") and not (type(chips) is int and 1 <= chips <= MOST_CHIPS):
        raise SettingError(f'The number of chips must be from 1 to {MOST_CHIPS}, or "auto", not {chips!r}.')


class Options(OptionGroup):
    """Setters return the object that they belong to, so calls chain. Values are readable in snake case."""

    enableAutoMultiConv = Setting("auto_multi_conv", bool, False, has_effect=True, omitted=(True,))
    deviceIterations = Setting("device_iterations", int, 1, has_effect=True, check=at_least_one)
    replicationFactor = Setting("replication_factor", int, 1, has_effect=True, check=at_least_one)
    setChips = Setting("chips", (int, str, _NONE), has_effect=True, check=_check_chips)
    setTensorParallel = Setting("tensor_parallel", int, 1, has_effect=True, check=at_least_one)
    enableWeightStreaming = Setting("weight_streaming", bool, False, has_effect=True, omitted=(True,))
    setExecutionStrategy = Setting("execution_strategy", ExecutionStrategy, has_effect=True)
    enableOverlappedIO = Setting("overlapped_io", bool, False, has_effect=True, omitted=(True,))
    enableSyntheticData = Setting("synthetic_data", bool, False, has_effect=True)
    connectionType = Setting("connection_type", ConnectionType, ConnectionType.Always, has_effect=True)
    updatableNamedBuffers = Setting("updatable_named_buffers", (list, tuple), (), has_effect=True)
    enableExecutableCaching = Setting("executable_cache", (str, os.PathLike, _NONE), has_effect=True)
    modelName = Setting("model_name", str, "inference", has_effect=True)
    logCycleCount = Setting("log_cycle_count", bool, False, has_effect=True)
    useIpuModel = Setting("use_model", bool, None, has_effect=True)
    relaxOptimizerAttributesChecks = Setting(
        "_relax_optimizer_checks", bool, False, has_effect=True, omitted=(True,)
    )

    # Accepted for PopTorch's sake. A profile lists those that were set.
    autoRoundNumIPUs = Setting("auto_round_num_ipus", bool, False, omitted=(True,))
    disableModuleNamescope = Setting("module_namescope_disabled", bool, False, omitted=(True,))
    enableStableNorm = Setting("stable_norm", bool, False)
    logDir = Setting("log_dir", (str, os.PathLike), ".")
    maxRepeatLogs = Setting("max_repeat_logs", (int, _NONE))
    showCompilationProgressBar = Setting("show_compilation_progress_bar", bool, False, omitted=(True,))
    syncPattern = Setting("sync_pattern", SyncPattern, SyncPattern.Full)
    useIpuId = Setting("ipu_id", int)

    def __init__(self) -> None:
        super().__init__(
            _chosen_target=None,
            execution_strategy=PipelinedExecution(),
            available_memory_proportion={},
            output_mode=OutputMode.Default,
            output_return_period=1,
            random_seed=None,
            anchored_tensors={},
            disallowed_ops=(),
            _forced_plans={},
            location_excludes=(),
            profile_dir=None,
            input_replica_grouping=None,
            broadcast_buffers=True,
            _asks_for_broadcast=False,
        )
        self.Precision = subgroups.PrecisionOptions()
        self.Training = subgroups.TrainingOptions()
        self.Distributed = subgroups.DistributedOptions()
        self.TensorLocations = subgroups.TensorLocationOptions()
        self.Jit = subgroups.JitOptions()
        self._Popart = subgroups.PopartOptions()

    @property
    def _popart(self) -> subgroups.PopartOptions:
        return self._Popart

    @property
    def _execution_strategy(self) -> ExecutionStrategy:
        strategy: ExecutionStrategy = self.execution_strategy
        return strategy

    @property
    def target(self) -> Target:
        return self._chosen_target or Target.load()

    def setTarget(self, target: Target | str | os.PathLike[str]) -> Self:
        """A `Target`, a preset's name (mk1, mk2, bow, c600), or the path of a TOML file."""
        return self._set("_chosen_target", target if isinstance(target, Target) else Target.load(target))

    def disallowOps(self, *ops: str) -> Self:
        """Model a chip that lacks some ops, named as in "aten::select"."""
        for op in ops:
            namespace, _, name = str(op).partition("::")
            if not (namespace and name and hasattr(getattr(torch.ops, namespace), name)):
                raise SettingError(f'There is no op {op!r}. Name one as in "aten::select".')
        return self._set("disallowed_ops", (*self.disallowed_ops, *ops))

    def forcePlan(self, op_name: str, plan: Mapping[str, Any] | None) -> Self:
        """Use one of `executor.plans(op_name)`, or a split written by hand. None leaves it to the planner."""
        if not (isinstance(op_name, str) and op_name and isinstance(plan, Mapping | None)):
            raise SettingError(
                'Give an op\'s name and a dict, as in forcePlan("fc/matmul", {"split": {"batch": 4}}).'
            )
        plans = {name: own for name, own in self._forced_plans.items() if name != op_name}
        return self._set(
            "_forced_plans", plans | ({} if plan is None else {op_name: forced_plan(op_name, plan)})
        )

    def useOfflineIpuTarget(self, ipu_version: int = 2) -> Self:
        """Compile for that generation of chip, and refuse to run."""
        if ipu_version not in PRESET_OF_VERSION:
            raise SettingError(f"The IPU version must be 1, 2 or 21, not {ipu_version!r}.")
        return self.setTarget(PRESET_OF_VERSION[ipu_version]).connectionType(ConnectionType.Never)

    def setAvailableMemoryProportion(self, available_memory_proportion: Mapping[str, float]) -> Self:
        """The share of a tile that one convolution or matmul may use for temporaries, as `{"IPU0": 0.6}`."""
        example = 'as in setAvailableMemoryProportion({"IPU0": 0.3})'
        if not isinstance(available_memory_proportion, Mapping):
            raise SettingError(f"Give a memory proportion for each chip, {example}.")
        proportions: dict[int, float] = {}
        for key, share in available_memory_proportion.items():
            if not (chip := re.fullmatch(r"IPU(\d+)", str(key))):
                raise SettingError(f"Invalid key {key!r}: name a chip, {example}.")
            if not isinstance(share, numbers.Real) or not 0 <= float(share) <= 1:
                raise SettingError(
                    f"The memory proportion of {key} must be a number from 0 to 1, not {share!r}."
                )
            proportions[int(chip[1])] = float(share)
        return self._set("available_memory_proportion", proportions)

    def outputMode(self, output_mode: OutputMode, output_return_period: int | None = None) -> Self:
        """Which iterations' results a call returns: All, the Final one, their Sum, or EveryN."""
        mode, period = _output_rule(output_mode, output_return_period)
        return self._set("output_mode", mode)._set("output_return_period", period)

    def defaultOutputMode(self) -> bool:
        """Whether the output mode is left to the executor."""
        return self.output_mode is OutputMode.Default

    def anchorTensor(
        self,
        short_name: str,
        long_name: str,
        output_mode: OutputMode | None = None,
        output_return_period: int = 1,
    ) -> Self:
        """Also return the tensor `long_name`, through the executor's `getAnchoredTensor(short_name)`."""
        rule = None if output_mode is None else _output_rule(output_mode, output_return_period)
        return self._set("anchored_tensors", {**self.anchored_tensors, short_name: (long_name, rule)})

    def randomSeed(self, random_seed: int) -> Self:
        """Seeds stochastic rounding, and also torch's own generator."""
        require_type("randomSeed", random_seed, int)
        self._set("random_seed", random_seed)
        torch.manual_seed(random_seed)
        return self

    def enableProfiling(self, profile_dir: str | os.PathLike[str] | None = None) -> Self:
        """Each compile writes a report to `<profile_dir>/<model name>/`, also if the model does not fit."""
        require_type("enableProfiling", profile_dir, str, os.PathLike, _NONE)
        return self._set("profile_dir", os.fspath(profile_dir or "."))

    def inputReplicaGrouping(self, input_group_size: int, input_group_type: Any) -> Self:
        """The replicas of a group get the same micro-batch."""
        require_type("inputReplicaGrouping", input_group_size, int)
        at_least_one(input_group_size)
        if input_group_type not in list(CommGroupType):
            raise SettingError(f"inputReplicaGrouping takes a CommGroupType, not {input_group_type!r}.")
        return self._set("input_replica_grouping", (input_group_size, CommGroupType(input_group_type)))

    def _input_groups(self) -> tuple[int, ...]:
        """For each replica, which of an iteration's micro-batches it gets."""
        size, kind = self.input_replica_grouping or (1, CommGroupType.NoGrouping)
        replicas = self.replication_factor
        implied = {CommGroupType.All: replicas, CommGroupType.NoGrouping: 1}.get(kind, size)
        if replicas % size or size != implied:
            raise SettingError(
                f"inputReplicaGrouping({size}, CommGroupType.{kind.name}) does not suit {replicas} replicas. "
                "Give a size that divides the replication factor, with Consecutive or Orthogonal."
            )
        is_strided = kind == CommGroupType.Orthogonal
        return tuple(n % (replicas // size) if is_strided else n // size for n in range(replicas))

    def broadcastBuffers(self, broadcast_buffers: bool = True) -> Self:
        """Each replica has its own changed buffers. To ask for shared ones is an error, as in PopTorch."""
        require_type("broadcastBuffers", broadcast_buffers, bool)
        return self._set("broadcast_buffers", broadcast_buffers)._set(
            "_asks_for_broadcast", broadcast_buffers
        )

    def appendToLocationExcludes(self, *excludes: str) -> Self:
        return self._set(
            "location_excludes", (*self.location_excludes, *excludes), "appendToLocationExcludes"
        )

    def sourceLocationExcludes(self, excludes: list[str]) -> Self:
        require_type("sourceLocationExcludes", excludes, list, tuple)
        return self._set("location_excludes", tuple(excludes), "sourceLocationExcludes")

    def from_json(self, string: str) -> Self:
        """Apply a JSON object from each setter's dotted name to its argument, or to a list of them."""
        require_type("from_json", string, str)
        try:
            calls = json.loads(string)
        except ValueError as error:
            raise SettingError(f"The options for from_json are not valid JSON: {error}.") from None
        if not isinstance(calls, dict):
            raise SettingError('from_json takes a JSON object, as in {"deviceIterations": 4}.')
        self._apply_calls(calls, "JSON")
        return self

    def _apply_calls(self, calls: Mapping[str, Any], source: str) -> None:
        """All of them apply, or none."""
        for options in (self.clone(), self):
            for name, value in calls.items():
                try:
                    if "__" in name:
                        raise AttributeError("it is not a setter")
                    operator.attrgetter(name)(options)(*(value if isinstance(value, list) else [value]))
                except FrozenOptionsError:
                    raise
                except (AttributeError, TypeError, Error) as error:
                    raise Error(f"Cannot apply {name} from {source}: {error}") from None

    def toDict(self) -> dict[str, Any]:
        """A copy of all values, those of the groups and the keys of `_Popart.set` included."""
        groups = (self, self.Precision, self.Training, self.Distributed, self.TensorLocations, self.Jit)
        values = {name: x for group in groups for name, x in group._values.items() if name[0] != "_"}
        return copy.deepcopy({**self._Popart.options, **values, "target": self.target})

    def loadFromFile(self, filepath: str | os.PathLike[str]) -> Self:
        """Apply a file with one setter call on each line. It is parsed, and never executed."""
        apply_file(self, filepath)
        return self

    def clone(self) -> Self:
        """A copy that can be changed, also if these options are frozen."""
        return copy.deepcopy(self)


def _output_rule(mode: OutputMode, period: int | None) -> OutputRule:
    require_type("outputMode", mode, OutputMode)
    if mode != OutputMode.EveryN:
        return OutputRule(mode, 1)
    if not isinstance(period, int) or period < 1:
        raise SettingError(f"OutputMode.EveryN needs a positive output_return_period, not {period!r}.")
    return OutputRule(mode, period)


def on_every_chip(memory_proportion: float) -> dict[str, float]:
    return {f"IPU{chip}": memory_proportion for chip in range(MOST_CHIPS)}
