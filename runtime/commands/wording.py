"""Rewords a message about Python's options for someone who gave flags."""

import re

_FLAGS = {
    "deviceIterations": "--iterations",
    "enableFloat8": "--dtype float8",
    "gradientAccumulation": "--accumulate",
    "new_tokens": "--new-tokens",
    "numIOTiles": "--io-tiles",
    "prefill_chunk_size": "--prefill-chunk",
    "prompt_tokens": "--prompt-tokens",
    "replicationFactor": "--replicas",
    "setChips": "--chips",
    "setTensorParallel": "--tensor-parallel",
    "setWeightType": "--weights",
}
_OPTION = re.compile(rf"(?:poptorch\.Options\(\)\.(?:Training\.)?)?\b({'|'.join(_FLAGS)})\b(?:\((\d+)\))?")


def with_flags(message: str) -> str:
    """As in `--chips 3` for `setChips(3)`."""
    return _OPTION.sub(lambda found: f"{_FLAGS[found[1]]} {found[2] or ''}".rstrip(), message)
