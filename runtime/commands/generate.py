"""`tilesim generate`."""

import json
from typing import Annotated, Any

import typer

from ...reports.text import printable
from ...tiles.errors import Error
from ...tiles.target import Target
from .ending import MaxCycles, MaxTileBytes, finish
from .flags import (
    AsJson,
    ChipCount,
    FloatType,
    GroupSize,
    Partials,
    Precision,
    PrefillChunk,
    Proportion,
    ReportFolder,
    Streaming,
    Synthetic,
    TargetName,
    Weights,
    options_of,
)
from .terminal import working


def generate(
    model: Annotated[
        str, typer.Argument(metavar="hf:NAME", help="A language model from the hub, or in a folder.")
    ],
    prompts: Annotated[list[str], typer.Option("--prompt", metavar="TEXT", help="Repeat it for a batch.")],
    new_tokens: Annotated[int, typer.Option(min=1, metavar="N", help="The most tokens to add.")] = 32,
    chat: Annotated[
        bool, typer.Option("--chat", help="Put each prompt into the model's chat template.")
    ] = False,
    prefill_chunk: PrefillChunk = None,
    target: TargetName = "mk2",
    dtype: Precision = None,
    weights: Weights = None,
    partials: Partials = FloatType.float32,
    memory_proportion: Proportion = None,
    chips: ChipCount = None,
    tensor_parallel: GroupSize = 1,
    stream_weights: Streaming = False,
    synthetic_data: Synthetic = False,
    as_json: AsJson = False,
    report: ReportFolder = None,
    max_cycles: MaxCycles = None,
    max_tile_bytes: MaxTileBytes = None,
) -> None:
    """Generate text on the simulated chips by greedy search, and say how many tokens a second they make."""
    with working() as progress:
        chip = Target.load(target)
        from ..execution.executor import Executor
        from ..options.settings import settings_of
        from .models.hub import tokenizer_from_hub
        from .models.loading import hub_name, load_language_model

        if (name := hub_name(model)) is None:
            raise Error(f"`tilesim generate` needs a tokenizer too, so it takes only hf:NAME, not {model}.")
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
        settings_of(options)  # so that a wrong flag is refused before the download
        loaded = load_language_model(model, precision, with_weights=True)
        if loaded.main_input_name != "input_ids":
            raise Error(
                f"{model} takes {loaded.main_input_name}, and no text. Call its generate() from Python."
            )
        tokenizer, is_decoder = tokenizer_from_hub(name), not loaded.config.is_encoder_decoder
        inputs = _encoded(tokenizer, prompts, chat, is_decoder)
        progress("Compiling and generating", 0, 1)
        executor, how = (
            Executor(loaded, options),
            {"max_new_tokens": new_tokens, "do_sample": False, "num_beams": 1},
        )
        tokens = executor.generate(
            **inputs, **how, prefill_chunk_size=prefill_chunk, pad_token_id=tokenizer.pad_token_id
        )
        new = tokens[:, inputs["input_ids"].shape[1] if is_decoder else 1 :]
        # Decoded apart, a prompt and its answer can lose the space between them.
        texts = tokenizer.batch_decode(new if as_json or chat else tokens, skip_special_tokens=True)
        profile = executor.profile()
        page = profile.save(report) if report else None
    if as_json:
        print(json.dumps({**profile.to_dict(), "texts": texts, "tokens": new.tolist()}))
    else:
        for text in texts:
            print("\n".join(map(printable, text.splitlines())), end="\n\n")
        print(profile)
    finish(profile, page, max_cycles, max_tile_bytes)


def _encoded(tokenizer: Any, prompts: list[str], chat: bool, is_decoder: bool) -> dict[str, Any]:
    if chat and not tokenizer.chat_template:
        raise Error("The model has no chat template. Leave out --chat.")
    if chat:
        turns = [[{"role": "user", "content": prompt}] for prompt in prompts]
        prompts = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    side = "left" if is_decoder else "right"
    found = tokenizer(
        prompts, padding=len(prompts) > 1, padding_side=side, add_special_tokens=not chat, return_tensors="pt"
    )
    if not found["attention_mask"].any(1).all():
        raise Error("A prompt has no tokens. Give --prompt some text.")
    return {name: found[name] for name in ("input_ids", "attention_mask")}
