"""`tilesim report` and `diff`, which work on saved profiles."""

from pathlib import Path
from typing import Annotated

import typer

from ...reports.diff import Comparison
from ...reports.profile import Profile
from ...tiles.support.files import write_bytes
from .ending import MaxCycles, MaxTileBytes, finish

_PROFILE_HELP = "A profile.json, or the folder of a report."


def report(
    path: Annotated[Path, typer.Argument(metavar="PROFILE", help=_PROFILE_HELP)],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="The folder to write to. By default, beside the profile."
        ),
    ] = None,
    max_cycles: MaxCycles = None,
    max_tile_bytes: MaxTileBytes = None,
) -> None:
    """Draw a report from a saved profile, without the model."""
    profile = Profile.load(path)
    folder = output or _own_folder(path)
    page = profile.save(folder)
    print(profile)
    finish(profile, page, max_cycles, max_tile_bytes)


def _own_folder(path: Path) -> Path:
    """A file with another name gets a new folder, so that it never replaces the profile.json beside it."""
    if path.is_dir():
        return path
    return path.parent if path.name == "profile.json" else path.with_name(f"{path.stem}-report")


def diff(
    before: Annotated[Path, typer.Argument(metavar="A", help=_PROFILE_HELP)],
    after: Annotated[Path, typer.Argument(metavar="B", help="The profile to compare with it.")],
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the comparison as a page.")
    ] = None,
) -> None:
    """Compare two saved profiles, layer by layer."""
    comparison = Comparison(
        (str(before), str(after)), *(Profile.load(path).to_dict() for path in (before, after))
    )
    if html:
        write_bytes(html, comparison.page().encode())
    print(comparison.text())
