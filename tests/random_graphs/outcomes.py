"""Checks a case, and says what it has covered."""

import re

import tilesim
from random_graphs.trained import TrainedCase


def kinds_of(case):
    try:
        profile = case.check().to_dict()
    except tilesim.Error as error:
        if refusal := _documented_refusal(case, error):
            return [f"refused ({refusal})"]
        raise
    text, system = str(case), case.system
    kinds = {
        "training" if isinstance(case, TrainedCase) else "inference": True,
        "several chips": len(profile["memory"]["peak_by_tile"]) > system.chip["tiles"],
        "groups": system.group > 1,
        "replicas": system.replicas > 1,
        "saved": system.is_saved,
        "off-chip": any(op["kind"] == "load" for op in profile["ops"]),
        "narrow": "bfloat16" in text or "float8_" in text or (system.weight_type and case.weight_kinds),
    }
    return [kind for kind, holds in kinds.items() if holds]


def _documented_refusal(case, error):
    """Where the drawn system cannot run the drawn graph."""
    if isinstance(error, tilesim.OutOfMemoryError) and "enableWeightStreaming()" in case.system.settings:
        return "small chip"
    if case.system.has_blocks and "a pipeline would read it too early" in str(error):
        return "buffer in two stages"
    if "does not multiply float8" in str(error):
        return "float8 product"
    if "No group size would" in str(error) and ".repeat(" in str(case):
        return "repeated weight"
    if (sizes := re.search(r"would work: (.*)\.", str(error))) and str(case.system.group) not in sizes[
        1
    ].split(", "):
        return "group size"
    return None
