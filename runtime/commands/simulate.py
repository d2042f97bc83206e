"""`tilesim run`, `estimate` and `compile`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ...reports.profile import Profile
from ...reports.summary import out_of_memory_text
from ...tiles.errors import Error, OutOfMemoryError
from ...tiles.target import Target
from .ending import MaxCycles, MaxTileBytes, finish
from .flags import (
    AbsoluteTolerance,
    AsJson,
    Batch,
    ChipCount,
    Destination,
    FloatType,
    Grouping,
    GroupSize,
    Inputs,
    IoTiles,
    Iterations,
    Model,
    NewTokens,
    Partials,
    Precision,
    PrefillChunk,
    PromptTokens,
    Proportion,
    RelativeTolerance,
    Replicas,
    ReportFolder,
    StateType,
    Streaming,
    Synthetic,
    TargetName,
    Weights,
    options_of,
)
from .terminal import working
from .training import Accumulate, OptimizerName, Recompute, Train, require_train, trainer_for

if TYPE_CHECKING:
    from ...compiler.driver import Progress


def simulation(name: str) -> Callable[..., None]:
    """`run`, `estimate` and `compile` take the same options."""
    computes_values = name == "run"

    def command(
        model: Model,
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
        iterations: Iterations = 1,
        replicas: Replicas = 1,
        io_tiles: IoTiles = None,
        synthetic_data: Synthetic = False,
        prompt_tokens: PromptTokens = None,
        new_tokens: NewTokens = None,
        prefill_chunk: PrefillChunk = None,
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
        lengths = prompt_tokens, new_tokens, prefill_chunk
        if any(lengths) and (name != "estimate" or train or inputs):
            raise Error(
                "--prompt-tokens, --new-tokens and --prefill-chunk are for `tilesim estimate`, without "
                "--train or --input. To compute the tokens, use `tilesim generate`."
            )
        flags = {
            "optimizer": optimizer,
            "state-type": state_type,
            "accumulate": accumulate,
            "recompute": recompute,
        }
        require_train(train, [f"--{flag}" for flag, value in flags.items() if value])
        with working() as progress:
            chip = Target.load(target)

            from ..options.settings import settings_of
            from ..verification.comparison import given_tolerance
            from .calls import estimated_generation, infer, train_step
            from .models.loading import load_call

            tolerance = given_tolerance(rtol, atol)
            options, precision = options_of(
                chip,
                dtype,
                weights,
                partials,
                memory_proportion,
                chips,
                tensor_parallel,
                stream_weights,
                synthetic_data,
            )
            options.deviceIterations(iterations).replicationFactor(replicas).enableAutoMultiConv(
                auto_multiconv
            )
            if io_tiles is not None:
                options.enableOverlappedIO(True).TensorLocations.numIOTiles(io_tiles)
            if train:
                options.Training.gradientAccumulation(accumulate or 1)
            if recompute:
                options.Training.enableRecomputation(True)
            parts = settings_of(options).batching.micro_batches
            try:
                if any(lengths):
                    outcome = estimated_generation(model, options, precision, batch, *lengths, progress)
                else:
                    loaded, arguments = load_call(
                        model, inputs or [], batch, precision, computes_values, train
                    )
                    work = arguments.repeated(parts), computes_values, tolerance, output, progress
                    outcome = (
                        train_step(trainer_for(loaded, options, optimizer, state_type), *work)
                        if train
                        else infer(loaded, options, *work)
                    )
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
