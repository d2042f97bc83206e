"""The size of BERT-base's report, and its writing time against the compile's. Exits 1 on a missed target."""

import sys
import tempfile
import time

import torch
from limits import judged
from workloads import build

import tilesim


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def main():
    torch.set_grad_enabled(False)
    # The first compile of a process also pays for imports. The report's own imports do count.
    tilesim.estimate(torch.nn.Linear(8, 8), torch.ones(1, 8))
    model, inputs = build("bert", "float32", {"batch": 1, "tokens": 128, "size": "base"})
    profile, compiling = timed(lambda: tilesim.estimate(model, *inputs))
    _, advising = timed(profile.advice)
    with tempfile.TemporaryDirectory() as folder:
        page, writing = timed(lambda: profile.save(folder))
        megabytes = page.stat().st_size / 1e6

    rows = [
        {"name": "report.html, MB", "value": megabytes, "most": 5},
        {
            "name": "Writing / compile",
            "value": writing / compiling,
            "most": 2,
            "detail": f"{writing:.2f} / {compiling:.2f} s",
        },
    ]
    print(f"BERT-base, float32, 128 tokens, mk2. Advice took {advising:.1f} s.")
    return judged(rows)


if __name__ == "__main__":
    sys.exit(main())
