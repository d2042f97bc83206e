import os

import pytest
import torch
from hypothesis import HealthCheck, settings

os.environ["TILESIM_CHECK"] = "1"

# The default engine picks its kernels by CPU, and those for VNNI round a few sums the other way.
if "fbgemm" in torch.backends.quantized.supported_engines:
    torch.backends.quantized.engine = "fbgemm"

# `make fuzz` draws many more examples, from a fresh seed.
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_common)
settings.register_profile("fuzz", max_examples=400, **_common)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield
