"""The command line: its commands by name, and how its process starts and ends."""

import gc
import sys
import traceback

import typer

from ..tiles.errors import Error
from .commands.ending import FAILED
from .commands.generate import generate
from .commands.help import Command, Group
from .commands.plans import plans
from .commands.profiles import diff, report
from .commands.simulate import simulation
from .commands.streams import checked_streams
from .commands.sweep import sweep
from .commands.targets import targets

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000  # more than a small run makes, with its imports
_SIMULATIONS = {
    "run": "Simulate a call and check it against CPU torch. Exits with 1 on a mismatch.",
    "estimate": "Count cycles and memory without computing values, also for a model that does not fit.",
    "compile": "Save an executable with its weights, for `tilesim.load`.",
}

app = typer.Typer(
    help="Compile PyTorch models for a simulated IPU-like tile processor, and see where cycles and bytes go.",
    cls=Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for _name, _summary in _SIMULATIONS.items():
    app.command(_name, cls=Command, help=_summary)(simulation(_name))
for _command in (generate, sweep, plans, report, diff, targets):
    app.command(cls=Command)(_command)


def main() -> None:
    try:
        app(prog_name="tilesim")
    except Error as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(FAILED)
    except Exception:
        traceback.print_exc()
        sys.exit(FAILED)


def process() -> None:
    """`main`, as all that a process does. Searching torch's millions of objects for garbage takes seconds."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        with checked_streams():
            main()
    finally:
        gc.freeze()
