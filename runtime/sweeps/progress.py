"""Shows a sweep's progress on standard error: a bar on a terminal, and elsewhere a line for each point."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from ...reports.sweep_text import outcome_text, setting_text
from .grid import Point
from .worker import Outcome


@contextmanager
def showing(done: int, total: int, is_on: bool) -> Iterator[Callable[[Point, Outcome], None]]:
    stream = sys.stderr  # a capture redirects it while points finish
    console = Console(file=stream, force_jupyter=False)
    columns = (bars.SpinnerColumn(), bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    has_bar = is_on and console.is_terminal and stream.isatty()
    bar = bars.Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not has_bar)
    task = bar.add_task("", total=total, completed=done)

    def finished(point: Point, outcome: Outcome) -> None:
        bar.advance(task)
        if is_on and not has_bar:
            count = f"[{bar.tasks[0].completed:.0f}/{total}]"
            print(f"{count} {setting_text(point.shown)}: {outcome_text(outcome)}", file=stream, flush=True)

    if is_on and done:
        print(f"Resuming: {done} of {total} points are done.", file=stream, flush=True)
    if not has_bar:
        yield finished
        return
    with bar:
        yield finished
