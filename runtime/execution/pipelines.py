"""What Hugging Face's `pipeline` reads of its model, so that it takes an executor in place of one."""

import functools
import sys
from collections.abc import Callable
from typing import Any

# None of these computes anything, so no work goes to the CPU unnoticed.
_DESCRIPTIONS = frozenset(
    """
    base_model_prefix can_generate config device dtype generation_config input_modalities main_input_name
    name_or_path output_modalities
    """.split()  # noqa: SIM905
)


def for_pipeline(executor: Callable[..., Any], model: Any, name: str) -> Any:
    """An attribute that the executor itself lacks."""
    transformers = sys.modules.get("transformers")
    if transformers and isinstance(model, transformers.PreTrainedModel):
        if name in _DESCRIPTIONS:
            return getattr(model, name)
        if name == "forward":  # with the model's signature, which is searched for `use_cache`
            return functools.wraps(model.forward)(functools.partial(executor))
    hint = f". Its model has, as executor.model.{name}." if name[:1] != "_" and hasattr(model, name) else ""
    raise AttributeError(f"{type(executor).__name__!r} object has no attribute {name!r}{hint}")
