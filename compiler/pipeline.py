"""The compiler from end to end: graph, passes, plans, steps, addresses, checks."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from ..tiles.check import check_program
from .allocation import allocate
from .graph import Graph
from .lowering.driver import Build, lower
from .passes import passes
from .planning import plan
from .settings import Settings

# Told the stage, and how much of it is done out of how much.
Progress: TypeAlias = Callable[[str, int, int], None]


def optimise(captured: Graph, settings: Settings) -> dict[str, Graph]:
    """The graph as captured and after each pass. The last is the one to build."""
    graphs, graph = {"capture": captured}, captured
    for name, run_pass in passes(settings).items():
        graphs[name] = graph = run_pass(graph)
    return graphs


def build(graph: Graph, settings: Settings, progress: Progress) -> Build:
    """Always gives a program, whether it fits the tiles or not."""
    plans = plan(graph, settings, lambda done, total: progress("Planning", done, total))
    lowered = lower(graph, plans, settings)
    progress("Allocating", 0, 1)
    program = allocate(lowered.program)
    check_program(program)
    return replace(lowered, program=program)
