"""Text generation with Hugging Face's models. It imports transformers only when it is used."""

from .loop import can_generate, generate, generating_model
from .program import expected_request, request_for, settings_for
from .shapes import NEW_TOKENS, PROMPT_TOKENS, Shapes, expected_generation

__all__ = [
    "NEW_TOKENS",
    "PROMPT_TOKENS",
    "Shapes",
    "can_generate",
    "expected_generation",
    "expected_request",
    "generate",
    "generating_model",
    "request_for",
    "settings_for",
]
