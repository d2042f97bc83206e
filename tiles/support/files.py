"""Reads text files as people really save them, and writes any file whole or not at all."""

import io
import os
import uuid
from pathlib import Path

import chardet

from ..errors import Error

_LARGEST_FILE_BYTES = 1_000_000
# With a free choice, a detector misreads many short files.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")


def read_text(path: Path, largest_bytes: int = _LARGEST_FILE_BYTES) -> str:
    with path.open("rb") as file:
        data = file.read(largest_bytes + 1)
    if len(data) > largest_bytes:
        raise Error(f"such a file has at most {largest_bytes:,} bytes.")
    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=largest_bytes)["encoding"]
    text = io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read()
    return text.replace("\N{NO-BREAK SPACE}", " ")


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
