"""How fast tilesim is on ResNet-50, as ratios to torch within one run. Exits 1 if a target is missed."""

import argparse
import os
import resource
import statistics
import sys
import time
import warnings

import torch
from limits import judged

import tilesim
from tilesim.runtime.models.loading import load_model

THREADS = 2


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def median_seconds(function, runs):
    function()
    return statistics.median(seconds(function) for _ in range(runs))


def export(model, x):
    with warnings.catch_warnings(action="ignore"):
        torch.export.export(model, (x,), strict=False).run_decompositions()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="resnet50", help="as for `tilesim run`")
    parser.add_argument("--runs", type=int, default=9)
    args = parser.parse_args()
    os.environ.pop("TILESIM_CHECK", None)
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    model, (x,), _ = load_model(args.model, inputs=[], batch=None)

    # The first export of a process also pays for imports, so it counts for neither side.
    exporting = median_seconds(lambda: export(model, x), runs=3)
    executor = tilesim.inferenceModel(model)
    compiling = seconds(lambda: executor.compile(x))
    eager = median_seconds(lambda: model(x), args.runs)
    simulated = median_seconds(lambda: executor(x), args.runs)
    torch.testing.assert_close(executor(x), model(x), rtol=1e-3, atol=1e-3)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    rows = [
        ("inference / eager torch", simulated / eager, 8, f"{simulated * 1e3:.0f} / {eager * 1e3:.0f} ms"),
        ("compile and load / export", compiling / exporting, 4, f"{compiling:.2f} / {exporting:.2f} s"),
        ("peak memory, GB", peak / 1e9, 2.5, ""),
    ]
    print(f"{args.model}, float32, batch 1, mk2, {THREADS} threads")
    return judged(rows)


if __name__ == "__main__":
    sys.exit(main())
