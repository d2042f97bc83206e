"""What the command line shows while it works on a model."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from rich import progress as bars
from rich.console import Console

from ...tiles.errors import Error, SettingError
from .wording import with_flags

if TYPE_CHECKING:
    from ...compiler.driver import Progress


@contextmanager
def working() -> Iterator["Progress"]:
    """Shows progress on a terminal, and keeps whatever the model prints out of the result."""
    console = Console(file=sys.stderr)
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
    )
    bar = bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    # The summary repeats our own warnings as notes.
    with bar, redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
        task = bar.add_task("Loading the model", total=None)
        try:
            yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)
        except SettingError as error:
            raise Error(with_flags(str(error))) from None
        except Error:
            raise
        except Exception as error:
            from ...compiler.frontend import IN_FORWARD, failing_line

            # A fault in the user's model gets its line. One of ours keeps its traceback.
            place = (
                f"{error.filename}:{error.lineno}" if isinstance(error, SyntaxError) else failing_line(error)
            )
            if place or IN_FORWARD in getattr(error, "__notes__", ()):
                where = place or "The model fails on these inputs"
                raise Error(f"{where}: {type(error).__name__}: {error}") from None
            raise
