"""Reads the axes of a sweep from a TOML file. It names no model, so reading one runs no code."""

import os
import tomllib
from pathlib import Path
from typing import Any

from ...tiles.errors import Error
from ...tiles.support.files import read_text
from ...tiles.target_file import PRESETS
from .grid import by_axis, checked_axes

FORMAT = 1


def read_axes(source: str | os.PathLike[str]) -> dict[str, list[Any]]:
    path = Path(source).expanduser()
    try:
        settings = tomllib.loads(read_text(path))
        for key in [key for key in settings if key.lower() == "format"]:
            if (version := settings.pop(key)) not in (FORMAT, str(FORMAT)):
                raise Error(f"'format' is {version!r}, but this version of tilesim reads format {FORMAT}.")
        if tables := [key for key, value in settings.items() if isinstance(value, dict)]:
            raise Error(f"a sweep's file has no tables. Remove the line [{tables[0]}].")
        axes = by_axis(settings)
        if "target" in axes:
            axes["target"] = _beside(path, axes["target"])
        return checked_axes(axes)
    except tomllib.TOMLDecodeError as error:
        raise Error(f"{source}: not valid TOML: {error}. Write each axis as in batch = [1, 2, 4].") from None
    except OSError as error:
        raise Error(f"Cannot read the sweep's file {source}: {error.strerror}.") from None
    except (Error, ValueError, RecursionError) as error:
        raise Error(f"{source}: {error}") from None


def _beside(path: Path, target: Any) -> Any:
    """So that the file means the same from any working directory."""
    if isinstance(target, list):
        return [_beside(path, item) for item in target]
    is_path = isinstance(target, str) and target.strip().lower() not in PRESETS
    return str(path.parent / os.path.expanduser(target)) if is_path else target
