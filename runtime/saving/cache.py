"""The cache of executables on disk."""

import os
import warnings
from pathlib import Path

from ...compiler.digest import compiler_digest, digest, graph_digest
from ...compiler.executable import Executable
from ...compiler.frontend import callers_stack_level
from ...compiler.ir.captured import CapturedGraph
from ...compiler.settings import Settings
from ...tiles.errors import Error
from .file import from_bytes, reading

_BY_NODE = ("graph", "blocks", "entry_points")


def cache_entry(captured: CapturedGraph, settings: Settings) -> Path | None:
    if settings.cache_folder is None:
        return None
    nodes = [(node.origins, captured.blocks.get(node)) for node in captured.graph.all_nodes()]
    facts = [getattr(captured, name) for name in CapturedGraph.__annotations__ if name not in _BY_NODE]
    key = digest(compiler_digest(), graph_digest(captured.graph), nodes, facts, settings.for_program())
    return settings.cache_folder / f"{key}.tilesim"


def cached(entry: Path | None) -> Executable | None:
    if entry is None or not os.path.exists(entry):
        return None
    try:
        with reading(entry):
            return from_bytes(entry.read_bytes()).executable
    except Error as error:
        warnings.warn(f"{error} It is compiled again.", stacklevel=callers_stack_level())
        return None
