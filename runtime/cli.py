"""The command line. It imports torch only once there is a model to compile."""

import io
import json
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import progress as bars
from rich.console import Console
from rich.table import Table

from ..tiles.errors import Error
from ..tiles.target import Target
from ..tiles.target_file import PRESETS, preset_path

if TYPE_CHECKING:
    from ..compiler.pipeline import Progress
    from .arguments import Arguments
    from .options import Options

MISMATCH, FAILED = 1, 2

app = typer.Typer(
    help="Compile PyTorch models for a simulated IPU-like tile processor, and see where cycles and bytes go.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)

Model = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="cnn, resnet18, resnet50, `FILE.py:NAME`, `FILE.pt2` or `hf:NAME`."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input", help="As `1x3x224x224`, `ids=1x128:int64` or `x.npy`. Repeat for several inputs."
    ),
]
Batch = Annotated[int | None, typer.Option(min=1, help="Set the first axis of every input.")]
TargetName = Annotated[str, typer.Option("--target", help="mk1, mk2, bow, c600, or a TOML file.")]
Proportion = Annotated[
    float,
    typer.Option(min=0, max=1, help="The share of a tile for the temporaries of one convolution or matmul."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the whole profile as JSON.")]


@app.command()
def run(
    model: Model,
    inputs: Inputs = None,
    batch: Batch = None,
    target: TargetName = "mk2",
    memory_proportion: Proportion = 0.6,
    as_json: AsJson = False,
) -> None:
    """Simulate a call and check it against CPU torch. Exits with 1 on a mismatch."""
    with _working() as progress:
        options = _options(target, memory_proportion)
        from .verification import verify_call

        result = verify_call(*_load(model, inputs, batch, with_values=True), options, progress)
    if as_json:
        error = result.max_abs_error if result.max_abs_error < float("inf") else None
        verdict = {"ok": result.ok, "max_abs_error": error, "first_mismatch": result.first_mismatch}
        print(json.dumps({**result.profile.to_dict(), "verification": verdict}))
    else:
        print(result.profile, result, sep="\n\n")
    raise typer.Exit(0 if result.ok else MISMATCH)


@app.command()
def estimate(
    model: Model,
    inputs: Inputs = None,
    batch: Batch = None,
    target: TargetName = "mk2",
    memory_proportion: Proportion = 0.6,
    as_json: AsJson = False,
) -> None:
    """Count cycles and memory without computing values, also for a model that does not fit."""
    with _working() as progress:
        options = _options(target, memory_proportion)
        from .compilation import compile_call
        from .options import settings_of

        profile = compile_call(
            *_load(model, inputs, batch, with_values=False), settings_of(options), progress
        ).profile
    print(json.dumps(profile.to_dict()) if as_json else profile)


@app.command()
def targets(
    name: Annotated[
        str | None, typer.Argument(help="Print this preset's file, or check this TOML file.")
    ] = None,
) -> None:
    """List the chips, or show one."""
    from ..tiles.costs.contraction import peak_macs_per_cycle
    from ..tiles.numbers import FLOAT, HALF

    if name is not None and name.lower() in PRESETS:
        print(preset_path(name.lower()).read_text(encoding="utf-8"), end="")
        return
    table = Table("Target", box=None)
    for heading in ("Tiles", "KiB per tile", "MiB", "MHz", "float16 TFLOP/s", "float32 TFLOP/s"):
        table.add_column(heading, justify="right")
    for chip in map(Target.load, PRESETS if name is None else [name]):
        rates = [2e-6 * peak_macs_per_cycle(chip, t, t) * chip.tiles * chip.clock_mhz for t in (HALF, FLOAT)]
        sizes = (f"{chip.tile_bytes / 2**10:g}", f"{chip.tiles * chip.tile_bytes / 2**20:.0f}")
        table.add_row(
            chip.name, str(chip.tiles), *sizes, f"{chip.clock_mhz:g}", *(f"{rate:.1f}" for rate in rates)
        )
    Console(markup=False, emoji=False).print(table)


def _options(target: str, memory_proportion: float) -> "Options":
    from .options import Options

    return Options().setTarget(target).setAvailableMemoryProportion({"IPU0": memory_proportion})


def _load(
    name: str, inputs: list[str] | None, batch: int | None, with_values: bool
) -> tuple[Any, "Arguments"]:
    from .arguments import bind
    from .compilation import checked_model
    from .models.loading import load_model

    model, args, kwargs = load_model(name, inputs or [], batch, with_values)
    try:
        return checked_model(model), bind(model, args, kwargs)
    except TypeError as error:
        raise Error(f"The inputs do not suit {name}: {error}. Give one --input for each.") from None


@contextmanager
def _working() -> Iterator["Progress"]:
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
        except Error:
            raise
        except Exception as error:
            from ..compiler.frontend.frames import failing_line

            # A fault in the user's model gets its line. One of ours keeps its traceback.
            if line := failing_line(error):
                raise Error(f"{line}: {type(error).__name__}: {error}") from None
            raise


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may have letters that the terminal lacks
    try:
        app(prog_name="tilesim")
    except Error as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(FAILED)
    except Exception:
        traceback.print_exc()
        sys.exit(FAILED)
