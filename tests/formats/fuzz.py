"""Uses changed copies of the files here, and prints each that gives anything but a result or an Error."""

import argparse
import contextlib
import faulthandler
import io
import json
import os
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import torch

import poptorch
import tilesim
from formats import groups, mutations, narrow, scaled, several_chips, streamed, training
from tilesim.runtime.saving.cache import cached
from tilesim.runtime.sweeps.file import read_axes
from tilesim.runtime.sweeps.journal import Journal

HERE = Path(__file__).parent
_SECONDS = 5  # of processor time for one file
_MOST_BYTES = 6 * 2**30  # so that a fault does not take the host down


def _executable(x):
    def use(path):
        executor = tilesim.load(path)
        executor(x)
        executor.graph(), executor.getLatency(), executor.profile()._repr_html_()
        if isinstance(executor, tilesim.TrainingExecutor):
            executor.state_dict()
        executor.save(path)

    return mutations.of_executable, use


def _into_its_model(path):
    executor = poptorch.inferenceModel(narrow.Net(32), narrow.int4().options.clone())
    executor.loadExecutable(path)
    executor(narrow.ramp())


def _profile(path):
    profile = tilesim.Profile.load(path)
    str(profile), repr(profile), profile.advice(), profile._repr_html_()


def _journal(path):
    identity = json.loads((HERE / path.name).read_text().splitlines()[0])
    Journal(path.parent, identity).close()


def _target(path):
    options = tilesim.Options().setTarget(path).setTensorParallel(2)
    str(tilesim.estimate(narrow.Net(32), narrow.ramp(), options=options))


def _options(path):
    options = tilesim.Options().setTarget(HERE / "system.toml").loadFromFile(path)
    str(tilesim.estimate(narrow.Net(32), narrow.ramp(), options=options))


# Each file, with what changes it and what uses it.
FILES = [
    ("training.tilesim", *_executable(training.ramp())),
    ("groups.tilesim", *_executable(groups.ramp())),
    ("scaled.tilesim", *_executable(scaled.ramp())),
    ("float8.tilesim", *_executable(narrow.ramp())),
    ("int4.tilesim", *_executable(narrow.ramp())),
    ("streamed.tilesim", *_executable(streamed.ramp())),
    ("several_chips.tilesim", *_executable(several_chips.ramp(4, 1, 6, 6))),
    ("int4.tilesim", mutations.of_executable, _into_its_model),
    ("float8.tilesim", mutations.of_executable, cached),
    ("scaled.json", mutations.of_json_lines, _profile),
    ("generation.json", mutations.of_json_lines, _profile),
    ("journal.jsonl", mutations.of_json_lines, _journal),
    ("system.toml", mutations.of_text, _target),
    ("sweep_training.toml", mutations.of_text, read_axes),
    ("sweep_generation.toml", mutations.of_text, read_axes),
    ("options.conf", mutations.of_text, _options),
]


class TooSlow(BaseException):
    """Not an Exception, which the loader would turn into an Error."""


def _stop(*_):
    raise TooSlow


def outcome_of(seed, folder):
    name, mutate, use = FILES[seed % len(FILES)]
    data, what = mutate((HERE / name).read_bytes(), random.Random(seed))
    (path := folder / name).write_bytes(data)
    signal.setitimer(signal.ITIMER_PROF, _SECONDS)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            use(path)
    except (Exception, TooSlow) as error:
        # The loader words even a failed allocation as an Error, but a larger host would have tried it.
        if isinstance(error, tilesim.Error) and not re.search(
            "Unable to allocate|bug in tilesim", str(error)
        ):
            return "refused"
        print(f"Seed {seed}: in {name}, {what}\n{traceback.format_exc(-3)}", flush=True)
        return "failed"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "used"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0, help="the first one")
    arguments = parser.parse_args()
    os.environ["TILESIM_CHECK"] = "0"  # users have no audit to protect them
    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    torch.set_num_threads(1)
    faulthandler.enable()
    signal.signal(signal.SIGPROF, _stop)
    with tempfile.TemporaryDirectory() as folder:
        seeds = range(arguments.seed, arguments.seed + arguments.count)
        outcomes = Counter(outcome_of(seed, Path(folder)) for seed in seeds)
    # getrusage would give the peak of the parent, which a child inherits.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps({**outcomes, "peak_kib": int(peak[1])}))
    return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
