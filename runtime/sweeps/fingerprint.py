"""A short hash of settings, which is the same in every process."""

from typing import Any

from ...compiler.digest import digest

_LETTERS = 16


def fingerprint(*values: Any) -> str:
    return digest(*values)[:_LETTERS]
