"""Hugging Face models for the command line, and the inputs that their configurations imply."""

import inspect
from typing import Any

import torch

from ...tiles.errors import Error
from .inputs import placeholder

_DEFAULT_IMAGE_SIZE = 224
_DEFAULT_TOKENS = 128


def from_hub(name: str) -> Any:
    try:
        import transformers
    except ImportError:
        raise Error('hf: models need transformers. Install the extra: pip install ".[hf]"') from None
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name)
        kind = getattr(transformers, (config.architectures or [""])[0], None) or transformers.AutoModel
        return kind.from_pretrained(name, dtype=torch.float32).eval()
    except (OSError, ValueError, ImportError) as error:
        raise Error(f"Cannot load hf:{name}: {error}") from None


def main_input(model: Any) -> tuple[torch.Tensor, ...]:
    """Empty if the configuration does not tell."""
    config = model.config
    if model.main_input_name == "pixel_values":
        size = getattr(config, "image_size", _DEFAULT_IMAGE_SIZE)
        field = (size, size) if isinstance(size, int) else tuple(size)
        return (placeholder((1, getattr(config, "num_channels", 3), *field)),)
    if model.main_input_name == "input_ids" and hasattr(config, "vocab_size"):
        positions = getattr(config, "max_position_embeddings", None) or 0
        length = positions if 0 < positions < _DEFAULT_TOKENS else _DEFAULT_TOKENS
        return (torch.randint(config.vocab_size, (1, length)),)
    if config.model_type == "whisper":
        return (placeholder((1, config.num_mel_bins, 2 * config.max_source_positions)),)
    return ()


def decoder_start(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The first token, if the model has a decoder after its encoder and the inputs give that nothing."""
    names = list(inspect.signature(model.forward).parameters)
    given = {*names[: len(args)], *kwargs}
    if "decoder_input_ids" not in names or given & {"decoder_input_ids", "decoder_inputs_embeds", "labels"}:
        return {}
    batch = next((len(x) for x in (*args, *kwargs.values()) if x.dim()), 1)
    start = getattr(model.config, "decoder_start_token_id", None) or 0
    return {"decoder_input_ids": torch.full((batch, 1), start)}
