"""Holds the graphs of some seeds against CPU torch, and prints each one that differs as Python."""

import argparse
import gc
import os
import sys
import time
import traceback
from collections import Counter

from random_graphs.generator import case_of
from random_graphs.outcomes import kinds_of


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0, help="the first one")
    parser.add_argument("--gradients", action="store_true", help="train the graphs, and compare the weights")
    arguments = parser.parse_args()
    os.environ["TILESIM_CHECK"] = "1"
    gc.freeze()
    failed, kinds, start = [], Counter(), time.perf_counter()
    for done, seed in enumerate(range(arguments.seed, arguments.seed + arguments.count), 1):
        case = case_of(seed, arguments.gradients)
        try:
            kinds.update(kinds_of(case))
        except Exception:
            failed.append(seed)
            print(f"Seed {seed}\n{case}\n{traceback.format_exc(-3)}", flush=True)
        if done % 100 == 0 or done == arguments.count:
            counts = ", ".join(f"{kind} {count}" for kind, count in sorted(kinds.items()))
            rate = done / (time.perf_counter() - start)
            print(f"{done} graphs, {len(failed)} failed, {rate:.1f} a second: {counts}", flush=True)
    return f"Failed seeds: {failed}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
