"""The command line. It imports torch only once there is a model to compile."""

import io
import json
import math
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import progress as bars
from rich.console import Console
from rich.table import Table

from ..tiles.errors import Error
from ..tiles.files import write_bytes
from ..tiles.target import Target
from ..tiles.target_file import PRESETS, preset_path

if TYPE_CHECKING:
    from ..compiler.pipeline import Progress
    from ..reports.profile import Profile
    from .verification import Verification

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
    typer.Argument(
        metavar="MODEL",
        help="cnn, resnet18, resnet50, `FILE.py:NAME`, `FILE.pt2`, TorchScript in `FILE.pt`, or `hf:NAME`.",
    ),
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


class FloatType(StrEnum):
    float32 = "float32"
    float16 = "float16"


Precision = Annotated[
    FloatType | None, typer.Option(case_sensitive=False, help="Convert the model and its float inputs.")
]
Partials = Annotated[
    FloatType,
    typer.Option(case_sensitive=False, help="The type in which float16 convolutions and matmuls accumulate."),
]
Grouping = Annotated[
    bool,
    typer.Option("--auto-multiconv", help="Run independent convolutions side by side where that is faster."),
]


Destination = Annotated[Path | None, typer.Option("--output", "-o", help="Save the executable to this file.")]


def _simulation(name: str, summary: str, computes_values: bool) -> None:
    """`run`, `estimate` and `compile` take the same options."""

    @app.command(name, help=summary)
    def command(
        model: Model,
        inputs: Inputs = None,
        batch: Batch = None,
        target: TargetName = "mk2",
        dtype: Precision = None,
        partials: Partials = FloatType.float32,
        memory_proportion: Proportion = 0.6,
        auto_multiconv: Grouping = False,
        as_json: AsJson = False,
        output: Destination = None,
    ) -> None:
        if (output is None) == (name == "compile"):
            raise Error("`tilesim compile` needs --output FILE, and the other commands save nothing.")
        with _working() as progress:
            chip = Target.load(target)
            import torch

            from .compilation import compile_call
            from .device import snapshot
            from .models.loading import load_call
            from .options.config import config_of
            from .options.options import Options
            from .saving.file import to_bytes
            from .verification import verify_call

            options = Options().setTarget(chip).setAvailableMemoryProportion({"IPU0": memory_proportion})
            options.enableAutoMultiConv(auto_multiconv).Precision.setPartialsType(getattr(torch, partials))
            call = load_call(
                model, inputs or [], batch, getattr(torch, dtype) if dtype else None, computes_values
            )
            result = verify_call(*call, options, progress) if computes_values else None
            compilation = None if computes_values else compile_call(*call, config_of(options), progress)
            if output and compilation:
                write_bytes(output, to_bytes(snapshot(compilation, {})))
        _show(next(done.profile for done in (result, compilation) if done is not None), result, as_json)
        raise typer.Exit(0 if result is None or result.ok else MISMATCH)


_simulation("run", "Simulate a call and check it against CPU torch. Exits with 1 on a mismatch.", True)
_simulation(
    "estimate", "Count cycles and memory without computing values, also for a model that does not fit.", False
)


_simulation("compile", "Save an executable with its weights, for `tilesim.load`.", False)


def _show(profile: "Profile", result: "Verification | None", as_json: bool) -> None:
    if not as_json:
        print(profile if result is None else f"{profile}\n\n{result}")
        return
    data = profile.to_dict()
    if result is not None:
        error = result.max_abs_error if math.isfinite(result.max_abs_error) else None
        data["verification"] = {
            "ok": result.ok,
            "max_abs_error": error,
            "first_mismatch": result.first_mismatch,
        }
    print(json.dumps(data))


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
            from ..compiler.frontend.export import IN_FORWARD
            from ..compiler.frontend.frames import failing_line

            # A fault in the user's model gets its line. One of ours keeps its traceback.
            place = (
                f"{error.filename}:{error.lineno}" if isinstance(error, SyntaxError) else failing_line(error)
            )
            if place or IN_FORWARD in getattr(error, "__notes__", ()):
                where = place or "The model fails on these inputs"
                raise Error(f"{where}: {type(error).__name__}: {error}") from None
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
