"""System: the chips and the options that a case runs with."""

from dataclasses import dataclass

import torch

import tilesim
from support import chip

_OFF_CHIP = "tilesim.TensorLocationSettings().useOnChipStorage(False)"
_SHARDED = "useReplicatedTensorSharding().minElementsForReplicatedTensorSharding(4)"
# Those that change no result.
_SETTINGS = [
    f"TensorLocations.setWeightLocation({_OFF_CHIP})",
    "setExecutionStrategy(tilesim.ShardedExecution())",
    "enableAutoMultiConv()",
]
_TRAINING_SETTINGS = [
    *(
        f"TensorLocations.set{kind}Location({_OFF_CHIP})"
        for kind in ("Optimizer", "Accumulator", "Activation")
    ),
    f"TensorLocations.setOptimizerLocation({_OFF_CHIP}.{_SHARDED})",
    f"TensorLocations.setWeightLocation(tilesim.TensorLocationSettings().{_SHARDED})",
    *(f"Training.enableRecomputation({flag})" for flag in (True, True, False)),
]


@dataclass(frozen=True)
class System:
    chip: dict  # arguments of `support.chip`
    stages: int
    has_blocks: bool  # or else the split is automatic
    group: int
    replicas: int
    iterations: int
    accumulation: int
    weight_type: str | None
    float8: dict | None  # arguments of `enableFloat8`
    settings: tuple  # calls of other setters
    is_saved: bool

    @property
    def micro_batches(self):
        return self.iterations * self.accumulation * self.replicas

    def options(self):
        options = chip(**self.chip).deviceIterations(self.iterations).outputMode(tilesim.OutputMode.All)
        options.replicationFactor(self.replicas).setTensorParallel(self.group)
        options.Training.gradientAccumulation(self.accumulation)
        options.Precision.setWeightType(self.weight_type)
        if self.float8:
            options.Precision.enableFloat8(**self.float8)
        if self.stages > 1 and not self.has_blocks:
            options.setChips(self.stages * self.group)
        for setting in self.settings:
            eval(f"options.{setting}", {"options": options, "tilesim": tilesim})
        return options


def random_system(rng, trains):
    stages, group, replicas = (rng.choice([*[1] * ones, 2, 2, 3]) for ones in (7, 14, 14))
    has_blocks, narrow = (
        rng.random() < 0.5,
        None if trains else rng.choice([*[None] * 12, "int8", "int4", 8, 8]),
    )
    settings = [own for own in _SETTINGS + _TRAINING_SETTINGS * trains if rng.random() < 0.12]
    # A pipeline needs that many micro-batches. With fewer, its stages take turns.
    filling = 2 * stages - 1 if trains else stages
    count = rng.choice([1, 1, 3] if stages == 1 else [1, 2, filling, filling, filling + 1])
    if has_blocks and count < filling:
        settings.append("setExecutionStrategy(tilesim.ShardedExecution())")
    target = {
        "tiles": rng.randint(1, 1472 if rng.random() < 0.1 else 13),
        "proportion": rng.choice([0.6, 0.6, 2e-4, 0]),
        "preset": "c600" if narrow == 8 else rng.choice(["mk1", "mk2"]),
        "tile_bytes": 2**21 + rng.randint(0, 99),
    }
    if target["tiles"] > 32 and rng.random() < 0.4:
        settings += ["TensorLocations.numIOTiles(32)", f"enableOverlappedIO({rng.random() < 0.5})"]
    elif rng.random() < 0.08:
        target |= {"tiles": rng.randint(2, 4), "tile_bytes": rng.randint(2**15, 2**16) * (1 + trains)}
        settings.append("enableWeightStreaming()")
    float8 = {
        "dtype": rng.choice([torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]),
        "activation_exponent": rng.randint(-2, 2),
        "weight_exponent": rng.randint(-2, 2),
    }
    return System(
        target,
        stages,
        has_blocks,
        group,
        replicas,
        iterations=1 if trains else count,
        accumulation=count if trains else 1,
        weight_type=None if narrow == 8 else narrow,
        float8=float8 if narrow == 8 else None,
        settings=tuple(settings),
        is_saved=rng.random() < 0.2,
    )
