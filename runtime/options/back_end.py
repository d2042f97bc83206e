"""The keys of PopTorch's back end that change results. Each is a second way to one of our settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...compiler.ir.training import Recomputation
from ...tiles.errors import SettingError
from ...tiles.numbers import FLOAT, HALF, DType

_PARTIALS = {"half": HALF, "float": FLOAT}
_RECOMPUTATIONS: tuple[Recomputation, ...] = ("none", "checkpoints", "norms", "checkpoints", "checkpoints")
# PopTorch sets these itself, and cuts a call's batch by its own values.
_BATCH_SETTERS = {
    "enableReplicatedGraphs": "replicationFactor",
    "replicatedGraphCount": "replicationFactor",
    "enableGradientAccumulation": "Training.gradientAccumulation",
    "accumulationFactor": "Training.gradientAccumulation",
}


@dataclass(frozen=True)
class BackEndSettings:
    """None where no key says anything."""

    conv_partials: DType | None
    matmul_partials: DType | None
    rounds_stochastically: bool | None
    checks_floats: bool | None
    is_synthetic: bool | None
    recomputation: Recomputation | None
    ignored: tuple[str, ...]


def back_end_settings(
    popart: Mapping[str, Any], engine: Mapping[str, Any], replicas: int, accumulation: int | None
) -> BackEndSettings:
    """`accumulation` is None for inference."""
    popart = {key: value for key, value in popart.items() if key != "engineOptions"}
    engine = dict(engine)
    for (key, setter), ours in zip(
        _BATCH_SETTERS.items(),
        (replicas > 1, replicas, (accumulation or 1) > 1, accumulation or 1),
        strict=True,
    ):
        if popart.pop(key, ours) != ours:
            raise SettingError(f"_Popart.set({key!r}, ...) disagrees with {setter}. Use only that setter.")

    def flag(popart_key: str, engine_key: str = "") -> bool | None:
        value = engine.pop(engine_key, popart.pop(popart_key, None))
        return (
            None if value is None else str(value).lower() == "true" if isinstance(value, str) else bool(value)
        )

    def partials(key: str) -> Any:
        """From a dict of options, whose others stay ignored."""
        if not isinstance(popart.get(key), Mapping):
            return None
        rest = dict(popart[key])
        value = rest.pop("partialsType", None)
        if not rest:
            del popart[key]
        return value

    matmul = popart.pop("partialsTypeMatMuls", None)
    return BackEndSettings(
        _partials_type(partials("convolutionOptions")),
        _partials_type(partials("matmulOptions") or matmul),
        flag("enableStochasticRounding", "prng.enableStochasticRounding"),
        flag("enableFloatingPointChecks", "debug.floatPointOpException"),
        flag("syntheticDataMode"),
        _recomputation(popart.pop("autoRecomputation", None)) if accumulation else None,
        (*(f"_Popart.{key}" for key in popart), *(f"engine option {key}" for key in engine)),
    )


def _partials_type(name: Any) -> DType | None:
    if name and str(name).lower() not in _PARTIALS:
        raise SettingError(f'A partials type in _Popart.set must be "half" or "float", not {name!r}.')
    return _PARTIALS[str(name).lower()] if name else None


def _recomputation(number: Any) -> Recomputation | None:
    if number is not None and number not in range(len(_RECOMPUTATIONS)):
        raise SettingError(
            f"autoRecomputation takes a popart.RecomputationType, from 0 to 4, not {number!r}."
        )
    return None if number is None else _RECOMPUTATIONS[int(number)]
