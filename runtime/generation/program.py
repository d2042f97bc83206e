"""The program of generation: an encoder, a prefill and a decode step, which share weights and cache."""

import warnings
from dataclasses import replace
from inspect import Parameter, Signature
from math import inf
from types import MethodType
from typing import Any

import torch
from torch import Tensor

from ...compiler.frontend import Recording, bind, callers_stack_level, current_recording, parameters_of
from ...compiler.request import CompileRequest
from ...compiler.settings import Generation, OutputPolicy, Settings
from ...tiles.errors import Error, SettingError
from .shapes import DECODE, ENCODER, PREFILL, Shapes, expected_generation, has_fixed_cache

ENCODED = "encoder_outputs"  # the encoder's only input, where the user has run it already
_MEMORY_PROPORTION = 0.1  # by default, since weights and the cache are what fills the tiles
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def settings_for(settings: Settings, generation: Generation) -> Settings:
    if settings.batching.iterations * settings.batching.replicas > 1:
        raise SettingError(
            "Generation runs one batch on one replica. Leave out deviceIterations and replicationFactor."
        )
    if settings.anchors:
        raise SettingError("Generation returns only tokens. Leave out anchorTensor.")
    if not settings.given_proportions:
        settings = replace(settings, memory_proportion=_MEMORY_PROPORTION, later_proportions=())
    if PREFILL not in generation.runs:  # a short prompt needs none, whatever plans are forced on it
        plans = {op: plan for op, plan in settings.forced_plans.items() if not op.startswith(f"{PREFILL}/")}
        settings = replace(settings, forced_plans=plans)
    stages = replace(settings.stages, may_pipeline=False)
    return replace(settings, generation=generation, stages=stages, outputs=OutputPolicy())


def request_for(model: Any, shapes: Shapes, settings: Settings) -> CompileRequest:
    layer_types = getattr(model.config.get_text_config(decoder=True), "layer_types", None) or ()
    if others := set(layer_types) - _ATTENTION_LAYERS:
        raise _no_cache_error(model, f"has layers of the type {min(others)}")

    if not (has_fixed_cache(model) or shapes.shifts):
        warnings.warn(
            f"Hugging Face does not mark {type(model).__name__} as working with a cache of a fixed length, "
            "which the tiles need. Compare its tokens with the CPU's once.",
            stacklevel=callers_stack_level(),
        )

    def program(model: Any, **inputs: Tensor) -> Tensor:
        if (recording := current_recording()) is None:
            raise Error("A model with TorchScript or quantized modules cannot generate. Use setWeightType.")
        return _Program(model, shapes, recording, inputs).record()

    inputs = _blank_inputs(shapes)
    parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in ("model", *inputs)]
    program.__name__, vars(program)["__signature__"] = type(model).__name__, Signature(parameters)
    bound = MethodType(program, model)
    return CompileRequest(bound, bind(bound, (), inputs), settings)


def expected_request(
    model: Any, settings: Settings, batch: int, prompt_tokens: int, new_tokens: int, chunk: int | None
) -> CompileRequest:
    """For an estimate of a greedy search."""
    counts = batch, prompt_tokens, new_tokens, chunk
    shapes, expected = expected_generation(model, settings.streams_weights, *counts)
    return request_for(model, shapes, settings_for(settings, expected))


def _blank_inputs(shapes: Shapes) -> dict[str, Tensor]:
    """`positions` has `~position` for padding, and `start` is the first token's place in the cache."""
    sizes: dict[str, tuple[int, ...]] = {}
    for name, tokens in ((DECODE, 1), (PREFILL, shapes.chunk_tokens)):
        rows = shapes.rows, tokens
        sizes |= {f"{name}_ids": rows, f"{name}_positions": rows, f"{name}_start": ()} if tokens else {}
    sizes |= {f"{DECODE}_banned": (shapes.banned,)} if shapes.banned else {}
    sizes |= {f"{DECODE}_order": (shapes.rows,)} if shapes.reorders else {}
    inputs = {name: torch.empty(shape, dtype=torch.int32, device="meta") for name, shape in sizes.items()}
    sources = {name: torch.empty(shape, dtype=dtype, device="meta") for name, shape, dtype in shapes.sources}
    return inputs | {f"{ENCODER}_{name}": x for name, x in sources.items()}


class _Program:
    def __init__(self, model: Any, shapes: Shapes, recording: Recording, inputs: dict[str, Tensor]) -> None:
        self._model, self._shapes, self._recording, self._inputs = model, shapes, recording, inputs
        self._parameters = parameters_of(model).parameters
        self._cache_name = "cache" if "cache" in self._parameters else "past_key_values"
        self._encoded: tuple[Tensor, Tensor | None, Any] | None = None  # its result, its mask, and the cache

    def record(self) -> Tensor:
        if self._shapes.sources:
            with self._recording.entry_point(ENCODER):
                self._encode()
        if self._shapes.chunk_tokens:
            with self._recording.entry_point(PREFILL):
                self._scores(PREFILL)
        with self._recording.entry_point(DECODE):
            scores = self._scores(DECODE)
            return scores if self._shapes.banned is None else _best(scores, self._inputs[f"{DECODE}_banned"])

    def _encode(self) -> None:
        """The decoder runs too, but only its keys and values of the encoder's result are kept."""
        from transformers import DynamicCache, EncoderDecoderCache
        from transformers.modeling_outputs import BaseModelOutput

        from .cache import cross_attention_cache, overwrite

        model, rows = self._model, self._shapes.rows
        given = {name: self._inputs[f"{ENCODER}_{name}"] for name, *_ in self._shapes.sources}
        hidden = given[ENCODED] if ENCODED in given else model.get_encoder()(**given, return_dict=True)[0]
        repeats, mask = rows // len(hidden), given.get("attention_mask")
        hidden, written = hidden.repeat_interleave(repeats, 0), cross_attention_cache(self._recording)
        model(
            encoder_outputs=BaseModelOutput(hidden),
            decoder_input_ids=torch.zeros(rows, 1, dtype=torch.long),
            use_cache=True,
            **{self._cache_name: EncoderDecoderCache(DynamicCache(), written)},
        )
        if mask is not None:
            mask = mask.repeat_interleave(repeats, 0)
            overwrite(self._recording.shared_state("the encoder's mask", mask.shape, mask.dtype), mask)
        self._encoded = hidden, mask, written

    def _scores(self, entry_point: str) -> Tensor:
        from .cache import Write, self_attention_cache

        shapes, recording = self._shapes, self._recording
        ids, positions, start = (
            self._inputs[f"{entry_point}_{name}"] for name in ("ids", "positions", "start")
        )
        order = self._inputs.get(f"{entry_point}_order")
        past, is_real = shapes.cache_tokens - ids.shape[1] if shapes.shifts else start, positions >= 0
        write = Write(shapes.cache_tokens, past + torch.arange(ids.shape[1]), past, order)
        mask = recording.shared_state("the mask", (shapes.rows, shapes.cache_tokens), torch.bool)
        own = {"input_ids": ids, "attention_mask": write.into(mask, 1, is_real)}
        own |= {"position_ids": positions.where(is_real, ~positions).long()} if shapes.takes_positions else {}
        cache = self_attention_cache(recording, write)
        arguments = self._for_decoder(own, cache) if self._encoded else {**own, self._cache_name: cache}
        optional = {"logits_to_keep": 1, "cache_position": write.slots}
        arguments |= {name: value for name, value in optional.items() if name in self._parameters}
        scores: Tensor = self._model(**arguments, use_cache=True, return_dict=True).logits[:, -1]
        if all(layer.keys is None for layer in cache.layers):
            raise _no_cache_error(self._model, "keeps no keys and values in its cache")
        return scores

    def _for_decoder(self, own: dict[str, Tensor], cache: Any) -> dict[str, Any]:
        from transformers import EncoderDecoderCache
        from transformers.modeling_outputs import BaseModelOutput

        from .cache import cross_attention_cache

        assert self._encoded
        (hidden, mask, written), state = self._encoded, self._recording.shared_state
        return {
            **{f"decoder_{name}": x for name, x in own.items()},
            # Nothing writes this state, so a model that needs more than its shape is refused.
            "encoder_outputs": BaseModelOutput(state("the encoder's result", hidden.shape, hidden.dtype)),
            "attention_mask": mask if mask is None else state("the encoder's mask", mask.shape, mask.dtype),
            self._cache_name: EncoderDecoderCache(cache, cross_attention_cache(self._recording, written)),
        }


def _best(scores: Tensor, banned: Tensor) -> Tensor:
    """`banned` is padded with -1."""
    ceilings = torch.where(banned < 0, inf, -inf).to(scores.dtype).expand(len(scores), -1)
    places = banned.clamp(min=0).long().expand(len(scores), -1)
    return scores.scatter_reduce(1, places, ceilings, "amin").argmax(-1).int()


def _no_cache_error(model: Any, reason: str) -> Error:
    return Error(
        f"{type(model).__name__} {reason}, and the tiles keep only the keys and values of attention between "
        "tokens. Write a step that keeps its state in buffers, and call that through inferenceModel."
    )
