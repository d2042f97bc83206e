"""Reads the TOML files that describe chips."""

import os
import tomllib
from pathlib import Path
from typing import Any

from .errors import Error
from .support.files import read_text

PRESETS = ("mk1", "mk2", "bow", "c600")
FORMAT = 1
_ROOT_PRESET = "mk2"


def preset_path(name: str) -> Path:
    return Path(__file__).parent / "presets" / f"{name}.toml"


def read_settings(source: str | os.PathLike[str]) -> tuple[str | None, dict[str, Any]]:
    """The preset that a file starts from (None for the one that has it all), and what it sets."""
    if not isinstance(source, str | os.PathLike):
        raise Error(f"A target is a preset's name, a TOML file's path or a Target, not {source!r}.")
    preset = source.strip().lower() if isinstance(source, str) else None
    path = preset_path(preset) if preset in PRESETS else Path(source).expanduser()
    if not os.path.isfile(path):
        raise Error(f"Unknown target '{source}': it is neither a preset ({', '.join(PRESETS)}) nor a file.")
    try:
        text = path.read_text("utf-8") if preset in PRESETS else read_text(path)
        settings = _lower_case_keys(tomllib.loads(text))
        if not settings:
            raise Error("the file sets nothing. Start it with a line such as tiles = 64.")
        version, base = settings.pop("format", FORMAT), settings.pop("base", _ROOT_PRESET)
        if version not in (FORMAT, str(FORMAT)):
            raise Error(f"'format' is {version!r}, but this version of tilesim reads format {FORMAT}.")
        if str(base).strip().lower() not in PRESETS:
            raise Error(f"'base' must be one of {', '.join(PRESETS)}, not {base!r}.")
    except tomllib.TOMLDecodeError as error:
        raise Error(f"{source}: not valid TOML: {error}.") from None
    except (Error, OSError, ValueError, RecursionError) as error:
        raise Error(f"{source}: {error}") from None
    return None if preset == _ROOT_PRESET else base, {"name": path.stem, **settings}


def _lower_case_keys(table: dict[str, Any]) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        if key.lower() in lowered:
            raise Error(f"'{key.lower()}' is set twice.")
        lowered[key.lower()] = _lower_case_keys(value) if isinstance(value, dict) else value
    return lowered
