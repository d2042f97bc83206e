"""The parts of a training step: their cycles, their bytes, and the words for them."""

import numpy as np

from ..tiles.origin import ROLES
from .liveness import live_bytes
from .ops import period, role, runs_in_call, step_end
from .text import Data, counted, micro_batch

_HOLDINGS = {
    "weights": ("weight",),
    "gradients": ("gradient", "accumulator"),
    "optimizer_state": ("optimizer_state",),
    "kept_activations": ("kept_activation",),
}
_OPTIMIZERS = {
    "sgd": "SGD",
    "momentum": "SGD with momentum",
    "adam": "Adam",
    "adamw": "AdamW",
    "rmsprop": "RMSprop",
    "lamb": "LAMB",
}
_RECOMPUTATIONS = {
    "none": "no recomputation",
    "norms": "recomputation of norms",
    "stages": "recomputation of each stage",
}


def training_section(data: Data, setup: Data) -> Data:
    """`setup` has the optimizer, the accumulation and the recomputation."""
    cycles, live = dict.fromkeys(map(str, ROLES), 0), live_bytes(data, on_fullest_tile=False)
    for op in data["ops"]:
        cycles[role(op)] += op["cycles"] * runs_in_call(data, op)
    return {
        **setup,
        "steps": data["iterations"] // setup["accumulation"],
        "cycles_by_role": cycles,
        "peak_bytes": {
            name: int(np.max(sum(live[kind] for kind in kinds if kind in live)))
            for name, kinds in _HOLDINGS.items()
        },
    }


def cycles_by_role(data: Data) -> dict[str, int]:
    """The roles that take any, in a whole call. Empty for inference."""
    cycles = data["training"]["cycles_by_role"] if data.get("training") else {}
    return {name: cycles[name] for name in ROLES if cycles.get(name)}


def training_text(data: Data) -> str:
    """As in `AdamW; 1 step a call, of 16 samples in 4 micro-batches; no recomputation`."""
    if not (own := data.get("training")):
        return ""
    parts = own["accumulation"] * data["system"]["replicas"]
    samples = counted(micro_batch(data) * parts, "sample") + (f" in {parts:,} micro-batches" * (parts > 1))
    optimizer = _OPTIMIZERS.get(own["optimizer"], own["optimizer"])
    recomputation = _RECOMPUTATIONS.get(own["recomputation"], "recomputation between checkpoints")
    return f"{optimizer}; {counted(own['steps'], 'step')} a call, of {samples}; {recomputation}"


def accumulation_span(data: Data) -> tuple[int, int] | None:
    """From the end of the first micro-batch to the first update, in which `steps` has nothing."""
    always, rare = list[Data](), list[Data]()
    for step in data["steps"]:
        (rare if period(data["ops"][step["op"]]) > 1 else always).append(step)
    if not always or not rare:
        return None
    first, last = max(map(step_end, always)), min(step["start"] for step in rare)
    return (first, last) if first < last else None


def without_accumulation(data: Data) -> Data:
    """With the update's steps right after the first micro-batch, so that a timeline has no hole."""
    if not (span := accumulation_span(data)):
        return data
    first, last = span
    steps = [
        {**step, "start": step["start"] - (last - first)} if step["start"] >= last else step
        for step in data["steps"]
    ]
    return {**data, "steps": steps}
