"""Which points of a sweep no other one beats."""

from collections.abc import Sequence

from .text import Data

# What speed is traded against.
COSTS = ("fullest_tile_bytes", "seconds", "sram_bytes")


def fastest(rows: Sequence[Data]) -> Data | None:
    """Of those that fit. Among equals, the one with the least hardware, and then with most room."""
    return min(
        (row for row in rows if row["fits"]),
        key=lambda row: (-row["samples_per_second"], row["sram_bytes"], row["fullest_tile_bytes"]),
        default=None,
    )


def front(rows: Sequence[Data], cost: str) -> list[int]:
    """The rows that fit and are faster than all cheaper ones, from the cheapest up. Of equals, the best."""
    fitting = [number for number, row in enumerate(rows) if row["fits"]]
    ranks = {
        n: (
            rows[n][cost],
            -rows[n]["samples_per_second"],
            rows[n]["sram_bytes"],
            rows[n]["fullest_tile_bytes"],
        )
        for n in fitting
    }
    found: list[int] = []
    for number in sorted(fitting, key=ranks.__getitem__):
        if not found or rows[number]["samples_per_second"] > rows[found[-1]]["samples_per_second"]:
            found.append(number)
    return found
