"""`tilesim sweep`."""

import json
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from ...reports.pareto import numeric_axes, require_plottable
from ...tiles.errors import Error
from .ending import INTERRUPTED
from .flags import file_name
from .terminal import working
from .training import require_train, trainer_for

Values = list[str] | None


def _axis(text: str, *flags: str, metavar: str = "N,...") -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel="Axes")


def sweep(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="As for `tilesim run`.")],
    inputs: Annotated[Values, typer.Option("--input", metavar="SHAPE", help="As for `tilesim run`.")] = None,
    batch: Annotated[Values, _axis("Micro-batch sizes.")] = None,
    precision: Annotated[
        Values, _axis("float32, float16, bfloat16 or float8.", "--precision", "--dtype", metavar="TYPE,...")
    ] = None,
    weights: Annotated[Values, _axis("int8, int4, or none for the model's own.", metavar="TYPE,...")] = None,
    prompt_tokens: Annotated[Values, _axis("For generation: lengths of the prompt.")] = None,
    new_tokens: Annotated[Values, _axis("For generation: lengths of the answer.")] = None,
    partials: Annotated[Values, _axis("The types in which float16 accumulates.", metavar="TYPE,...")] = None,
    memory_proportion: Annotated[Values, _axis("Shares of a tile for temporaries.", metavar="P,...")] = None,
    chips: Annotated[Values, _axis("Numbers of chips to split the model over, or auto.")] = None,
    tensor_parallel: Annotated[Values, _axis("Chips that share each layer.")] = None,
    weight_streaming: Annotated[Values, _axis("Whether weights may stream.", metavar="on,off")] = None,
    replicas: Annotated[Values, _axis("Replication factors.")] = None,
    iterations: Annotated[Values, _axis("Device iterations.")] = None,
    target: Annotated[Values, _axis("Presets, or target files.", metavar="NAME,...")] = None,
    tiles: Annotated[Values, _axis("Tiles on a chip.")] = None,
    tile_bytes: Annotated[Values, _axis("Memory per tile, as in `256KiB`.")] = None,
    exchange_bytes_per_cycle: Annotated[Values, _axis("Exchange widths.")] = None,
    clock_mhz: Annotated[Values, _axis("Clock rates.")] = None,
    optimizer: Annotated[Values, _axis("With --train: as for `tilesim run`.", metavar="NAME,...")] = None,
    state_type: Annotated[
        Values, _axis("With --train: types of optimizer state.", metavar="TYPE,...")
    ] = None,
    accumulation: Annotated[
        Values, _axis("With --train: micro-batches in a step.", "--accumulate", "--accumulation")
    ] = None,
    recomputation: Annotated[Values, _axis("With --train: on or off.", metavar="on,off")] = None,
    vary: Annotated[Values, _axis("Any number of a target. Repeat it.", metavar="NAME=N,...")] = None,
    file: Annotated[Path | None, _axis("A TOML file of axes. Flags replace its own.", metavar="FILE")] = None,
    auto_multiconv: Annotated[bool, typer.Option("--auto-multiconv", help="As for `tilesim run`.")] = False,
    io_tiles: Annotated[int | None, typer.Option(metavar="N", help="As for `tilesim run`.")] = None,
    synthetic_data: Annotated[bool, typer.Option("--synthetic-data", help="As for `tilesim run`.")] = False,
    stream_weights: Annotated[
        bool, typer.Option("--stream-weights", help="The same as `--weight-streaming on`.")
    ] = False,
    train: Annotated[bool, typer.Option("--train", help="As for `tilesim run`.")] = False,
    recompute: Annotated[bool, typer.Option("--recompute", help="The same as `--recomputation on`.")] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="For the CSV, plot and journal. By default, `sweep-MODEL`."
        ),
    ] = None,
    plot_x: Annotated[
        Values, typer.Option(metavar="COLUMN,...", help="The plot gets a panel for each, as for `watts`.")
    ] = None,
    plot_y: Annotated[str | None, typer.Option(metavar="COLUMN", help="In place of the speed.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Local processes. With 0, points run in this one.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on the cluster of this Dask scheduler.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the rows and the best one as JSON.")] = False,
) -> None:
    """Estimate every combination of some options and chips, and name the fastest that fits.

    An axis takes values with commas between them, as in `--batch 1,2,4`. Run it again to resume.
    """
    flags = {
        "batch": batch,
        "precision": precision,
        "weights": weights,
        "prompt_tokens": prompt_tokens,
        "new_tokens": new_tokens,
        "partials": partials,
        "memory_proportion": memory_proportion,
        "chips": chips,
        "tensor_parallel": tensor_parallel,
        "weight_streaming": [*(weight_streaming or []), *["on"] * stream_weights],
        "replicas": replicas,
        "iterations": iterations,
        "target": target,
        "tiles": tiles,
        "tile_bytes": tile_bytes,
        "exchange_bytes_per_cycle": exchange_bytes_per_cycle,
        "clock_mhz": clock_mhz,
        "optimizer": optimizer,
        "state_type": state_type,
        "accumulation": accumulation,
        "recomputation": [*(recomputation or []), *["on"] * recompute],
    }
    given = [(name, text) for name, texts in flags.items() for text in texts or []]
    folder = output or Path("sweep-" + file_name(Path(model).name) + "-train" * train)
    with working():
        from ..options.options import Options
        from ..sweeps.axes import GENERATION_AXES, TRAINING_AXES
        from ..sweeps.graphs import AnyGraphs, GenerationGraphs, Graphs
        from ..sweeps.grid import points_of
        from ..sweeps.sweep import check_workers, run
        from .models.loading import load_call, load_language_model

        axes = _axes([*given, *map(_named, vary or [])], file)
        require_train(train, [f"The axis {name}" for name in axes if name in TRAINING_AXES])
        check_workers(workers, scheduler)
        xs = [_column(name) for text in plot_x or [] for name in text.split(",")]
        y, has_tokens = plot_y and _column(plot_y), any(name in GENERATION_AXES for name in axes)
        require_plottable(xs, y, numeric_axes(axes), has_tokens)
        options = Options().enableAutoMultiConv(auto_multiconv).enableSyntheticData(synthetic_data)
        if io_tiles is not None:
            options.enableOverlappedIO(True).TensorLocations.numIOTiles(io_tiles)
        graphs: AnyGraphs
        if not has_tokens:
            call = load_call(model, inputs or [], None, None, with_values=False, trains=train)
            graphs = Graphs(
                *call, options, "batch" in axes, trainer_for(call[0], options).optimizer if train else None
            )
        elif inputs or train:
            raise Error("A sweep of --prompt-tokens or --new-tokens takes neither --input nor --train.")
        else:
            graphs = GenerationGraphs(load_language_model(model, None, with_weights=False), options)
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
            result = run(
                graphs, points_of(axes), folder, workers, scheduler, progress=True, plot_x=xs, plot_y=y
            )
    except KeyboardInterrupt as interrupt:
        print("Interrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    print(json.dumps({"best": result.best, "rows": result.rows}) if as_json else result, flush=True)
    print(f"CSV, plot and journal: {folder}", file=sys.stderr)
    if all(row["error"] for row in result.rows):
        raise Error("Every point of the sweep failed.")


def _column(text: str) -> str:
    return text.strip().lower().replace("-", "_")


def _named(text: str) -> tuple[str, str]:
    name, equals, values = text.partition("=")
    if not equals:
        raise Error(f"Cannot read --vary {text}. Give a name and values, as in --vary sync_cycles=100,200.")
    return name, values


def _axes(given: list[tuple[str, str]], file: Path | None) -> dict[str, list[Any]]:
    from ..sweeps.axes import axis_name
    from ..sweeps.file import read_axes
    from ..sweeps.grid import checked_axes

    flags: dict[str, list[Any]] = {}
    for name, text in given:
        flags.setdefault(axis_name(name), []).extend(filter(None, map(str.strip, text.split(","))))
    return checked_axes((read_axes(file) if file else {}) | flags)
