"""Runs Hugging Face's own `generate`, on a stand-in for the model whose every call goes to the chips."""

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch

from ...compiler.frontend import current_line
from ...tiles.errors import Error
from ...tiles.limits import MOST_SEQUENCES, MOST_TOKENS
from .search import Chips, Search, unsupported
from .shapes import checked_count

_DECODER_TENSORS = {"inputs", "input_ids", "attention_mask", "position_ids"}
_COUNTS = dict.fromkeys(("max_new_tokens", "max_length"), MOST_TOKENS)
_COUNTS |= dict.fromkeys(("num_beams", "num_return_sequences"), MOST_SEQUENCES)


def generating_model(model: Any) -> Any:
    if not can_generate(model):
        raise Error(
            f"{current_line()} asks {type(model).__name__} to generate, which takes a Hugging Face model "
            "with a language head, such as one from AutoModelForCausalLM."
        )
    return model


def can_generate(model: Any) -> bool:
    transformers = sys.modules.get("transformers")
    return transformers is not None and isinstance(model, transformers.GenerationMixin)


def generate(model: Any, chips: Chips, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    # Hugging Face would encode images and the like with the model's own parts, on the CPU.
    for name, value in () if model.config.is_encoder_decoder else kwargs.items():
        if isinstance(value, torch.Tensor) and name not in _DECODER_TENSORS and "_token_id" not in name:
            raise unsupported(name)
    for name in ("assistant_model", "custom_generate", "cache", "past_key_values"):
        if kwargs.get(name) is not None:
            raise unsupported(name)
    _check_sizes(model, args, kwargs)
    stand_in: Any = object.__new__(_stand_in_class(model.__class__))
    vars(stand_in).update(vars(model), _chips=chips, _real=model, _search=None, _sources=None, _calls=0)
    return stand_in.generate(*args, **kwargs)


def _check_sizes(model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    """Hugging Face repeats the prompt for each beam before the search sees either."""
    for name, most in _COUNTS.items():
        if kwargs.get(name) is not None:
            checked_count(name, kwargs[name], most)
    takes_tokens = model.main_input_name == "input_ids"
    for ids in (*args[:1], kwargs.get("inputs"), kwargs.get("input_ids")) if takes_tokens else ():
        if ids is not None and not (isinstance(ids, torch.Tensor) and ids.dim() == 2):
            given = f"the shape {list(ids.shape)}" if isinstance(ids, torch.Tensor) else type(ids).__name__
            raise Error(f"{current_line()}: generate() takes a tensor of [batch, tokens], not {given}.")


class _Encoder:
    """Notes its inputs. The chips encode them once the search starts."""

    def __init__(self, stand_in: Any) -> None:
        self._stand_in, self._real = stand_in, stand_in._real.get_encoder()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __call__(self, **inputs: Any) -> Any:
        from transformers.modeling_outputs import BaseModelOutput

        self._stand_in._sources = {name: x for name, x in inputs.items() if isinstance(x, torch.Tensor)}
        return BaseModelOutput(torch.empty(len(next(iter(self._stand_in._sources.values()))), 0, 0))


class _StandIn:
    """Comes before the model's own class."""

    _chips: Chips
    _real: Any
    _search: Search | None
    _sources: dict[str, torch.Tensor] | None
    _calls: int

    def get_encoder(self, *_: Any, **__: Any) -> _Encoder:
        return _Encoder(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._search and "sequences" in kwargs:
            return self._search.next_scores(**kwargs)
        self._calls += 1  # as Whisper makes to find the language
        return self._chips.forward(*args, **kwargs)

    def _sample(self, input_ids: torch.Tensor, **how: Any) -> Any:
        return self._searched("_sample", input_ids, how)

    def _beam_search(self, input_ids: torch.Tensor, **how: Any) -> Any:
        return self._searched("_beam_search", input_ids, how)

    def _assisted_decoding(self, *_: Any, **__: Any) -> Any:
        raise unsupported("assisted decoding")

    def _searched(self, method: str, input_ids: torch.Tensor, how: dict[str, Any]) -> Any:
        how = {name: value for name, value in how.items() if name not in ("cache", "past_key_values")}
        self._search = search = Search(self._real, self._chips, input_ids, self._sources, how)
        how["generation_config"].prefill_chunk_size = self._sources = None
        vars(self)["prepare_inputs_for_generation"] = lambda ids, **rest: {**rest, "sequences": ids}
        try:
            result = getattr(super(), method)(input_ids, **how)
        finally:
            del vars(self)["prepare_inputs_for_generation"]
        search.finish(self._calls)
        return result


@cache
def _stand_in_class(kind: type) -> type:
    return type(kind.__name__, (_StandIn, kind), {"__module__": kind.__module__})
