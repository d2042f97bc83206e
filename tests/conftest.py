import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from tilesim.simulator import _engine

os.environ["TILESIM_CHECK"] = "1"

# The default engine picks its kernels by CPU, and those for VNNI round a few sums the other way.
if "fbgemm" in torch.backends.quantized.supported_engines:
    torch.backends.quantized.engine = "fbgemm"

# `make fuzz` draws many more examples, from a fresh seed.
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_common)
settings.register_profile("fuzz", max_examples=400, **_common)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--portable-kernels", action="store_true", help="use the kernels that every CPU has")
    parser.addoption("--sanitized", action="store_true", help="the engine is built with AddressSanitizer")


def pytest_configure(config):
    if config.getoption("--sanitized") and b"__asan_init" not in Path(_engine.__file__).read_bytes():
        raise pytest.UsageError(f"{_engine.__file__} is not built with AddressSanitizer.")


def pytest_runtest_setup(item):
    _engine.use_portable_kernels(item.config.getoption("--portable-kernels"))
    if item.config.getoption("--sanitized") and item.get_closest_marker("host_memory"):
        pytest.skip("AddressSanitizer holds freed memory back, and maps terabytes")


@pytest.fixture(autouse=True)
def _seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield
