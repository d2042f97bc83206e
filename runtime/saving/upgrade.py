"""Rewrites the JSON of an older file, one format at a time, so that only the newest needs a decoder.

A step sees plain JSON, and none of our classes. It may append objects, but must not renumber any.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

Document: TypeAlias = dict[str, Any]

# The first files of format 1 knew of one chip only.
_ABSENT_IN_1: dict[str, dict[str, Any]] = {
    "Executable": {"split": None, "input_groups": []},
    "Buffer": {"chip": 0},
    "HostCopy": {"stage": 0, "overlaps": False},
    "Op": {"stage": 0},
    "Program": {"stage_chips": [0], "is_pipelined": False, "replicas": 1},
}
_PART_OF_KIND = {"link": "links", "io_input": "from_io_tiles", "io_output": "to_io_tiles"}


def _from_1(document: Document) -> None:
    for name, fields in document["objects"]:
        for key, value in _ABSENT_IN_1.get(name, {}).items():
            fields.setdefault(key, value)
        fields.pop("weight_nodes", None)  # numbers in a graph that only that release could make again
    _gather_stages(document["objects"])


def _gather_stages(objects: list[Any]) -> None:
    """Format 1 gave each op and copy the number of its stage, and told links and I/O moves by their kind."""
    (program,) = (fields for name, fields in objects if name == "Program")
    chips = enumerate(program.pop("stage_chips"))
    parts = ("links", "inputs", "from_io_tiles", "work", "to_io_tiles", "outputs")
    stages: list[Document] = [
        {"number": number, "chip": chip} | {part: [] for part in parts} for number, chip in chips
    ]
    for key in ("inputs", "ops", "outputs"):
        for number in program.pop(key):
            fields = objects[number][1]
            part = _PART_OF_KIND.get(fields["kind"], "work") if key == "ops" else key
            stages[fields["stage"]][part].append(number)
            if part == "links":
                objects[number][0] = "Link"
    for _, fields in objects:
        fields.pop("stage", None)
    program["stages"] = list(range(len(objects), len(objects) + len(stages)))
    objects += [["Stage", stage] for stage in stages]


_STEPS: tuple[Callable[[Document], None], ...] = (_from_1,)


def upgrade(document: Document, version: int) -> Document:
    """In place."""
    for step in _STEPS[version - 1 :]:
        step(document)
    return document
