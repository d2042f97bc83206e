"""How figures and names are written, in every kind of report."""

import os
import re
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

Data: TypeAlias = dict[str, Any]  # a profile's data, or a part of it
_Item = TypeVar("_Item")
_LISTED_INPUTS = 6


def share(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "0%"


def size_unit(count: float) -> tuple[str, int]:
    units = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))
    return next((unit for unit in units if count >= unit[1]), ("B", 1))


def size(count: float) -> str:
    unit, scale = size_unit(count)
    return f"{count / scale:.1f}".removesuffix(".0") + f" {unit}"


def time_unit(seconds: float) -> tuple[str, float]:
    return next((unit for unit in (("s", 1), ("ms", 1e-3)) if seconds >= unit[1]), ("us", 1e-6))


def duration(seconds: float) -> str:
    unit, scale = time_unit(seconds)
    return f"{seconds / scale:.4g} {unit}"


def energy_unit(joules: float) -> tuple[str, float]:
    return next((unit for unit in (("J", 1), ("mJ", 1e-3)) if joules >= unit[1]), ("uJ", 1e-6))


def energy(joules: float) -> str:
    unit, scale = energy_unit(joules)
    return f"{rate(joules / scale)} {unit}"


def rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listing(names: Sequence[str], most: int = 8) -> str:
    """As in `a, b and 3 more`."""
    shown = [*names[:most], *([f"{len(names) - most:,} more"] if len(names) > most else [])]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def chip(target: Data) -> str:
    tiles = f"{target['tiles']} tiles of {size(target['tile_bytes'])}"
    return f"{target['name']} ({tiles}, {target['clock_mhz']:g} MHz)"


def chip_changes(target: Data) -> str:
    """The constants that differ from the preset's, with their values. Empty for a preset."""
    changes = ", ".join(changed_constants(target))
    return changes and f"from {target.get('preset') or 'its preset'}: {changes}"


def changed_constants(target: Data) -> list[str]:
    return [f"{name}={_constant(value)}" for name, value in target.get("changes", {}).items()]


def _constant(value: Any) -> str:
    if isinstance(value, list):
        return "/".join(map(_constant, value))
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def group_size(data: Data) -> int:
    """The chips that share each layer."""
    return int(data["system"].get("tensor_parallel", 1))


def system(data: Data) -> str:
    chips = len(data["cycles"]["chips"])
    return (f"{chips} chips of " if chips > 1 else "") + chip(data["target"])


def verdict(data: Data) -> str:
    """Of a profile, or of a row of a sweep."""
    return "fits" if data["fits"] else "does not fit"


def closeness(data: Data) -> str:
    """To follow a verdict."""
    return ", but it is close" if data.get("close_to_limit") else ""


def oversized_weight(data: Data) -> Data | None:
    """The largest weight, if no chip can hold it."""
    weights = (buffer for buffer in data["memory"]["buffers"] if buffer["category"] in ("weight", "state"))
    largest: Data | None = max(weights, key=lambda buffer: buffer["bytes"], default=None)
    return largest if largest and largest["bytes"] > _chip_bytes(data) else None


def oversized_note(data: Data) -> str:
    """Empty if there is no such weight."""
    if not (weight := oversized_weight(data)):
        return ""
    return (
        f"One weight exceeds a chip: {weight['name']} takes {size(weight['bytes'])}, and a chip has "
        f"{size(_chip_bytes(data))}. It has to be sharded, or streamed."
    )


def _chip_bytes(data: Data) -> int:
    return int(data["target"]["tiles"] * data["target"]["tile_bytes"])


def micro_batch(data: Data) -> int:
    return int(data["samples"] // (data["iterations"] * data["system"]["replicas"]))


def batching(data: Data) -> str:
    """As in `batch 4, 16 iterations, 2 replicas`."""
    noun = "micro-batches" if data.get("training") else "iterations"
    counts = {noun: data["iterations"], "replicas": data["system"]["replicas"]}
    return ", ".join([f"batch {micro_batch(data)}", *(f"{n} {name}" for name, n in counts.items() if n > 1)])


def source_line(entry: Data) -> str:
    """Of an op or a buffer."""
    return os.path.basename(entry["origins"][0]["source"]) if entry["origins"] else ""


def layer(entry: Data) -> str:
    module = entry["origins"][0]["module"] if entry["origins"] else ""
    return f"{module} ({source_line(entry)})" if module else source_line(entry)


def shortened(name: str, width: int) -> str:
    """The end of a path tells layers apart, and the start the phases of generation."""
    if len(name) <= width:
        return name
    if phase := re.match("(encoder|prefill|decode)/", name):
        return phase[0] + shortened(name[phase.end() :], width - phase.end())
    end = name[3 - width :]
    whole_parts = end.partition(".")[2]
    return "..." + (whole_parts if 2 * len(whole_parts) > len(end) else end)


def evenly_spaced(items: Sequence[_Item], most: int) -> list[_Item]:
    """To stand for a long list, from its first to its last."""
    count = min(len(items), most)
    return [items[step * (len(items) - 1) // max(1, count - 1)] for step in range(count)]


def escaped(letter: str) -> str:
    return letter.encode("unicode_escape").decode()


def printable(name: str) -> str:
    """A name must not break a line, or steer a terminal."""
    return "".join(letter if letter.isprintable() else escaped(letter) for letter in name)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[int]) -> list[str]:
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(
            cell.rjust(widths[n]) if n in numeric else cell.ljust(widths[n]) for n, cell in enumerate(line)
        ).rstrip()
        for line in lines
    ]


def call(model: Data) -> str:
    """As in `Net(x: float32 1x3x224x224)`."""
    inputs = [
        f"{x['name']}: {x['dtype']} {'x'.join(map(str, x['shape']))}".rstrip()
        for x in model["inputs"][:_LISTED_INPUTS]
    ]
    more = [f"and {hidden} more"] if (hidden := len(model["inputs"]) - len(inputs)) else []
    return f"{model['name']}({', '.join(inputs + more)})"
