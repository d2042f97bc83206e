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


def _from_1(document: Document) -> None:
    for name, fields in document["objects"]:
        for key, value in _ABSENT_IN_1.get(name, {}).items():
            fields.setdefault(key, value)


_STEPS: tuple[Callable[[Document], None], ...] = (_from_1,)


def upgrade(document: Document, version: int) -> Document:
    """In place."""
    for step in _STEPS[version - 1 :]:
        step(document)
    return document
