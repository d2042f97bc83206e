"""Profiles without an executor: each is one compile, and no run."""

from collections.abc import Callable
from typing import Any

from ...compiler.frontend import bind
from ...compiler.request import CompileRequest
from ...reports.profile import Profile
from ..compilation import compile_call
from ..generation import NEW_TOKENS, PROMPT_TOKENS, expected_request, generating_model
from ..options.options import Options
from ..options.settings import checked_options, settings_of
from .executor import Executor, unwrapped
from .training import TrainingExecutor, refuse_other_options


def estimate(
    model: Callable[..., Any], /, *args: Any, options: Options | None = None, **kwargs: Any
) -> Profile:
    """The profile that a call would have, without computing its values, and also if it does not fit."""
    if isinstance(model, TrainingExecutor):
        refuse_other_options(options)
        return model.estimate(*args, **kwargs)
    model = unwrapped(model)
    return compile_call(
        CompileRequest(model, bind(model, args, kwargs), settings_of(checked_options(options)))
    ).profile


def estimate_generation(
    model: Any,
    batch: int = 1,
    prompt_tokens: int = PROMPT_TOKENS,
    new_tokens: int = NEW_TOKENS,
    options: Options | None = None,
    *,
    prefill_chunk_size: int | None = None,
) -> Profile:
    """The profile that a greedy `generate` would have. The model needs no weights, and need not fit."""
    if isinstance(model, Executor) and options is None:
        options = model.options
    model, settings = generating_model(unwrapped(model)), settings_of(checked_options(options))
    counts = batch, prompt_tokens, new_tokens, prefill_chunk_size
    return compile_call(expected_request(model, settings, *counts)).profile
