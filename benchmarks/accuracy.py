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
from itertools import count
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from training_workloads import TRAINING_KINDS
from workloads import BY_OP_KIND, FLOAT8_SKIPS, INFERENCE_KINDS, build

import tilesim
from tilesim.reports.evidence import BY_KIND
from tilesim.tiles.support.files import read_text

COLUMNS = ("name", "target", "kind", "dtype", "shape", "cycles", "total_bytes")
RUN_COLUMNS = ("name", "target", "kind", "shape", "samples_per_second")
# A table of whole runs gives a rate in place of cycles, and is in float16.
DEFAULTS = {"dtype": "half", "cycles": "", "total_bytes": "", "gain": "", "samples_per_second": ""}
SETTINGS = ("tiles", "memory_proportion", "partials")
KINDS = INFERENCE_KINDS | TRAINING_KINDS


@dataclass
class Result:
    row: dict
    cycles: float = math.inf  # on the chip; a row that cannot be compiled counts as a miss
    total_bytes: float = math.inf
    fits: bool = False
    cycles_at_rate: float = 1.0  # what the call would take at the row's samples a second
    gain: float = 0.0  # the cycles with serial plans, over those with parallel ones

    @property
    def is_timed(self):
        return self.row["cycles"] != "out_of_memory"

    @property
    def published(self):
        return int(self.row["cycles"]) if self.row["cycles"] else self.cycles_at_rate

    @property
    def error(self):
        return self.cycles / self.published - 1

    @property
    def is_held_out(self):
        """A third of the layer shapes, with their rows for every chip and type."""
        key = json.dumps([self.row["kind"], json.loads(self.row["shape"])], sort_keys=True)
        return bool(self.row["total_bytes"]) and zlib.crc32(key.encode()) % 3 == 0


def rows_of(path):
    reader = csv.DictReader(io.StringIO(read_text(path)), restval="")
    reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
    is_of_runs = "cycles" not in reader.fieldnames and "samples_per_second" in reader.fieldnames
    columns = RUN_COLUMNS if is_of_runs else COLUMNS
    if lacking := [name for name in columns if name not in reader.fieldnames]:
        raise SystemExit(f"{path} lacks the columns {', '.join(lacking)}. Separate columns with commas.")
    columns += ("gain",) * ("gain" in reader.fieldnames)
    rows, skipped = [], set()
    for cells in reader:
        row = {name: cells[name].strip() for name in columns}
        row |= {name: row[name].lower() for name in ("kind", "dtype", "cycles") if name in row}
        if not any(row.values()):
            continue
        if is_of_runs and row["kind"] not in KINDS:
            skipped.add(row["kind"])
        elif fault := fault_of(row):
            raise SystemExit(f"{path}, line {reader.line_num}: {fault}.")
        else:
            rows.append(DEFAULTS | row)
    if skipped:
        print(f"{path.name}: skipping kinds without a workload: {', '.join(sorted(skipped))}.")
    return rows


def is_positive(text):
    return bool(re.fullmatch(r"[0-9]+(\.[0-9]*)?", text)) and float(text) > 0


def fault_of(row):
    if row["kind"] not in KINDS:
        return f"kind is {row['kind']!r}, but must be one of {', '.join(KINDS)}"
    if row.get("dtype", "half") not in ("float", "half"):
        return f"dtype is {row['dtype']!r}, but must be float or half"
    for name, other in (("cycles", "out_of_memory"), ("total_bytes", "")):
        if row.get(name, other) != other and not re.fullmatch("0*[1-9][0-9]*", row[name]):
            return f"{name} is {row[name]!r}, but must be a count in plain digits, or {other or 'empty'}"
    if "samples_per_second" in row and not is_positive(row["samples_per_second"]):
        return f"samples_per_second is {row['samples_per_second']!r}, but must be a positive number"
    if row.get("gain") and not (row["kind"] == "octave_step" and is_positive(row["gain"])):
        return f"gain is {row['gain']!r}, but must be empty, or a positive number for an octave_step"
    try:
        shape = {key: value for key, value in json.loads(row["shape"]).items() if key not in SETTINGS}
        inspect.signature(KINDS[row["kind"]]).bind(*[None] * (row["kind"] in TRAINING_KINDS), **shape)
    except (ValueError, AttributeError, TypeError) as error:
        return f"shape must be a JSON object with the arguments of {row['kind']} ({error})"
    return None


def profile_of(row, **changes):
    shape = json.loads(row["shape"]) | changes
    target = tilesim.Target.load(row["target"])
    options = tilesim.Options().setTarget(target.replace(tiles=shape.pop("tiles", target.tiles)))
    options.setAvailableMemoryProportion({"IPU0": shape.pop("memory_proportion", 0.6)})
    options.Precision.setPartialsType(getattr(torch, shape.pop("partials", "float")))
    if row["kind"] in FLOAT8_SKIPS:
        options.Precision.setPartialsType(torch.half).enableFloat8(True, FLOAT8_SKIPS[row["kind"]])
    options.enableSyntheticData(True).setExecutionStrategy(tilesim.ShardedExecution())
    with warnings.catch_warnings(action="ignore"):
        if row["kind"] in TRAINING_KINDS:
            with torch.device("meta"):
                executor, inputs = TRAINING_KINDS[row["kind"]](options, **shape)
            return executor.estimate(*inputs).to_dict()
        model, inputs = build(row["kind"], row["dtype"], shape)
        return tilesim.estimate(model, *inputs, options=options).to_dict()


def estimated(row):
    try:
        data = profile_of(row)
        serial = profile_of(row, plan="Serial") if row["gain"] else None
    except tilesim.Error as error:
        print(f"{row['name']}: {error}")
        return Result(row)
    result = Result(row, data["cycles"]["total"], sum(data["memory"]["peak_by_tile"]), data["fits"])
    if row["samples_per_second"]:
        result.cycles_at_rate = result.cycles * data["samples_per_second"] / float(row["samples_per_second"])
    if serial:
        result.gain = serial["cycles"]["total"] / result.cycles
    return result


def line(label, results):
    errors = [result.error for result in results]
    median, p90 = np.quantile(np.abs(errors), [0.5, 0.9], method="higher")
    memory = [abs(r.total_bytes / int(r.row["total_bytes"]) - 1) for r in results if r.row["total_bytes"]]
    held = f"{np.quantile(memory, 0.5, method='higher'):.1%}" if memory else ""
    return f"| {label} | {len(results)} | {median:.1%} | {p90:.1%} | {np.median(errors):+.1%} | {held} |"


def report(path, results):
    timed = [result for result in results if result.is_timed]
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
    if gains := [(result.gain, float(result.row["gain"])) for result in results if result.row["gain"]]:
        ours, theirs = np.median(gains, axis=0)
        print(f"\nMedian gain of parallel over serial plans: {ours:.2f}, and {theirs:.2f} in the table.")
    if on_silicon := [result for result in results if not result.row["total_bytes"]]:
        right = sum(result.fits == result.is_timed for result in on_silicon)
        print(f"\nWhether it fits: {right} of {len(on_silicon)} right.")
    if misfits := [f"{r.row['name']} ({r.row['target']})" for r in timed if not r.fits]:
        print(f"\nTimed in the table, but overflowing here: {', '.join(misfits)}.")
    return groups


def report_evidence(groups):
    """What reports/evidence.py should say, once every table of single layers is scored."""
    lines = []
    for op_kind, stated in BY_KIND.items():
        if errors := [abs(r.error) for kind in BY_OP_KIND[op_kind] for r in groups.get(kind, ())]:
            median = np.quantile(errors, 0.5, method="higher")
            now = f"{stated.median_error:.3f}, {stated.rows}"
            lines.append(f"| {op_kind} | {median:.3f} | {len(errors)} | {now} |")
    if lines:
        print("\nBy kind of op\n\n| Kind | Median | Rows | In reports/evidence.py |\n" + "|---" * 4 + "|")
        print("\n".join(lines))


def plot(groups, path):
    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    axes, published = (
        figure.subplots(),
        [r.published for group in groups.values() for r in group if r.cycles < math.inf],
    )
    ends = np.array([min(published, default=1) / 1.5, max(published, default=1) * 1.5])
    axes.fill_between(ends, 0.8 * ends, 1.2 * ends, color="0.9", label="within 20%")
    axes.plot(ends, ends, color="0.5", linewidth=0.8)
    # There are more kinds than colours, so layers and real chips each go through them.
    colours = {True: count(), False: count()}
    for kind, group in groups.items():
        is_layer = bool(group[0].row["total_bytes"])
        points = [r.published for r in group], [r.cycles for r in group]
        axes.scatter(
            *points,
            color=f"C{next(colours[is_layer])}",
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
            error = f"{result.error:+.1%}" if result.is_timed else ""
            print(f"{result.row['name']:44} {result.row['target']:5} {error:>7}")
        for kind, group in report(path, results).items():
            if kind not in ("all", "held out"):
                by_kind.setdefault(kind, []).extend(group)
    if by_kind:
        report_evidence(by_kind)
        plot(by_kind, args.plot)


if __name__ == "__main__":
    main()
