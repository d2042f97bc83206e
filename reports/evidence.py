"""How far tilesim is from published figures. `benchmarks/accuracy.py` prints the numbers for this table."""

from typing import NamedTuple


class Evidence(NamedTuple):
    median_error: float  # absolute, of the cycles
    rows: int
    reference: str  # what the vendor's simulator timed


BY_KIND = {
    "conv": Evidence(0.039, 112, "training steps of convolutions"),
    "matmul": Evidence(0.048, 86, "matrix products, and training steps of linear layers"),
    "multiconv": Evidence(0.070, 24, "training steps of octave convolutions"),
    "reduce": Evidence(0.044, 18, "sums and maxima"),
    "pool": Evidence(0.077, 12, "max pooling with its gradient"),
    "gather": Evidence(0.053, 6, "embedding lookups with their updates"),
    "scatter": Evidence(0.053, 6, "embedding lookups with their updates"),
}

# A fullest tile within this share of the limit, on either side, could get the other verdict on a real chip.
MEMORY_MARGIN = 0.1
