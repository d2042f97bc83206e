"""`tilesim run`, `estimate` and `compile`."""

import json
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...reports.profile import Profile
from ...reports.summary import out_of_memory_text
from ...tiles.errors import Error, OutOfMemoryError
from ...tiles.target import Target
from .ending import MaxCycles, MaxTileBytes, finish
from .terminal import working
from .training import Accumulate, OptimizerName, Recompute, Train, require_train, trainer_for

if TYPE_CHECKING:
    from ...compiler.driver import Progress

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
GroupSize = Annotated[
    int,
    typer.Option(
        min=1, metavar="N", help="Shard each layer over a group of N chips. --chips counts them all."
    ),
]
Streaming = Annotated[
    bool,
    typer.Option("--stream-weights", help="Keep on the chip what fits, and load the rest when it is used."),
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
StateType = Annotated[
    FloatType | None,
    typer.Option(
        case_sensitive=False,
        help="The type of the optimizer's state and accumulators.",
        rich_help_panel="Training",
    ),
]
Grouping = Annotated[
    bool,
    typer.Option("--auto-multiconv", help="Run independent convolutions side by side where that is faster."),
]


Destination = Annotated[
    Path | None, typer.Option("--output", "-o", help="For `compile` only: the executable's file.")
]
ReportFolder = Annotated[
    Path | None,
    typer.Option(
        "--report", metavar="DIR", help="Write report.html, with advice, plots and data, to this folder."
    ),
]
RelativeTolerance = Annotated[
    float | None, typer.Option(min=0, help="For `run` only: the error allowed, as a share of each CPU value.")
]
AbsoluteTolerance = Annotated[
    float | None, typer.Option(min=0, help="For `run` only: the error allowed besides that of --rtol.")
]


def simulation(name: str) -> Callable[..., None]:
    """`run`, `estimate` and `compile` take the same options."""
    computes_values = name == "run"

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
        tensor_parallel: GroupSize = 1,
        stream_weights: Streaming = False,
        iterations: Iterations = 1,
        replicas: Replicas = 1,
        io_tiles: IoTiles = None,
        synthetic_data: Synthetic = False,
        train: Train = False,
        optimizer: OptimizerName = None,
        state_type: StateType = None,
        accumulate: Accumulate = None,
        recompute: Recompute = False,
        as_json: AsJson = False,
        output: Destination = None,
        report: ReportFolder = None,
        max_cycles: MaxCycles = None,
        max_tile_bytes: MaxTileBytes = None,
        rtol: RelativeTolerance = None,
        atol: AbsoluteTolerance = None,
    ) -> None:
        if not computes_values and (rtol, atol) != (None, None):
            raise Error("Only `tilesim run` compares values, and takes --rtol and --atol.")
        if (output is None) == (name == "compile"):
            raise Error("`tilesim compile` needs --output FILE, and the other commands save no executable.")
        flags = {
            "optimizer": optimizer,
            "state-type": state_type,
            "accumulate": accumulate,
            "recompute": recompute,
        }
        require_train(train, [f"--{flag}" for flag, value in flags.items() if value])
        with working() as progress:
            chip = Target.load(target)
            import torch

            from ..options.options import Options, on_every_chip
            from ..options.settings import settings_of
            from ..verification.comparison import given_tolerance
            from .calls import infer, train_step
            from .models.loading import load_call

            tolerance = given_tolerance(rtol, atol)
            options = Options().setTarget(chip).deviceIterations(iterations).replicationFactor(replicas)
            options.setChips(int(chips) if chips and chips.isdecimal() else chips and chips.lower())
            options.setTensorParallel(tensor_parallel).enableWeightStreaming(stream_weights)
            options.enableSyntheticData(synthetic_data)
            if memory_proportion is not None:
                options.setAvailableMemoryProportion(on_every_chip(memory_proportion))
            if io_tiles is not None:
                options.enableOverlappedIO(True).TensorLocations.numIOTiles(io_tiles)
            options.enableAutoMultiConv(auto_multiconv).Precision.setPartialsType(getattr(torch, partials))
            if train:
                options.Training.gradientAccumulation(accumulate or 1)
            if recompute:
                options.Training.enableRecomputation(True)
            parts, precision = (
                settings_of(options).batching.micro_batches,
                getattr(torch, dtype) if dtype else None,
            )
            loaded, arguments = load_call(model, inputs or [], batch, precision, computes_values, train)
            work = arguments.repeated(parts), computes_values, tolerance, output, progress
            try:
                if train:
                    outcome = train_step(trainer_for(loaded, options, optimizer, state_type), *work)
                else:
                    outcome = infer(loaded, options, *work)
            except OutOfMemoryError as error:
                page = _advise(error.profile, report, progress)
                text = out_of_memory_text(error.profile.to_dict())
                raise Error(f"{text}\nReport: {page}" if page else text) from None
            page = _advise(outcome.profile, report, progress)
        print(json.dumps(outcome.to_dict()) if as_json else outcome)
        finish(outcome.profile, page, max_cycles, max_tile_bytes, matches=outcome.matches)

    return command


def _advise(profile: Profile, report: Path | None, progress: "Progress") -> Path | None:
    """Advice takes several compiles, so a model that fits gets it only with a report."""
    if report or not profile.fits:
        progress("Trying changes, for advice", 0, 1)
        profile.advice()
    if report is None:
        return None
    progress("Writing the report", 0, 1)
    return profile.save(report)
