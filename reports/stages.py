"""The stages and chips of a profile, as rows to list and to draw."""

from .ops import period
from .text import Data


def chip_count(data: Data) -> int:
    """Of one shard of one replica."""
    return int(
        len(data["cycles"]["chips"]) // data["system"]["replicas"] // data["system"].get("tensor_parallel", 1)
    )


def stage_count(data: Data) -> int:
    """Those that every iteration goes through. An update that waits for several is no stage to the user."""
    return sum(period(stage) == 1 for stage in data["system"]["stages"])


def is_system(data: Data) -> bool:
    """Whether there is more to see than one chip that takes its iterations in turn."""
    return len(data["cycles"]["chips"]) > 1 or any(op["kind"].startswith("io_") for op in data["ops"])


def on_chip(data: Data, by_tile: list[int], chip: int) -> list[int]:
    tiles = data["target"]["tiles"]
    return by_tile[chip * tiles : (chip + 1) * tiles]


def stage_rows(data: Data) -> list[Data]:
    stages, peaks = data["system"]["stages"], data["memory"]["peak_by_tile"]
    slowest = max(stages, key=lambda stage: (stage["cycles"] + stage["host_cycles"]) / period(stage))
    return [
        {
            **stage,
            "number": number,
            "is_slowest": stage is slowest and stage_count(data) > 1,
            "note": f"the update, once in {period(stage):,} iterations" if period(stage) > 1 else "",
            "fullest_bytes": max(on_chip(data, peaks, stage["chip"])),
        }
        for number, stage in enumerate(stages)
    ]


def manner(data: Data) -> str:
    system, count = data["system"], stage_count(data)
    if count <= 1:
        return "Each replica is one chip" if system["replicas"] > 1 else "There is one stage"
    return f"{count} stages work {'at once, as a pipeline' if system['is_pipelined'] else 'one at a time'}"
