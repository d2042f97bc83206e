"""How a command ends: its budgets, and its exit code."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ...reports.profile import Profile

MISMATCH, FAILED, OVER_BUDGET, INTERRUPTED = 1, 2, 3, 130

MaxCycles = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Exit with 3 if a call takes more cycles, host time included."),
]
MaxTileBytes = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Exit with 3 if the fullest tile needs more bytes.")
]


def finish(
    profile: Profile,
    page: Path | None,
    max_cycles: int | None,
    max_tile_bytes: int | None,
    matches: bool = True,
) -> None:
    sys.stdout.flush()  # so that a log of both streams ends with these lines
    if page:
        print(f"Report: {page}", file=sys.stderr)
    over = _excesses(profile, max_cycles, max_tile_bytes)
    for excess in over:
        print(f"Over budget: {excess}", file=sys.stderr)
    raise typer.Exit(MISMATCH if not matches else OVER_BUDGET if over else 0)


def _excesses(profile: Profile, max_cycles: int | None, max_tile_bytes: int | None) -> list[str]:
    if max_cycles is None and max_tile_bytes is None:
        return []
    data = profile.to_dict()
    cycles, fullest = data["cycles"]["total"], data["memory"]["fullest_tile"]
    found = [] if profile.fits else ["the model does not fit."]
    if max_cycles is not None and cycles > max_cycles:
        found.append(f"a call takes {cycles:,} cycles, and --max-cycles is {max_cycles:,}.")
    if max_tile_bytes is not None and fullest["bytes"] > max_tile_bytes:
        needs = f"tile {fullest['tile']} needs {fullest['bytes']:,} bytes"
        found.append(f"{needs}, and --max-tile-bytes is {max_tile_bytes:,}.")
    return found
