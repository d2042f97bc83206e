"""`tilesim targets`."""

from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from ...tiles.target import Target
from ...tiles.target_file import PRESETS, preset_path


def targets(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Print this preset's file, or check this TOML file.")
    ] = None,
) -> None:
    """List the chips, or show one."""
    from ...tiles.costs.contraction import peak_macs_per_cycle, teraflops
    from ...tiles.numbers import FLOAT, HALF

    if name is not None and name.lower() in PRESETS:
        print(preset_path(name.lower()).read_text(encoding="utf-8"), end="")
        return
    table = Table("Target", box=None)
    for heading in ("Tiles", "KiB per tile", "MiB", "MHz", "float16 TFLOP/s", "float32 TFLOP/s"):
        table.add_column(heading, justify="right")
    for chip in map(Target.load, PRESETS if name is None else [name]):
        rates = [
            teraflops(peak_macs_per_cycle(chip, t, t) * chip.tiles, chip.clock_mhz) for t in (HALF, FLOAT)
        ]
        sizes = (f"{chip.tile_bytes / 2**10:g}", f"{chip.tiles * chip.tile_bytes / 2**20:.0f}")
        table.add_row(
            chip.name, str(chip.tiles), *sizes, f"{chip.clock_mhz:g}", *(f"{rate:.1f}" for rate in rates)
        )
    Console(markup=False, emoji=False).print(table)
