"""What a sweep can vary, and the values that each axis takes."""

import dataclasses
import difflib
import numbers
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from ...tiles.errors import Error
from ...tiles.target import Target
from ..options.options import Options
from ..options.settings import settings_of
from ..trainers import OPTIMIZERS

TARGET_FIELDS = tuple(field.name for field in dataclasses.fields(Target) if field.type in ("int", "float"))
GENERATION_AXES = ("prompt_tokens", "new_tokens")
TRAINING_AXES = ("optimizer", "state_type", "accumulation", "recomputation")

_ANY_CHIP = Target.load()  # a field has the same limits on all
_LARGEST_COUNT = 1_000_000
_BYTE_UNITS = {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_FLOAT_TYPES = {
    **dict.fromkeys(("float32", "float", "fp32"), "float32"),
    **dict.fromkeys(("float16", "half", "fp16"), "float16"),
}
_PRECISIONS = {
    **_FLOAT_TYPES,
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
    **dict.fromkeys(("float8", "fp8"), "float8"),
}
_SWITCHES = {
    **dict.fromkeys(("on", "true", "yes", "1"), True),
    **dict.fromkeys(("off", "false", "no", "0"), False),
}
_OTHER_WORDS = {
    "accum_type": "state_type",
    "gradient_accumulation": "accumulation",
    "recompute": "recomputation",
    "batch_size": "batch",
    "clock": "clock_mhz",
    "device_iterations": "iterations",
    "dtype": "precision",
    "exchange_width": "exchange_bytes_per_cycle",
    "memory_per_tile": "tile_bytes",
    "preset": "target",
    "replication_factor": "replicas",
    "stream_weights": "weight_streaming",
}


def axis_name(given: Any) -> str:
    name, known = re.sub(r"[-\s]", "_", str(given).strip().lower()), [*_CHECKS, *TARGET_FIELDS]
    if name in known:
        return name
    close = difflib.get_close_matches(name, [*known, *_OTHER_WORDS], n=1)
    hint = f" Did you mean '{_OTHER_WORDS.get(close[0], close[0])}'?" if close else ""
    raise Error(
        f"A sweep cannot vary {given!r}.{hint} The axes are {', '.join(_CHECKS)}, and the numbers that "
        "`tilesim targets mk2` lists."
    )


def checked_value(name: str, value: Any) -> Any:
    """A plain number or word, or a Target. Text is read as the command line gives it."""
    try:
        return _CHECKS.get(name, partial(_target_field, name))(value)
    except Error as error:
        raise Error(f"Bad value {value!r} for {name}: {error}") from None


def _number(value: Any, in_bytes: bool = False) -> Any:
    if isinstance(value, str):
        text = value.strip().lower()
        if re.match(r"0\d", text):
            raise Error("commas separate values. Write numbers without them, as in 1024.")
        scale = _BYTE_UNITS.get(text[-3:], 1) if in_bytes else 1
        for kind in (int, float):
            with suppress(ValueError):
                return kind(text[:-3] if scale > 1 else text) * scale
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        return value
    raise Error("give a number" + (" of bytes, as in 262144 or 256KiB." if in_bytes else ", without a unit."))


def _count(value: Any) -> int:
    number = _number(value)
    if not 1 <= number <= _LARGEST_COUNT or number != int(number):
        raise Error(f"give a whole number from 1 to {_LARGEST_COUNT:,}.")
    return int(number)


def _proportion(value: Any) -> float:
    if not 0 <= (number := _number(value)) <= 1:
        raise Error("give a number from 0 to 1.")
    return float(number)


def _float_type(value: Any) -> str:
    name = str(value).strip().lower().removeprefix("torch.")
    if not isinstance(value, str | torch.dtype) or name not in _FLOAT_TYPES:
        raise Error("give float32 or float16.")
    return _FLOAT_TYPES[name]


def _precision(value: Any) -> str:
    name = str(value).strip().lower().removeprefix("torch.")
    if not isinstance(value, str | torch.dtype) or name not in _PRECISIONS:
        raise Error("give float32, float16, bfloat16 or float8.")
    return _PRECISIONS[name]


def _weight_type(value: Any) -> str:
    if (name := str(value).strip().lower().removeprefix("torch.")) not in ("int8", "int4", "none"):
        raise Error("give int8, int4, or none for the model's own.")
    return name


def _switch(value: Any) -> bool:
    if (word := str(value).strip().lower()) not in _SWITCHES:
        raise Error("give on or off.")
    return _SWITCHES[word]


def _optimizer(value: Any) -> str:
    if not isinstance(value, str) or value.strip().lower() not in OPTIMIZERS:
        raise Error(f"give one of the names {', '.join(OPTIMIZERS)}.")
    return value.strip().lower()


def _chips(value: Any) -> Any:
    is_auto = isinstance(value, str) and value.strip().lower() == "auto"
    return Options().setChips("auto" if is_auto else _count(value)).chips


def _group_size(value: Any) -> int:
    return settings_of(Options().setTensorParallel(_count(value))).shards


def _topology(value: Any) -> str:
    return _ANY_CHIP.replace(topology=str(value).strip().lower()).topology


def _replicas(value: Any) -> Any:
    return settings_of(Options().replicationFactor(_count(value))).batching.replicas


def _target(value: Any) -> Target:
    return value if isinstance(value, Target) else Target.load(value)


def _target_field(name: str, value: Any) -> Any:
    number = None if str(value).strip().lower() == "none" else _number(value, name.endswith("_bytes"))
    return getattr(_ANY_CHIP.replace(**{name: number}), name)


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "batch": _count,
    "prompt_tokens": _count,
    "new_tokens": _count,
    "precision": _precision,
    "weights": _weight_type,
    "partials": _float_type,
    "memory_proportion": _proportion,
    "chips": _chips,
    "tensor_parallel": _group_size,
    "weight_streaming": _switch,
    "topology": _topology,
    "replicas": _replicas,
    "iterations": _count,
    "target": _target,
    "optimizer": _optimizer,
    "state_type": _float_type,
    "accumulation": _count,
    "recomputation": _switch,
}
