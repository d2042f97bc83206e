"""`tilesim plans`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from ...reports.plans import plans_text
from ...reports.text import printable
from ...tiles.errors import Error
from ...tiles.support.files import write_bytes
from ...tiles.target import Target
from .flags import (
    Batch,
    ChipCount,
    FloatType,
    Grouping,
    GroupSize,
    Inputs,
    Model,
    Partials,
    Precision,
    Proportion,
    Streaming,
    TargetName,
    Weights,
    file_name,
    options_of,
)
from .terminal import working
from .training import Train, trainer_for


def plans(
    model: Model,
    op: Annotated[
        str | None,
        typer.Argument(metavar="OP", help="As a profile names it. Without one, those with plans are listed."),
    ] = None,
    inputs: Inputs = None,
    batch: Batch = None,
    target: TargetName = "mk2",
    dtype: Precision = None,
    weights: Weights = None,
    partials: Partials = FloatType.float32,
    memory_proportion: Proportion = None,
    auto_multiconv: Grouping = False,
    chips: ChipCount = None,
    tensor_parallel: GroupSize = 1,
    stream_weights: Streaming = False,
    train: Train = False,
    top: Annotated[
        int, typer.Option(min=1, metavar="N", help="Print the N fastest, and N that save memory.")
    ] = 10,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The plot. By default, `plans-OP.png`."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print all plans and the chosen one as JSON.")
    ] = False,
) -> None:
    """List the plans that an op could have, and draw their cycles against their memory."""
    if output and output.suffix.lower() != ".png":
        raise Error(f"The plot is a PNG file, but --output is {output}. End its name with .png.")
    with working() as progress:
        chip = Target.load(target)

        from ...compiler.planning import ops_with_plans
        from ...compiler.request import CompileRequest
        from ..compilation import compile_call
        from ..options.settings import settings_of
        from .models.loading import load_call

        options, precision = options_of(
            chip, dtype, weights, partials, memory_proportion, chips, tensor_parallel, stream_weights, False
        )
        options.enableAutoMultiConv(auto_multiconv)
        loaded, arguments = load_call(model, inputs or [], batch, precision, with_values=False, trains=train)
        settings = trainer_for(loaded, options).settings if train else settings_of(options)
        compiled = compile_call(CompileRequest(loaded, arguments, settings), progress)
        progress("Listing plans", 0, 1)
        found = None if op is None else compiled.plans(op)
    if found is None:
        names = ops_with_plans(compiled.executable.program)
        print(
            json.dumps(names)
            if as_json
            else "\n".join(map(printable, names)) or "No op has plans to choose from."
        )
        return
    print(
        json.dumps({"chosen": found.chosen, "plans": found}) if as_json else plans_text(found, top),
        flush=True,
    )
    path = output or Path(f"plans-{file_name(found.op_name)}.png")
    write_bytes(path, found.plot().png())
    print(f"Plot: {path}", file=sys.stderr)
