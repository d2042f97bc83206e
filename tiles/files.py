"""Reads text files as people really save them, and writes any file whole or not at all."""

import codecs
import os
import uuid
from pathlib import Path

from .errors import Error

_LARGEST_FILE_BYTES = 1_000_000


def read_text(path: Path, largest_bytes: int = _LARGEST_FILE_BYTES) -> str:
    with path.open("rb") as file:
        data = file.read(largest_bytes + 1)
    if len(data) > largest_bytes:
        raise Error(f"such a file has at most {largest_bytes:,} bytes.")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")


def write_bytes(path: Path, data: bytes) -> None:
    unfinished = path.parent / f".{path.name}.{uuid.uuid4().hex}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            unfinished.write_bytes(data)
            os.replace(unfinished, path)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}.") from None
