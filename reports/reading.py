"""Reads a profile.json, and says what is wrong with one that cannot be drawn."""

import json
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..tiles.errors import Error
from ..tiles.support.files import read_text
from .schema import ProfileFile
from .text import Data, printable

_LARGEST_BYTES = 200_000_000
_DEEPEST = 64


def read_profile(path: Path, newest_schema: int) -> Data:
    path = path / "profile.json" if os.path.isdir(path) else path
    try:
        data = json.loads(read_text(path, _LARGEST_BYTES), parse_float=_finite, parse_constant=_finite)
        _check(data, newest_schema)
    except OSError as error:
        fault = f"{error.strerror}."
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in first["loc"]).lstrip(".")
        message = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        fault = f"it is damaged. {place + ': ' if place else ''}{message.removeprefix('Value error, ')}."
    except json.JSONDecodeError as error:
        fault = f"it is cut short, or not JSON. {error}."
    except RecursionError:
        fault = "it is nested too deeply."
    except (Error, ValueError) as error:
        fault = str(error)
    else:
        return dict(data)
    raise Error(printable(f"Cannot read the profile {path}: {fault}"))


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise Error(f"it is damaged. {text[:20]} is not a finite number.")
    return number


def _check(data: Any, newest_schema: int) -> None:
    if not isinstance(data, dict) or "schema" not in data:
        raise Error('it has no "schema", so it is not one of tilesim\'s.')
    if isinstance(data["schema"], int) and data["schema"] > newest_schema:
        raise Error(
            f"it has format {data['schema']}, and this tilesim reads {newest_schema}. Upgrade tilesim."
        )
    # Plans and unknown keys are free in form, but must still be shallow enough to copy and to write.
    level: list[Any] = [data]
    for _ in range(_DEEPEST):
        inner = (part.values() if isinstance(part, dict) else part for part in level)
        level = [child for children in inner for child in children if isinstance(child, dict | list)]
    if level:
        raise Error("it is nested too deeply.")
    with suppress(KeyError, TypeError, AttributeError):  # the check below says what is wrong
        _add_one_chip(data)
    ProfileFile.model_validate(data)


def _add_one_chip(data: Any) -> None:
    """A profile without the keys for several chips is of one."""
    if "system" not in data:
        data["cycles"].setdefault("chips", [{**data["cycles"], "idle": 0}])
        stage = {
            "chip": 0,
            "first_op": data["ops"][0]["name"] if data["ops"] else "",
            "cycles": sum(op["cycles"] for op in data["ops"]),
            "host_cycles": data["cycles"]["host"] // max(1, data["iterations"]),
            "link_cycles": 0,
            "link_bytes": 0,
        }
        lists = {"split": [], "stages": [stage], "turns": [], "receipts": []}
        data["system"] = {"replicas": 1, "is_pipelined": False, **lists}
