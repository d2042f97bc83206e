"""Scores tilesim against a table of published cycles, and draws predicted against published.

    python benchmarks/accuracy.py TABLE.csv [MORE.csv] [--plot FILE.png] [--kind KIND] [--rows]

docs/accuracy.md gives the columns of a table.
"""

import argparse
import csv
import inspect
import io
import json
import math
import re
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from workloads import KINDS, build

import tilesim
from tilesim.tiles.support.files import read_text

COLUMNS = ("name", "target", "kind", "dtype", "shape", "cycles", "total_bytes")
SETTINGS = ("tiles", "memory_proportion", "partials")


@dataclass
class Result:
    row: dict
    cycles: float = math.inf  # on the chip; a row that cannot be compiled counts as a miss
    total_bytes: float = math.inf
    fits: bool = False

    @property
    def error(self):
        return self.cycles / int(self.row["cycles"]) - 1

    @property
    def is_held_out(self):
        """A third of the layer shapes, with their rows for every chip and type."""
        key = json.dumps([self.row["kind"], json.loads(self.row["shape"])], sort_keys=True)
        return bool(self.row["total_bytes"]) and zlib.crc32(key.encode()) % 3 == 0


def rows_of(path):
    reader = csv.DictReader(io.StringIO(read_text(path)), restval="")
    reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
    if lacking := [name for name in COLUMNS if name not in reader.fieldnames]:
        raise SystemExit(f"{path} lacks the columns {', '.join(lacking)}. Separate columns with commas.")
    rows = []
    for cells in reader:
        row = {name: cells[name].strip() for name in COLUMNS}
        row |= {name: row[name].lower() for name in ("kind", "dtype", "cycles")}
        if any(row.values()):
            if fault := fault_of(row):
                raise SystemExit(f"{path}, line {reader.line_num}: {fault}.")
            rows.append(row)
    return rows


def fault_of(row):
    if row["kind"] not in KINDS:
        return f"kind is {row['kind']!r}, but must be one of {', '.join(KINDS)}"
    if row["dtype"] not in ("float", "half"):
        return f"dtype is {row['dtype']!r}, but must be float or half"
    for name, other in (("cycles", "out_of_memory"), ("total_bytes", "")):
        if row[name] != other and not re.fullmatch("0*[1-9][0-9]*", row[name]):
            return f"{name} is {row[name]!r}, but must be a count in plain digits, or {other or 'empty'}"
    try:
        shape = {key: value for key, value in json.loads(row["shape"]).items() if key not in SETTINGS}
        inspect.signature(KINDS[row["kind"]]).bind(**shape)
    except (ValueError, AttributeError, TypeError) as error:
        return f"shape must be a JSON object with the arguments of {row['kind']} ({error})"
    return None


def estimated(row):
    shape = json.loads(row["shape"])
    target = tilesim.Target.load(row["target"])
    options = tilesim.Options().setTarget(target.replace(tiles=shape.pop("tiles", target.tiles)))
    options.setAvailableMemoryProportion({"IPU0": shape.pop("memory_proportion", 0.6)})
    options.Precision.setPartialsType(getattr(torch, shape.pop("partials", "float")))
    model, inputs = build(row["kind"], row["dtype"], shape)
    try:
        with warnings.catch_warnings(action="ignore"):
            data = tilesim.estimate(model, *inputs, options=options).to_dict()
    except tilesim.Error as error:
        print(f"{row['name']}: {error}")
        return Result(row)
    return Result(
        row,
        data["cycles"]["total"] - data["cycles"]["host"],
        sum(data["memory"]["peak_by_tile"]),
        data["fits"],
    )


def line(label, results):
    errors = [result.error for result in results]
    median, p90 = np.quantile(np.abs(errors), [0.5, 0.9], method="higher")
    memory = [abs(r.total_bytes / int(r.row["total_bytes"]) - 1) for r in results if r.row["total_bytes"]]
    held = f"{np.quantile(memory, 0.5, method='higher'):.1%}" if memory else ""
    return f"| {label} | {len(results)} | {median:.1%} | {p90:.1%} | {np.median(errors):+.1%} | {held} |"


def report(path, results):
    timed = [result for result in results if result.row["cycles"].isdigit()]
    groups = {
        kind: [r for r in timed if r.row["kind"] == kind] for kind in sorted({r.row["kind"] for r in timed})
    }
    groups |= {"all": timed, "held out": [result for result in timed if result.is_held_out]}
    print(
        f"\n{path.name}\n\n| Kind | Rows | Median | 90th percentile | Bias | Memory, median |\n"
        + "|---" * 6
        + "|"
    )
    print("\n".join(line(label, group) for label, group in groups.items() if group))
    if on_silicon := [result for result in results if not result.row["total_bytes"]]:
        right = sum(result.fits == result.row["cycles"].isdigit() for result in on_silicon)
        print(f"\nWhether it fits: {right} of {len(on_silicon)} right.")
    if misfits := [f"{r.row['name']} ({r.row['target']})" for r in timed if not r.fits]:
        print(f"\nTimed in the table, but overflowing here: {', '.join(misfits)}.")
    return groups


def plot(groups, path):
    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    axes, published = figure.subplots(), [int(r.row["cycles"]) for group in groups.values() for r in group]
    ends = np.array([min(published) / 1.5, max(published) * 1.5])
    axes.fill_between(ends, 0.8 * ends, 1.2 * ends, color="0.9", label="within 20%")
    axes.plot(ends, ends, color="0.5", linewidth=0.8)
    for kind, group in groups.items():
        is_layer = bool(group[0].row["total_bytes"])
        points = [int(r.row["cycles"]) for r in group], [r.cycles for r in group]
        axes.scatter(
            *points,
            s=12 if is_layer else 30,
            marker="o" if is_layer else "^",
            label=kind + " (real chip)" * (not is_layer),
            zorder=3,
        )
    axes.set(
        xscale="log", yscale="log", xlim=ends, ylim=ends, xlabel="Published cycles", ylabel="tilesim's cycles"
    )
    axes.legend(fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--plot", default="accuracy.png", help="where to draw")
    parser.add_argument("--kind", choices=KINDS, help="only the rows of this kind")
    parser.add_argument("--rows", action="store_true", help="print each row's error")
    args, by_kind = parser.parse_args(), {}
    for path in args.tables:
        try:
            results = [estimated(row) for row in rows_of(path) if args.kind in (None, row["kind"])]
        except (OSError, tilesim.Error) as error:
            raise SystemExit(f"Cannot score {path}: {error}") from None
        for result in results if args.rows else ():
            error = f"{result.error:+.1%}" if result.row["cycles"].isdigit() else ""
            print(f"{result.row['name']:44} {result.row['target']:5} {error:>7}")
        for kind, group in report(path, results).items():
            if kind not in ("all", "held out"):
                by_kind.setdefault(kind, []).extend(group)
    if by_kind:
        plot(by_kind, args.plot)


if __name__ == "__main__":
    main()
