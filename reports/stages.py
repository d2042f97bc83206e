"""The stages and chips of a profile, as rows to list and to draw."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from .ops import period, role
from .text import Data, group_size, listing

_SUMMED = ("cycles", "host_cycles", "link_cycles", "link_bytes")


def chip_count(data: Data) -> int:
    """Of one shard of one replica."""
    return int(len(data["cycles"]["chips"]) // data["system"]["replicas"] // group_size(data))


def is_update(stage: Data) -> bool:
    return bool(stage.get("is_update") or period(stage) > 1)


def is_main(stage: Data) -> bool:
    """In generation, those are the stages of a decode step."""
    return not is_update(stage) and stage.get("phase", "") in ("", "decode")


def stage_count(data: Data) -> int:
    """Those that every iteration goes through. An update is no stage to the user."""
    return sum(map(is_main, data["system"]["stages"]))


def is_system(data: Data) -> bool:
    """Whether there is more to see than one chip that takes its iterations in turn."""
    return len(data["cycles"]["chips"]) > 1 or any(op["kind"].startswith("io_") for op in data["ops"])


def on_chip(data: Data, by_tile: list[int], chip: int) -> list[int]:
    tiles = data["target"]["tiles"]
    return by_tile[chip * tiles : (chip + 1) * tiles]


class _Turn(NamedTuple):
    stages: list[int]
    cycles: int
    waiting: int

    @property
    def total(self) -> int:
        return self.cycles + self.waiting


def _turns(data: Data) -> list[_Turn]:
    """In a pipeline the stages of a chip work one after another, so they are slow together."""
    stages, numbers = data["system"]["stages"], defaultdict(list)
    for number, stage in enumerate(stages):
        if is_main(stage):
            numbers[stage["chip"] if data["system"]["is_pipelined"] else number].append(number)
    return [
        _Turn(own, *(sum(stages[n][key] for n in own) for key in ("cycles", "host_cycles")))
        for own in numbers.values()
    ]


def _slowest(turns: list[_Turn]) -> _Turn:
    return max(turns, key=lambda turn: turn.total, default=_Turn([], 0, 0))


def slowest_text(data: Data) -> str:
    """With the sum that decides it. Empty for a single stage."""
    if stage_count(data) <= 1:
        return ""
    turns = _turns(data)
    slowest, busiest = _slowest(turns), max(turns, key=lambda turn: turn.cycles)

    def name(turn: _Turn) -> str:
        if len(turn.stages) == 1:
            return f"stage {turn.stages[0]}"
        chip = data["system"]["stages"][turn.stages[0]]["chip"]
        return f"chip {chip}, with stages {listing([*map(str, turn.stages)])},"

    pace = " and sets the pace" * data["system"]["is_pipelined"]
    phase = " in decode" * bool(data.get("generation"))
    work = " + ".join(f"{data['system']['stages'][n]['cycles']:,}" for n in slowest.stages)
    text = f"{name(slowest).capitalize()} is the slowest{phase}{pace}: {work} cycles of work"
    if slowest.waiting:
        text += f" and {slowest.waiting:,} of waiting for {awaited(data)}"
    if slowest.waiting or len(slowest.stages) > 1:
        text += f" make {slowest.total:,}"
    if busiest.cycles > slowest.cycles:
        text += (
            f". Waiting for {awaited(data)} is the cause: without it, {name(busiest)} would be the slowest"
        )
    elif slowest.waiting > slowest.cycles:
        text += f". Waiting for {awaited(data)} is the main cause"
    return text + "."


def awaited(data: Data) -> str:
    """What the cycles under `host` wait for."""
    return "the host or off-chip memory" if data.get("offchip", {}).get("bytes") else "the host"


def stage_rows(data: Data) -> list[Data]:
    system, peaks, count = data["system"], data["memory"]["peak_by_tile"], stage_count(data)
    turns = _turns(data)
    slowest, sums = _slowest(turns), {number: turn.total for turn in turns for number in turn.stages}
    backward = (op.get("stage", 0) for op in data["ops"] if role(op) == "backward" and op["kind"] != "link")
    first_backward = min(backward, default=count) if data.get("training") and count > 1 else None
    return [
        {
            **stage,
            "number": number,
            "turn_cycles": sums.get(number),
            "is_slowest": number in slowest.stages and count > 1,
            "note": _note(stage, number, first_backward),
            "fullest_bytes": max(on_chip(data, peaks, stage["chip"])),
        }
        for number, stage in enumerate(system["stages"])
    ]


def listed_stages(data: Data) -> list[Data]:
    """With one row for each chip's update, however often that has to wait for other chips."""
    listed: dict[object, Data] = {}
    for row in stage_rows(data):
        first = listed.setdefault(("update", row["chip"]) if is_update(row) else row["number"], row)
        if first is not row:
            first |= {key: first[key] + row[key] for key in _SUMMED}
            first["first_op"] = first["first_op"] or row["first_op"]
    return list(listed.values())


def stage_selection(data: Data, stage: Data) -> dict[str, str]:
    """The filters with which the page's table shows the ops of a row."""
    if data["ops"] and "stage" not in data["ops"][0]:  # from an earlier release
        return {"chip": str(stage["chip"])}
    if is_update(stage):
        return {"stage": "update", "chip": str(stage["chip"])}
    return {"stage": str(stage["number"])}


def _note(stage: Data, number: int, first_backward: int | None) -> str:
    if is_update(stage):
        return "the update" + (f", once in {period(stage):,} iterations" if period(stage) > 1 else "")
    if first_backward is None:
        return "" if is_main(stage) else str(stage["phase"])
    if number == first_backward:
        return "forward and backward"
    return "forward" if number < first_backward else "backward"


def manner(data: Data) -> str:
    system, count, group = data["system"], stage_count(data), group_size(data)
    if count <= 1 and group > 1:
        return f"{group} chips share each layer"
    if count <= 1:
        return "Each replica is one chip" if system["replicas"] > 1 else "There is one stage"
    how = "at once, as a pipeline" if system["is_pipelined"] else "one at a time"
    if not system["is_pipelined"] and _overlap(system["turns"], count):
        how = "as soon as they have their inputs"
    return f"{count} stages work {how}" + (f", each on a group of {group} chips" if group > 1 else "")


def _overlap(turns: list[Data], count: int) -> bool:
    spans = sorted((turn["start"], turn["end"]) for turn in turns if turn["stage"] < count)
    return any(later[0] < earlier[1] for earlier, later in pairwise(spans))
