"""The fixed shapes with which one program serves prompts and answers of many lengths."""

import numbers
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...compiler.frontend import parameters_of
from ...compiler.settings import Generation
from ...tiles.errors import Error, SettingError
from ...tiles.limits import MOST_SEQUENCES, MOST_TOKENS
from ...tiles.numbers import Shape, round_up

ENCODER, PREFILL, DECODE = "encoder", "prefill", "decode"
PROMPT_TOKENS, NEW_TOKENS = 512, 128  # of an estimate, by default
LEAST_BANNED = 4

_CACHE_GRAIN, _SOURCE_GRAIN = 128, 32  # tokens
_CHUNKS = (16, 64, 256, 1024)
# Tokens in one run of the prefill. Streamed weights are loaded again for each run.
_CHUNK_ROWS, _STREAMED_CHUNK_ROWS = 256, 1024
_DECODED_PROMPT = 4  # tokens, up to which a prefill is not worth its code
_POSITION_LIMITS = ("max_target_positions", "max_position_embeddings", "max_seq_len")


@dataclass(frozen=True)
class Shapes:
    """Calls with equal ones share a program."""

    rows: int  # sequences, with their beams
    cache_tokens: int
    chunk_tokens: int  # 0 without a prefill
    banned: int | None  # the most tokens that a step rules out; None if the host gets the scores
    takes_positions: bool
    reorders: bool = False  # each step says which row's past each row goes on from
    shifts: bool = False  # see `needs_shifting`
    sources: tuple[tuple[str, Shape, torch.dtype], ...] = ()  # the encoder's inputs

    def steps(self, prompt_tokens: int) -> Iterator[tuple[str, int]]:
        """The entry points up to the first new token, each with the position at which it starts.

        The last token of a prompt is decoded, so the prefill needs no scores.
        """
        chunk, last = self.chunk_tokens, prompt_tokens - 1
        yield from [(ENCODER, 0)] if self.sources else ()
        for start in range(-(-last % chunk) if self.shifts and chunk else 0, last, chunk or 1):
            yield (PREFILL, min(start, self.cache_tokens - chunk)) if chunk else (DECODE, start)
        yield DECODE, last

    def generation(self, batch: int, prompt_tokens: int, new_tokens: int) -> Generation:
        first = Counter(name for name, _ in self.steps(prompt_tokens))
        runs = first + Counter({DECODE: new_tokens - 1})
        return Generation(
            batch, prompt_tokens, new_tokens, self.cache_tokens, self.chunk_tokens, dict(runs), dict(first)
        )


def cache_and_chunk(
    model: Any, streams: bool, rows: int, prompt_tokens: int, new_tokens: int, chunk: int | None
) -> tuple[int, int]:
    rows = checked_count("The batch, times its beams,", rows, MOST_SEQUENCES)
    new_tokens = checked_count("The number of new tokens", new_tokens)
    chunk = None if chunk is None else checked_count("prefill_chunk_size", chunk)
    cache = _bucket(model, prompt_tokens + new_tokens - 1, _CACHE_GRAIN)
    if prompt_tokens <= _DECODED_PROMPT:
        return cache, 0
    if chunk is None:
        most = max(1, (_STREAMED_CHUNK_ROWS if streams else _CHUNK_ROWS) // rows)
        chunk = min(most, next((size for size in _CHUNKS if size >= prompt_tokens - 1), most))
    return cache, min(chunk, cache)


def has_fixed_cache(model: Any) -> bool:
    """Whether Hugging Face vouches for the model with a cache that is longer than its tokens so far."""
    return bool(getattr(model, "_can_compile_fullgraph", False))


def needs_shifting(model: Any, takes_positions: bool) -> bool:
    """Other models may expect the newest token last. Then the past moves up, as if padded on the left."""
    return takes_positions and not has_fixed_cache(model)


def source_tokens(model: Any, count: int) -> int:
    """How many an encoder is compiled for. The rest are masked."""
    return _bucket(model, count, _SOURCE_GRAIN)


def _position_limit(model: Any) -> int:
    config = model.config.get_text_config(decoder=True)
    return next(filter(None, (getattr(config, name, None) for name in _POSITION_LIMITS)), 0)


def _bucket(model: Any, count: int, grain: int) -> int:
    """Four sizes for each doubling, but none beyond a table of positions that would hold `count`."""
    limit = _position_limit(model)
    size = int(round_up(count, max(grain, 2 ** (count.bit_length() - 3))))
    return min(size, limit) if count <= limit else size


def expected_generation(
    model: Any, streams: bool, batch: int, prompt_tokens: int, new_tokens: int, chunk: int | None = None
) -> tuple[Shapes, Generation]:
    """Of a greedy search. Where there is an encoder the prompt is its input, unless that takes sound."""
    batch = checked_count("batch", batch, MOST_SEQUENCES)
    prompt_tokens = checked_count("prompt_tokens", prompt_tokens)
    new_tokens = checked_count("new_tokens", new_tokens)
    sources = _expected_sources(model, batch, prompt_tokens) if model.config.is_encoder_decoder else ()
    decoded = 1 if sources else prompt_tokens
    sizes = cache_and_chunk(model, streams, batch, decoded, new_tokens, chunk)
    takes_positions = not sources and "position_ids" in parameters_of(model).parameters
    shapes = Shapes(
        batch, *sizes, LEAST_BANNED, takes_positions, False, needs_shifting(model, takes_positions), sources
    )
    expected = shapes.generation(batch, decoded, new_tokens)
    if model.main_input_name == "input_ids":
        expected = replace(expected, prompt_tokens=prompt_tokens)
    limit, most = _position_limit(model), max(expected.prompt_tokens, decoded + new_tokens - 1)
    if 0 < limit < most:
        note = f"The model is made for {limit:,} positions, and may fail on the {most:,} that this needs."
        expected = replace(expected, notes=(note,))
    return shapes, expected


def _expected_sources(model: Any, batch: int, tokens: int) -> tuple[tuple[str, Shape, torch.dtype], ...]:
    config, name = model.config, model.main_input_name
    if name == "input_ids":
        shape = batch, source_tokens(model, tokens)
        return ("attention_mask", shape, torch.bool), (name, shape, torch.int32)
    if name == "input_features" and hasattr(config, "num_mel_bins"):
        return ((name, (batch, config.num_mel_bins, 2 * config.max_source_positions), model.dtype),)
    raise Error(
        f"The configuration of {type(model).__name__} does not tell the shape of its {name}. Call "
        "inferenceModel(model).generate(...) on an example, and read its profile()."
    )


def checked_count(name: str, value: Any, most: int = MOST_TOKENS) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most:
        raise SettingError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")
    return int(value)
