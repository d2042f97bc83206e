"""Runs PyTorch's OpInfo samples through the simulator. Fails if any entry is wrong or crashes."""

import argparse
import fnmatch
import json
import multiprocessing
import os
import signal
import sys
import textwrap
import warnings
from collections import Counter
from multiprocessing.connection import wait
from pathlib import Path

import gradients
import torch

import judge
from judge import TILES, TOLERANCES, VERDICTS, Outcome

RESULTS = Path(__file__).with_name("results.json")
_SECONDS_PER_ENTRY = 600


def _arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="entries, with wildcards; by default all")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--gradients", action="store_true", help="compare gradients, through trainingModel")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=int, default=5, help="so many first ones, and as many drawn")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--verbose", action="store_true", help="also say why entries are refused")
    parser.add_argument("--record", action="store_true", help="keep the verdicts for docs/ops.md")
    arguments = parser.parse_args()
    if not isinstance(getattr(torch, arguments.dtype, None), torch.dtype):
        parser.error(f"torch has no type {arguments.dtype}")
    if min(arguments.samples, arguments.processes) < 1:
        parser.error("--samples and --processes must be at least 1")
    known = _mode(arguments).entries(getattr(torch, arguments.dtype))
    if unknown := [name for name in arguments.names if not fnmatch.filter(known, name)]:
        parser.error(f"no {arguments.dtype} entry matches {', '.join(unknown)}")
    if arguments.record and arguments.names:
        parser.error("--record needs all entries")
    names = {name for pattern in arguments.names or ["*"] for name in fnmatch.filter(known, pattern)}
    return arguments, {name: op for name, op in known.items() if name in names}


def _mode(arguments):
    return gradients if arguments.gradients else judge


def _outcomes(mode, chosen, settings, processes):
    """Each entry has a process of its own, so that a hang or a fault in the engine costs only that one."""

    def work(op, pipe):
        signal.alarm(_SECONDS_PER_ENTRY)
        pipe.send(mode.judge(op, *settings))

    context, waiting, running = multiprocessing.get_context("fork"), list(reversed(chosen)), {}
    while waiting or running:
        while waiting and len(running) < processes:
            name, (reader, writer) = waiting.pop(), context.Pipe(duplex=False)
            process = context.Process(target=work, args=(chosen[name], writer), daemon=True)
            process.start()
            writer.close()
            running[reader] = name, process
        for reader in wait(list(running)):
            name, process = running.pop(reader)
            try:
                outcome = reader.recv()
            except EOFError:
                outcome = None
            process.join()
            yield name, outcome or Outcome("crashed", f"its process ended with status {process.exitcode}")


def _record(arguments, outcomes):
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    dtype = getattr(torch, arguments.dtype)
    results[arguments.dtype + " gradients" * arguments.gradients] = {
        "torch": torch.__version__.partition("+")[0],
        "tiles": TILES,
        "seed": arguments.seed,
        "samples": arguments.samples,
        "tolerance": TOLERANCES.get(dtype, TOLERANCES[torch.float32]),
        "entries": {
            verdict: " ".join(sorted(name for name in outcomes if outcomes[name].verdict == verdict))
            for verdict in VERDICTS
        },
    }
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")


def main():
    arguments, chosen = _arguments()
    os.environ["TILESIM_CHECK"] = "1"
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    # Torch imports much on the first export. Do that once, before the processes fork.
    mode = _mode(arguments)
    mode.judge(mode.entries(torch.float32)["softmax"], torch.float32, 1, 0)

    outcomes = {}
    settings = getattr(torch, arguments.dtype), arguments.samples, arguments.seed
    for name, outcome in _outcomes(mode, chosen, settings, arguments.processes):
        outcomes[name] = outcome
        print(f"{outcome.verdict:10} {name}", flush=True)
        if outcome.verdict in ("wrong", "crashed") or (arguments.verbose and outcome.verdict == "refused"):
            print(textwrap.indent(outcome.detail.strip(), "    "), flush=True)
    counts = Counter(outcome.verdict for outcome in outcomes.values())
    print(f"{len(outcomes)} entries: " + ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
    if arguments.record:
        _record(arguments, outcomes)
    return int(counts["wrong"] + counts["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
