"""One search for tokens: what the host sends the chips in each step, and what it gets back."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from ...compiler.frontend import current_line
from ...compiler.settings import Generation, Settings
from ...tiles.errors import Error
from .program import ENCODED
from .shapes import (
    DECODE,
    ENCODER,
    LEAST_BANNED,
    PREFILL,
    Shapes,
    cache_and_chunk,
    needs_shifting,
    source_tokens,
)

# These rule out the same tokens in every row whatever the scores, and never more than in the first step.
_BANS = {
    "MinLengthLogitsProcessor",
    "MinNewTokensLengthLogitsProcessor",
    "SuppressTokensLogitsProcessor",
    "SuppressTokensAtBeginLogitsProcessor",
}
_FORCES = {"ForcedBOSTokenLogitsProcessor", "ForcedEOSTokenLogitsProcessor"}  # need no scores either
_KNOWN_TENSORS = {"attention_mask", "position_ids", "decoder_attention_mask", "decoder_position_ids"}


class Chips(Protocol):
    settings: Settings
    forward: Callable[..., Any]

    def start(self, shapes: Shapes, expected: Generation) -> None: ...
    def run(self, entry_point: str, inputs: Mapping[str, Tensor]) -> list[Tensor]: ...
    def finish(self, done: Generation) -> None: ...


def unsupported(what: str) -> Error:
    return Error(
        f"{current_line()}: generate() on the chips does not support {what}. Leave it out, or call the "
        "model's own generate(), which runs on the CPU."
    )


class Search:
    def __init__(
        self,
        model: Any,
        chips: Chips,
        prompt: Tensor,
        sources: dict[str, Tensor] | None,
        how: Mapping[str, Any],
    ) -> None:
        """`how` has the arguments of Hugging Face's search. `sources` are those of the encoder."""
        config, processors = how["generation_config"], how["logits_processor"]
        _require_supported(config, how)
        if not all(x.numel() for x in (prompt, *(sources or {}).values())):
            raise Error(f"{current_line()} gives generate() an empty prompt. Give it at least one token.")
        self._chips, self._beams = chips, config.num_beams or 1
        self._prefix = "decoder_" * model.config.is_encoder_decoder
        self._sources = _encoder_inputs(model, sources, how) if model.config.is_encoder_decoder else {}
        self._source_tokens = sources["input_ids"].shape[1] if sources and "input_ids" in sources else 0
        self._vocabulary = len(model.get_output_embeddings().weight)
        self._on_host = _host_work(config, processors)
        self._bans = [own for own in processors if type(own).__name__ in _BANS]
        self._seen: Tensor | None = None
        self._new_tokens = 0

        rows, self._prompt_tokens = prompt.shape
        most = max(1, config.max_length - self._prompt_tokens)
        banned = max(LEAST_BANNED, 1 << (len(self._banned(prompt)) - 1).bit_length())
        takes_positions = how.get(f"{self._prefix}position_ids") is not None
        self._shapes = Shapes(
            rows,
            *cache_and_chunk(
                model,
                chips.settings.streams_weights,
                rows,
                self._prompt_tokens,
                most,
                config.prefill_chunk_size,
            ),
            None if self._on_host else banned,
            takes_positions,
            self._beams > 1,
            needs_shifting(model, takes_positions),
            tuple((name, tuple(x.shape), x.dtype) for name, x in sorted(self._sources.items())),
        )
        chips.start(self._shapes, self._generation(most))

    def _generation(self, new_tokens: int) -> Generation:
        own = self._shapes.generation(self._shapes.rows // self._beams, self._prompt_tokens, new_tokens)
        return replace(own, prompt_tokens=self._source_tokens or self._prompt_tokens, on_host=self._on_host)

    def finish(self, other_calls: int) -> None:
        self._chips.finish(replace(self._generation(self._new_tokens), other_calls=other_calls))

    def next_scores(self, sequences: Tensor, **given: Any) -> Any:
        """Where the chips have chosen the tokens, only those have a score."""
        from transformers.modeling_outputs import CausalLMOutput

        rows, length = sequences.shape
        mask, positions = (given.get(self._prefix + name) for name in ("attention_mask", "position_ids"))
        positions = (torch.arange(length) if positions is None else positions).expand(rows, length)
        tokens = {
            "ids": sequences,
            "positions": positions if mask is None else positions.where(mask != 0, ~positions),
        }
        steps = [(DECODE, length - 1)] if self._seen is not None else self._shapes.steps(length)
        for entry_point, start in steps:
            inputs = self._sources if entry_point == ENCODER else self._inputs(entry_point, start, tokens)
            results = self._chips.run(entry_point, {f"{entry_point}_{n}": x for n, x in inputs.items()})
        self._seen, self._new_tokens, scores = sequences.clone(), self._new_tokens + 1, results[0]
        if not self._on_host:
            scores = one_hot(scores.long(), self._vocabulary).float()
        return CausalLMOutput(logits=scores[:, None])

    def _inputs(self, entry_point: str, start: int, tokens: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A chunk that passes an end of the prompt is padded. Later tokens overwrite what that leaves."""
        count = self._shapes.chunk_tokens if entry_point == PREFILL else 1
        ends = -start, start + count - tokens["ids"].shape[1]  # negative ones cut
        inputs = {name: pad(x, ends, value=-(name == "positions")) for name, x in tokens.items()}
        inputs["start"] = torch.tensor(start)
        if self._shapes.banned and entry_point == DECODE:
            inputs["banned"] = _padded(self._banned(tokens["ids"]), self._shapes.banned, -1)
        if self._shapes.reorders:
            inputs["order"] = self._parents(tokens["ids"])
        return inputs

    def _banned(self, sequences: Tensor) -> Tensor:
        scores = torch.zeros(1, self._vocabulary if self._bans else 0)
        for ban in self._bans:
            scores = ban(sequences[:1], scores)
        return scores[0].eq(-inf).nonzero().flatten()

    def _parents(self, sequences: Tensor) -> Tensor:
        """For each beam, a row of the last step that it goes on from. Equal rows have equal caches."""
        rows = torch.arange(len(sequences))
        if self._seen is None:
            return rows
        now, before = (x.unflatten(0, (-1, self._beams)) for x in (sequences[:, :-1], self._seen))
        matches = now[:, :, None].eq(before[:, None]).all(-1)
        return matches.int().argmax(-1).flatten().add(rows - rows % self._beams)  # type: ignore[no-any-return]


def _padded(x: Tensor, length: int, value: int = 0) -> Tensor:
    return pad(x, (0, length - x.shape[-1]), value=value)


def _require_supported(config: Any, how: Mapping[str, Any]) -> None:
    for name in ("output_attentions", "output_hidden_states", "guidance_scale", "token_healing"):
        if getattr(config, name, None) and (name, getattr(config, name)) != ("guidance_scale", 1):
            raise unsupported(name)
    for name, value in how.items():
        if isinstance(value, Tensor) and (name not in _KNOWN_TENSORS or value.dim() != 2):
            raise unsupported(name)


def _encoder_inputs(
    model: Any, sources: dict[str, Tensor] | None, how: Mapping[str, Any]
) -> dict[str, Tensor]:
    if sources is None:
        sources = {ENCODED: how[ENCODED][0], "attention_mask": how.get("attention_mask")}  # type: ignore[dict-item]
    inputs = {name: x != 0 if name == "attention_mask" else x for name, x in sources.items() if x is not None}
    if "input_ids" not in inputs:
        return inputs
    ids = inputs["input_ids"] = inputs["input_ids"].int()
    inputs.setdefault("attention_mask", torch.ones_like(ids, dtype=torch.bool))
    return {name: _padded(x, source_tokens(model, ids.shape[1])) for name, x in inputs.items()}


def _host_work(config: Any, processors: list[Any]) -> tuple[str, ...]:
    """Whatever needs every token's score."""
    asked = {
        "sampling": config.do_sample,
        "beam search": (config.num_beams or 1) > 1,
        "returning the scores": config.return_dict_in_generate
        and (config.output_scores or config.output_logits),
    }
    names = (type(own).__name__ for own in processors)
    return *(name for name, is_on in asked.items() if is_on), *(n for n in names if n not in _BANS | _FORCES)
