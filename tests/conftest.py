import faulthandler
import gc
import os
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from tilesim.simulator import _engine

os.environ["TILESIM_CHECK"] = "1"

# Searching the millions of objects of torch and transformers for garbage would take a tenth of the time.
gc.set_threshold(200_000)

# The default engine picks its kernels by CPU, and those for VNNI round a few sums the other way.
if "fbgemm" in torch.backends.quantized.supported_engines:
    torch.backends.quantized.engine = "fbgemm"

# `make fuzz` draws many more examples, from a fresh seed.
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_common)
settings.register_profile("fuzz", max_examples=400, **_common)
settings.load_profile("quick")


# How many times the usual time limit some tests get.
_LONG, _FUZZED, _SANITIZED = 6, 12, 4
_STDERR = pytest.StashKey[int]()


def pytest_addoption(parser):
    parser.addoption("--kernels", choices=_engine.KERNEL_SETS, default=_engine.KERNEL_SETS[-1])
    parser.addoption("--sanitized", action="store_true", help="the engine is built with AddressSanitizer")


def pytest_configure(config):
    # A script's background jobs start with Ctrl-C ignored, and would pass that on to their children.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.stash[_STDERR] = os.dup(2)  # not captured
    if config.getoption("--sanitized") and b"__asan_init" not in Path(_engine.__file__).read_bytes():
        raise pytest.UsageError(f"{_engine.__file__} is not built with AddressSanitizer.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--timeout") is not None or "PYTEST_TIMEOUT" in os.environ:
        return
    usual = float(config.getini("timeout") or 0) * (_SANITIZED if config.getoption("--sanitized") else 1)
    is_fuzzed = config.getoption("--hypothesis-profile") == "fuzz"
    for item in items:
        factor = _FUZZED if is_fuzzed else _LONG if item.get_closest_marker("long") else 1
        if not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(usual * factor))


def pytest_collection_finish():
    gc.freeze()


def pytest_timeout_set_timer(item, settings):
    """The limit is a signal, which a test stuck in compiled code never sees. Then its process ends."""
    faulthandler.dump_traceback_later(1.5 * settings.timeout, exit=True, file=item.config.stash[_STDERR])


def pytest_timeout_cancel_timer():
    faulthandler.cancel_dump_traceback_later()


def pytest_runtest_setup(item):
    _engine.use_kernels(item.config.getoption("--kernels"))
    if item.config.getoption("--sanitized") and item.get_closest_marker("host_memory"):
        pytest.skip("AddressSanitizer holds freed memory back, and maps terabytes")


@pytest.fixture(autouse=True)
def _seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def _without_audit(monkeypatch):
    monkeypatch.setenv("TILESIM_CHECK", "0")  # the audit of a whole chip is slow, and moves no figure
