"""Hugging Face models for the command line, and the inputs that their configurations imply."""

import inspect
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from ....compiler.frontend.torch_private import FakeTensorMode, tree_map_only
from ....tiles.errors import Error
from .inputs import placeholder, realised

_DEFAULT_IMAGE_SIZE = 224
_DEFAULT_TOKENS = 128
_DEFAULT_SAMPLES = 16_000  # a second of speech
_POSITIONS = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")
# A configuration may name kernels to download.
_NO_KERNELS = {"attn_implementation": None, "experts_implementation": None}
_NO_CODE = {"trust_remote_code": False, **_NO_KERNELS}
_OWN_CODE = (
    "it comes with its own Python code, which tilesim never runs. "
    "If you trust that, load the model in a file of yours, and give FILE.py:NAME."
)
_UNSAFE_WEIGHTS = (
    "its weights are damaged, or pickled with more than tensors, which could run code. Use safetensors."
)


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    """Gives the transformers module."""
    try:
        import transformers
        from transformers import dynamic_module_utils
    except ImportError:
        raise Error('hf: models need transformers. Install the extra: pip install ".[hf]"') from None
    transformers.logging.disable_progress_bar()
    # The parts of a model are built without our trust_remote_code. With no time to ask, they refuse too.
    dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0
    try:
        yield transformers
    except pickle.UnpicklingError:
        raise Error(f"Cannot load hf:{name}: {_UNSAFE_WEIGHTS}") from None
    except Exception as error:  # each format and each family has its own
        reason = _OWN_CODE if "trust_remote_code" in str(error) else error
        raise Error(f"Cannot load hf:{name}: {reason}") from None


def from_hub(name: str, needs_weights: bool) -> Any:
    with _loading(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind, how = _model_class(config), {"dtype": torch.float32, **_NO_CODE}
        try:
            return kind.from_pretrained(name, config=config, weights_only=True, **how).eval()
        except OSError:
            if needs_weights:
                raise
        print(f"Found no weights for hf:{name}, so only its configuration is read.")
        return _without_weights(name, kind, config, how)


def language_model_from_hub(name: str, dtype: torch.dtype | None, with_weights: bool) -> Any:
    """By default in the type that its configuration names. Without weights, only that is read."""
    with _loading(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        _model_class(config)  # refuses one that needs its own code
        kind, how = _language_class(config), {"dtype": dtype or config.dtype or torch.float32, **_NO_CODE}
        if with_weights:
            return kind.from_pretrained(name, config=config, weights_only=True, **how).eval()
        return _without_weights(name, kind, config, how)


def _without_weights(name: str, kind: Any, config: Any, how: dict[str, Any]) -> Any:
    if getattr(config, "quantization_config", None):
        print(f"The estimate ignores how hf:{name} is quantized. Say that with --weights.")
    with torch.device("meta"):
        if hasattr(kind, "from_config"):  # only the automatic classes have it
            model = kind.from_config(config, **how)
        else:
            model = kind._from_config(config, dtype=how["dtype"], **_NO_KERNELS)
    return model.to("meta").eval()  # `torch.Tensor(n)` ignores the default device


def _language_class(config: Any) -> Any:
    import transformers

    if not config.is_encoder_decoder:
        return transformers.AutoModelForCausalLM
    is_speech = type(config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING
    return transformers.AutoModelForSpeechSeq2Seq if is_speech else transformers.AutoModelForSeq2SeqLM


def tokenizer_from_hub(name: str) -> Any:
    with _loading(name) as transformers:
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def _model_class(config: Any) -> Any:
    import transformers

    kind = getattr(transformers, (config.architectures or [""])[0], None)
    if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel):
        return kind
    if config.architectures and getattr(config, "auto_map", None):
        raise Error(_OWN_CODE)  # the built-in model of its type would be another model
    return transformers.AutoModel


@torch.no_grad()
def trial_call(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """On the CPU. A model without weights gives only shapes."""
    if model.device.type != "meta":
        return model(*args, **kwargs)
    args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to("meta"), (args, kwargs))
    with FakeTensorMode(allow_non_fake_inputs=True):  # transformers then skips its checks of values
        return model(*args, **kwargs)


def default_inputs(model: Any) -> tuple[tuple[torch.Tensor, ...], dict[str, torch.Tensor]]:
    """The main input, or else all that we can guess. Only a call shows whether a family takes them."""
    names = list(inspect.signature(model.forward).parameters)
    known = [name for name in names if name in _GUESSES]
    reason = "its configuration does not tell"
    for chosen in dict.fromkeys(
        [tuple(name for name in known if name == model.main_input_name), tuple(known)]
    ):
        if not chosen:
            continue
        try:
            inputs = {name: realised(_GUESSES[name](model), None, True) for name in chosen}
            trial_call(model, (), inputs | decoder_start(model, (), inputs))
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            reason = f"a guess at {' and '.join(chosen)} fails ({type(error).__name__}: {first_line})"
        else:
            return ((inputs.pop(names[0]),) if names[0] in inputs else ()), inputs
    raise Error(
        f"Cannot make inputs for {type(model).__name__}: {reason}. "
        f"Give --input for each, as in --input {names[0]}=SHAPE:DTYPE."
    )


def _settings(config: Any, *names: str) -> Iterator[Any]:
    """Their values in a configuration, and then in those of its parts."""
    yield from filter(None, (getattr(config, name, None) for name in names))
    for part in config.sub_configs:
        if hasattr(inner := getattr(config, part, None), "sub_configs"):
            yield from _settings(inner, *names)


def vocabulary(model: Any) -> int | None:
    """How many token ids every part of the model knows."""
    return min(_settings(model.config, "vocab_size", "src_vocab_size"), default=None)


def random_tokens(model: Any) -> torch.Tensor:
    limits = [_DEFAULT_TOKENS, *_settings(model.config, *_POSITIONS)]
    for name, table in model.named_modules():
        # As in RoBERTa, whose positions start after the one for padding.
        if name.endswith("position_embeddings") and getattr(table, "padding_idx", None) is not None:
            limits.append(len(table.weight) - table.padding_idx - 1)
    return torch.randint(vocabulary(model) or 1, (1, min(limit for limit in limits if limit > 0)))


def _image(model: Any) -> torch.Tensor:
    size = next(_settings(model.config, "image_size"), _DEFAULT_IMAGE_SIZE)
    size = (size["height"], size["width"]) if isinstance(size, Mapping) else size
    field = (size, size) if isinstance(size, int) else size
    frames = list(_settings(model.config, "num_frames"))[:1]
    return placeholder((1, *frames, next(_settings(model.config, "num_channels"), 3), *field))


_GUESSES: dict[str, Callable[[Any], torch.Tensor]] = {
    "input_ids": random_tokens,
    "pixel_values": _image,
    "input_values": lambda _: placeholder((1, _DEFAULT_SAMPLES)),
    "input_features": lambda model: placeholder(
        (1, model.config.num_mel_bins, 2 * model.config.max_source_positions)
    ),
}


def decoder_start(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The first token, if the model has a decoder after its encoder and the inputs give that nothing."""
    names = list(inspect.signature(model.forward).parameters)
    given = {*names[: len(args)], *kwargs}
    if "decoder_input_ids" not in names or given & {"decoder_input_ids", "decoder_inputs_embeds", "labels"}:
        return {}
    batch = next((len(x) for x in (*args, *kwargs.values()) if x.dim()), 1)
    start = getattr(model.config, "decoder_start_token_id", None) or 0
    # A small model may keep the start token of its family's larger vocabulary.
    return {"decoder_input_ids": torch.full((batch, 1), start if start < (vocabulary(model) or 0) else 0)}
