"""The journal of a sweep: a line of JSON that says what is swept, and then one for each finished point."""

import fcntl
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from ...tiles.errors import Error
from ...tiles.support.files import write_bytes
from .axes import GENERATION_AXES
from .fingerprint import fingerprint
from .worker import Outcome

FORMAT = 1
FILE_NAME = "journal.jsonl"

_DIFFERENCES = {"inputs": "other inputs", "model": "another model", "options": "other options"}
_Count = Annotated[int, Field(ge=0, lt=2**63)]
_Positive = Annotated[int, Field(ge=1, lt=2**63)]
_Amount = Annotated[float, Field(ge=0, le=1e30)]


class _Figures(BaseModel):
    """All are required, as another version's journal is never read."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    fits: bool
    close_to_limit: bool
    samples_per_second: _Amount
    seconds: _Amount
    cycles: _Count
    fullest_tile_bytes: _Count
    chips_used: _Positive
    sram_bytes: _Positive
    cycles_compute: _Count
    cycles_exchange: _Count
    cycles_sync: _Count
    cycles_host: _Count
    joules: _Amount
    joules_per_sample: _Amount
    watts: _Amount
    peak_teraflops: _Amount
    used_bytes: _Count
    target_changes: str


class _GenerationFigures(_Figures):
    tokens_per_second: _Amount
    seconds_per_token: _Amount
    seconds_to_first_token: _Amount


class Journal:
    """`priced` has the figures of earlier runs by key. Their failures are left out, to be tried again."""

    def __init__(self, folder: Path, identity: Mapping[str, str]) -> None:
        self._path = folder / FILE_NAME
        self.priced: dict[str, Outcome] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("a+b", buffering=0)
        except OSError as error:
            raise self._write_error(error) from None
        try:
            self._lock()
            self._resume({"format": FORMAT, **identity})
        except BaseException:
            self.close()
            raise

    def add(self, key: str, outcome: Outcome) -> None:
        self._append(_line({"point": json.loads(key), **outcome}))

    def close(self) -> None:
        self._file.close()

    def _lock(self) -> None:
        with suppress(OSError):  # some network file systems have no locks
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Error(
                    f"Another sweep is writing {self._path}. Wait, or choose another folder."
                ) from None

    def _resume(self, header: dict[str, Any]) -> None:
        self._file.seek(0)
        data = self._file.read()
        if _line(header).startswith(data):
            self._append(_line(header)[len(data) :])
            return
        first, *lines = data.split(b"\n")
        if not self._is_of_this_version(first, header):
            self._set_aside(data)
            self._append(_line(header))
            return
        for line in lines:
            with suppress(ValueError, TypeError, KeyError, RecursionError):  # that point runs again
                entry = json.loads(line)
                key = json.dumps(entry["point"], sort_keys=True)
                generates = any(axis in entry["point"] for axis in GENERATION_AXES)
                kind = _GenerationFigures if generates else _Figures
                self.priced[key] = kind.model_validate(entry).model_dump()
        if not data.endswith(b"\n"):
            self._append(b"\n")  # so that a torn line does not take the next one with it

    def _set_aside(self, data: bytes) -> None:
        """Another version's figures may differ, so they are kept, but not mixed with new ones."""
        kept = self._path.with_stem(f"journal-{fingerprint(data)}")
        write_bytes(kept, data)
        self._file.truncate(0)
        print(f"The journal is of another version of tilesim. It is now {kept}.", file=sys.stderr)

    def _is_of_this_version(self, line: bytes, header: dict[str, Any]) -> bool:
        """Raises an Error if it is of another sweep."""
        remedy = "Choose another folder, or delete that file to start again."
        try:
            found = json.loads(line)
            version = found["format"]
        except (ValueError, TypeError, KeyError, RecursionError):
            raise Error(f"{self._path} is not the journal of a sweep. {remedy}") from None
        if version != FORMAT:
            raise Error(
                f"{self._path} has format {version!r}, but this tilesim reads format {FORMAT}. {remedy}"
            )
        if found.get("tilesim") != header["tilesim"]:
            return False
        for part, difference in _DIFFERENCES.items():
            if found.get(part) != header[part]:
                raise Error(f"{self._path} holds the results of a sweep with {difference}. {remedy}")
        return True

    def _append(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._file.write(data) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            raise self._write_error(error) from None

    def _write_error(self, error: OSError) -> Error:
        return Error(f"Cannot write {self._path}: {error.strerror}.")


def _line(entry: Mapping[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"
