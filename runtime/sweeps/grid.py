"""The points of a sweep: every combination of its axes' values."""

import itertools
import json
import math
import os
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...compiler.frontend import TILE_TYPES
from ...compiler.ir.training import Optimizer
from ...tiles.errors import Error
from ...tiles.target import Target
from ..execution.optimizers import structure_of
from ..options.options import Options, on_every_chip
from ..trainers import named_optimizer
from .axes import TARGET_FIELDS, axis_name, checked_value
from .fingerprint import fingerprint

MOST_POINTS = 10_000
_TARGET_AXES = (*TARGET_FIELDS, "topology")


@dataclass(frozen=True, eq=False)
class Point:
    values: Mapping[str, Any]  # by axis
    shown: Mapping[str, Any]  # the same, with a name in place of a Target
    key: str  # what a journal knows it by

    def options(self, base: Options) -> Options:
        options, values = base.clone(), self.values
        fields = {name: value for name, value in values.items() if name in _TARGET_AXES}
        options.setTarget((values.get("target") or base.target).replace(**fields))
        if "memory_proportion" in values:
            options.setAvailableMemoryProportion(on_every_chip(values["memory_proportion"]))
        if "partials" in values:
            options.Precision.setPartialsType(getattr(torch, values["partials"]))
        if "precision" in values and (values["precision"] != "float8" or not base.Precision._float8):
            options.Precision.enableFloat8(values["precision"] == "float8")
        if "weights" in values:
            skipped = base.Precision._weight_type[1] if base.Precision._weight_type else ()
            options.Precision.setWeightType(
                None if values["weights"] == "none" else values["weights"], skipped
            )
        if "chips" in values:
            options.setChips(values["chips"])
        if "tensor_parallel" in values:
            options.setTensorParallel(values["tensor_parallel"])
        if "weight_streaming" in values:
            options.enableWeightStreaming(values["weight_streaming"])
        if "replicas" in values:
            options.replicationFactor(values["replicas"])
        if "iterations" in values:
            options.deviceIterations(values["iterations"])
        if "accumulation" in values:
            options.Training.gradientAccumulation(values["accumulation"])
        if "recomputation" in values:
            options.Training.enableRecomputation(values["recomputation"])
            options._Popart.set("autoRecomputation", None)  # it would overrule that
        return options

    def float_type(self, present: Set[torch.dtype]) -> torch.dtype | None:
        """To convert a model to, if that changes anything. One with products in float8 is otherwise half."""
        name = self.values.get("precision")
        dtype = getattr(torch, name.replace("float8", "float16")) if name else None
        return None if present <= {dtype} else dtype

    def optimizer(self, base: Optimizer) -> Optimizer:
        """Another kind trains the same groups of parameters."""
        if "optimizer" in self.values:
            groups = [{"params": [torch.empty(0)]} for _ in base.groups]
            other = named_optimizer(self.values["optimizer"], groups)
            base = structure_of(other, [group.names for group in base.groups])
        if "state_type" not in self.values:
            return base
        dtype = TILE_TYPES[getattr(torch, self.values["state_type"])]
        return replace(base, accumulator_type=dtype, first_type=dtype, second_type=dtype)


def by_axis(vary: Mapping[str, Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for given, values in vary.items():
        if (name := axis_name(given)) in named:
            raise Error(f"The axis {name} is given twice. Put all of its values in one list.")
        named[name] = values
    return named


def checked_axes(vary: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Each axis under its own name, with its distinct values."""
    axes = {name: _listed(name, values) for name, values in by_axis(vary).items()}
    if not axes:
        raise Error("The sweep varies nothing. Give at least one axis, such as batch, with its values.")
    if (count := math.prod(map(len, axes.values()))) > MOST_POINTS:
        sizes = " x ".join(f"{len(values):,} of {name}" for name, values in axes.items())
        raise Error(
            f"The sweep has {count:,} points ({sizes}), and the limit is {MOST_POINTS:,}. Give fewer values."
        )
    return {
        name: list(dict.fromkeys(checked_value(name, value) for value in values))
        for name, values in axes.items()
    }


def points_of(axes: Mapping[str, list[Any]]) -> list[Point]:
    """The last axis varies fastest."""
    names = _target_names(axes.get("target", []))
    prints = {target: fingerprint(target) for target in names}

    def point(values: dict[str, Any]) -> Point:
        shown = {name: names.get(value, value) for name, value in values.items()}
        exact = {name: prints.get(value, value) for name, value in values.items()}
        return Point(values, shown, json.dumps(exact, sort_keys=True))

    return [point(dict(zip(axes, values, strict=True))) for values in itertools.product(*axes.values())]


def _listed(name: str, values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str | bytes | os.PathLike | Mapping) or not isinstance(values, Iterable):
        return [values]
    listed = list(itertools.islice(values, MOST_POINTS + 1))
    if not listed:
        raise Error(f"The axis {name} has no values. Give it some, or leave it out.")
    if len(listed) > MOST_POINTS:
        raise Error(f"The axis {name} alone passes the limit of {MOST_POINTS:,} points. Give fewer values.")
    return listed


def _target_names(targets: list[Target]) -> dict[Target, str]:
    """`replace` keeps a chip's name, so namesakes also say how they differ."""
    names = {}
    for name in {target.name for target in targets}:
        namesakes = [target for target in targets if target.name == name]
        fields = [field for field in _TARGET_AXES if len({getattr(t, field) for t in namesakes}) > 1]
        for target in namesakes:
            names[target] = " ".join([name, *(f"{field}={getattr(target, field)}" for field in fields)])
    return names
