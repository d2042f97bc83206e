"""Which points of a sweep no other one beats."""

from collections.abc import Sequence

from .text import Data, rate

TOKEN_FIGURES = ("tokens_per_second", "seconds_per_token", "seconds_to_first_token")


def generates(rows: Sequence[Data]) -> bool:
    return any(row.get("tokens_per_second") for row in rows)


def costs_of(rows: Sequence[Data]) -> tuple[str, ...]:
    """What speed is traded against."""
    return *(TOKEN_FIGURES[1:] if generates(rows) else ("fullest_tile_bytes", "seconds")), "sram_bytes"


def speed(row: Data) -> float:
    return float(row.get("tokens_per_second") or row["samples_per_second"])


def speed_text(row: Data) -> str:
    return f"{rate(speed(row))} {'tokens' if generates([row]) else 'samples'}/s"


def fastest(rows: Sequence[Data]) -> Data | None:
    """Of those that fit. Among equals, the one with the least hardware, and then with most room."""
    return min(
        (row for row in rows if row["fits"]),
        key=lambda row: (-speed(row), row["sram_bytes"], row["fullest_tile_bytes"]),
        default=None,
    )


def front(rows: Sequence[Data], cost: str) -> list[int]:
    """The rows that fit and are faster than all cheaper ones, from the cheapest up. Of equals, the best."""
    fitting = [number for number, row in enumerate(rows) if row["fits"]]
    ranks = {
        n: (
            rows[n][cost],
            -speed(rows[n]),
            rows[n]["sram_bytes"],
            rows[n]["fullest_tile_bytes"],
        )
        for n in fitting
    }
    found: list[int] = []
    for number in sorted(fitting, key=ranks.__getitem__):
        if not found or speed(rows[number]) > speed(rows[found[-1]]):
            found.append(number)
    return found
