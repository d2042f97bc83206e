"""The command line. It imports torch only once there is a model to compile."""

import gc
import io
import json
import math
import sys
import traceback
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Table

from ..reports.diff import Comparison
from ..reports.profile import Profile
from ..reports.summary import out_of_memory_text
from ..tiles.errors import Error, OutOfMemoryError
from ..tiles.files import write_bytes
from ..tiles.target import Target
from ..tiles.target_file import PRESETS, preset_path
from .budget import excesses
from .sweeps.command import sweep
from .terminal import working

if TYPE_CHECKING:
    from ..compiler.pipeline import Progress
    from .verification import Verification

MISMATCH, FAILED, OVER_BUDGET = 1, 2, 3
_OBJECTS_BETWEEN_COLLECTIONS = 200_000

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
    float | None,
    typer.Option(
        min=0,
        max=1,
        show_default="0.6",
        help="The share of a tile for the temporaries of one convolution or matmul.",
    ),
]
ChipCount = Annotated[
    str | None,
    typer.Option(metavar="N|auto", help="Split the model among N chips, or the fewest that hold it."),
]
Iterations = Annotated[
    int,
    typer.Option(
        min=1, help="Batches in a call, for each replica. With one for each chip, they form a pipeline."
    ),
]
Replicas = Annotated[int, typer.Option(min=1, help="Copies of all the chips, each with batches of its own.")]
IoTiles = Annotated[
    int | None, typer.Option(metavar="N", help="Set N tiles aside, to overlap host transfers with the work.")
]
Synthetic = Annotated[bool, typer.Option("--synthetic-data", help="Leave host transfers out of the time.")]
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
ReportFolder = Annotated[
    Path | None,
    typer.Option(
        "--report", metavar="DIR", help="Write report.html, with advice, plots and data, to this folder."
    ),
]
MaxCycles = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Exit with 3 if a call takes more cycles, host time included."),
]
MaxTileBytes = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Exit with 3 if the fullest tile needs more bytes.")
]
_PROFILE_HELP = "A profile.json, or the folder of a report."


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
        memory_proportion: Proportion = None,
        auto_multiconv: Grouping = False,
        chips: ChipCount = None,
        iterations: Iterations = 1,
        replicas: Replicas = 1,
        io_tiles: IoTiles = None,
        synthetic_data: Synthetic = False,
        as_json: AsJson = False,
        output: Destination = None,
        report: ReportFolder = None,
        max_cycles: MaxCycles = None,
        max_tile_bytes: MaxTileBytes = None,
    ) -> None:
        if (output is None) == (name == "compile"):
            raise Error("`tilesim compile` needs --output FILE, and the other commands save no executable.")
        with working() as progress:
            chip = Target.load(target)
            import torch

            from .compilation import compile_call
            from .device import snapshot
            from .models.loading import load_call
            from .options.config import config_of
            from .options.options import Options, on_every_chip
            from .saving.file import to_bytes
            from .verification import verify_call

            options = Options().setTarget(chip).deviceIterations(iterations).replicationFactor(replicas)
            options.setChips(int(chips) if chips and chips.isdecimal() else chips and chips.lower())
            options.enableSyntheticData(synthetic_data)
            if memory_proportion is not None:
                options.setAvailableMemoryProportion(on_every_chip(memory_proportion))
            if io_tiles is not None:
                options.enableOverlappedIO(True).TensorLocations.numIOTiles(io_tiles)
            options.enableAutoMultiConv(auto_multiconv).Precision.setPartialsType(getattr(torch, partials))
            config, precision = config_of(options), getattr(torch, dtype) if dtype else None
            loaded, arguments = load_call(model, inputs or [], batch, precision, computes_values)
            call = loaded, arguments.repeated(config.micro_batches)
            try:
                result = verify_call(*call, options, progress) if computes_values else None
                compilation = None if computes_values else compile_call(*call, config, progress)
                if output and compilation:
                    write_bytes(output, to_bytes(snapshot(compilation, {})))
            except OutOfMemoryError as error:
                page = _advise(error.profile, report, progress)
                text = out_of_memory_text(error.profile.to_dict())
                raise Error(f"{text}\nReport: {page}" if page else text) from None
            profile = next(done.profile for done in (result, compilation) if done is not None)
            page = _advise(profile, report, progress)
        _show(profile, result, as_json)
        _finish(profile, page, max_cycles, max_tile_bytes, matches=result is None or result.ok)


_simulation("run", "Simulate a call and check it against CPU torch. Exits with 1 on a mismatch.", True)
_simulation(
    "estimate", "Count cycles and memory without computing values, also for a model that does not fit.", False
)


_simulation("compile", "Save an executable with its weights, for `tilesim.load`.", False)
app.command()(sweep)


def _advise(profile: Profile, report: Path | None, progress: "Progress") -> Path | None:
    """Advice takes several compiles, so a model that fits gets it only with a report."""
    if report or not profile.fits:
        progress("Trying changes, for advice", 0, 1)
        profile.advice()
    if report is None:
        return None
    progress("Writing the report", 0, 1)
    return profile.save(report)


def _finish(
    profile: Profile,
    page: Path | None,
    max_cycles: int | None,
    max_tile_bytes: int | None,
    matches: bool = True,
) -> None:
    sys.stdout.flush()  # so that a log of both streams ends with these lines
    if page:
        print(f"Report: {page}", file=sys.stderr)
    over = excesses(profile, max_cycles, max_tile_bytes)
    for excess in over:
        print(f"Over budget: {excess}", file=sys.stderr)
    raise typer.Exit(MISMATCH if not matches else OVER_BUDGET if over else 0)


def _show(profile: Profile, result: "Verification | None", as_json: bool) -> None:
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
def report(
    path: Annotated[Path, typer.Argument(metavar="PROFILE", help=_PROFILE_HELP)],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="The folder to write to. By default, beside the profile."
        ),
    ] = None,
    max_cycles: MaxCycles = None,
    max_tile_bytes: MaxTileBytes = None,
) -> None:
    """Draw a report from a saved profile, without the model."""
    profile = Profile.load(path)
    folder = output or _own_folder(path)
    page = profile.save(folder)
    print(profile)
    _finish(profile, page, max_cycles, max_tile_bytes)


def _own_folder(path: Path) -> Path:
    """A file with another name gets a new folder, so that it never replaces the profile.json beside it."""
    if path.is_dir():
        return path
    return path.parent if path.name == "profile.json" else path.with_name(f"{path.stem}-report")


@app.command()
def diff(
    before: Annotated[Path, typer.Argument(metavar="A", help=_PROFILE_HELP)],
    after: Annotated[Path, typer.Argument(metavar="B", help="The profile to compare with it.")],
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the comparison as a page.")
    ] = None,
) -> None:
    """Compare two saved profiles, layer by layer."""
    comparison = Comparison(
        (str(before), str(after)), *(Profile.load(path).to_dict() for path in (before, after))
    )
    if html:
        write_bytes(html, comparison.page().encode())
    print(comparison.text())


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


def process() -> None:
    """`main`, as all that a process does. Searching torch's millions of objects for garbage takes seconds."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        main()
    finally:
        gc.freeze()
