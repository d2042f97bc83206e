"""Writes all the files of a report."""

import json
from pathlib import Path

from ..tiles.support.files import write_bytes
from .page import report_page
from .perfetto import trace_json
from .plots import PLOTS, SYSTEM_PLOTS
from .spreadsheet import ops_csv
from .stages import is_system
from .text import Data


def write_report(data: Data, folder: Path) -> Path:
    # First, since all the rest can be drawn again from it.
    write_bytes(folder / "profile.json", json.dumps(data).encode())
    write_bytes(folder / "ops.csv", ops_csv(data))
    write_bytes(folder / "trace.json", trace_json(data))
    for name, draw in PLOTS.items():
        if name not in SYSTEM_PLOTS or is_system(data):
            write_bytes(folder / f"{name}.png", draw(data).png())
    write_bytes(folder / "report.html", report_page(data).encode())
    return folder / "report.html"
