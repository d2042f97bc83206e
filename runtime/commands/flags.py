"""The flags that the simulating commands share, and the options that they stand for."""

import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...tiles.target import Target

if TYPE_CHECKING:
    from ..options.options import Options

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
        "--input",
        metavar="SHAPE",
        help="As `1x3x224x224`, `ids=1x128:int64` or `x.npy`. Repeat for several inputs.",
    ),
]
Batch = Annotated[int | None, typer.Option(min=1, metavar="N", help="Set the first axis of every input.")]
TargetName = Annotated[
    str, typer.Option("--target", metavar="NAME", help="mk1, mk2, bow, c600, or a TOML file.")
]
Proportion = Annotated[
    float | None,
    typer.Option(
        min=0,
        max=1,
        metavar="P",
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
        min=1,
        metavar="N",
        help="Batches in a call, for each replica. With one for each chip, they form a pipeline.",
    ),
]
Replicas = Annotated[
    int, typer.Option(min=1, metavar="N", help="Copies of all the chips, each with batches of its own.")
]
IoTiles = Annotated[
    int | None, typer.Option(metavar="N", help="Set N tiles aside, to overlap host transfers with the work.")
]
Synthetic = Annotated[bool, typer.Option("--synthetic-data", help="Leave host transfers out of the time.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the whole profile as JSON.")]


class FloatType(StrEnum):
    float32 = "float32"
    float16 = "float16"


class ModelType(StrEnum):
    float32 = "float32"
    float16 = "float16"
    bfloat16 = "bfloat16"
    float8 = "float8"


class WeightType(StrEnum):
    int8 = "int8"
    int4 = "int4"


Precision = Annotated[
    ModelType | None,
    typer.Option(
        case_sensitive=False,
        help="Convert the model and its float inputs. float8 is float16, with products in float8.",
    ),
]
Weights = Annotated[
    WeightType | None,
    typer.Option(case_sensitive=False, help="Store the layers' weights as integers with scales."),
]
PromptTokens = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        show_default="512",
        help="For `estimate` only: generation after so long a prompt.",
        rich_help_panel="Generation",
    ),
]
NewTokens = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        show_default="128",
        help="For `estimate` only: generation of so many tokens.",
        rich_help_panel="Generation",
    ),
]
PrefillChunk = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="The prompt's tokens in each run of the prefill.",
        rich_help_panel="Generation",
    ),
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
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="For `compile` only: the executable's file."),
]
ReportFolder = Annotated[
    Path | None,
    typer.Option(
        "--report", metavar="DIR", help="Write report.html, with advice, plots and data, to this folder."
    ),
]
RelativeTolerance = Annotated[
    float | None,
    typer.Option(min=0, metavar="R", help="For `run` only: the error allowed, as a share of each CPU value."),
]
AbsoluteTolerance = Annotated[
    float | None,
    typer.Option(min=0, metavar="A", help="For `run` only: the error allowed besides that of --rtol."),
]


def options_of(
    target: Target,
    dtype: ModelType | None,
    weights: WeightType | None,
    partials: FloatType,
    memory_proportion: float | None,
    chips: str | None,
    tensor_parallel: int,
    stream_weights: bool,
    synthetic_data: bool,
) -> tuple["Options", Any]:
    """Also gives the torch type that the model is to have, if any."""
    import torch

    from ..options.options import Options, on_every_chip

    options = Options().setTarget(target).enableSyntheticData(synthetic_data)
    options.setChips(int(chips) if chips and chips.isdecimal() else chips and chips.lower())
    options.setTensorParallel(tensor_parallel).enableWeightStreaming(stream_weights)
    if memory_proportion is not None:
        options.setAvailableMemoryProportion(on_every_chip(memory_proportion))
    options.Precision.setPartialsType(getattr(torch, partials)).setWeightType(weights)
    options.Precision.enableFloat8(dtype == ModelType.float8)
    return options, dtype and getattr(torch, ModelType.float16 if dtype == ModelType.float8 else dtype)


def file_name(text: str) -> str:
    """For the default of --output."""
    return re.sub(r"[^\w.-]+", "-", text)
