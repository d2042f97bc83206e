"""Each product's rate, against what the exchange and the matrix units allow."""

from dataclasses import dataclass
from itertools import accumulate
from math import inf, isfinite

from ..ops import repeats, shares
from ..palette import PHASES
from ..text import Data

COLOURS = {"mostly compute": PHASES["compute"], "mostly exchange or sync": PHASES["exchange"]}
_NAMED = 4


@dataclass(frozen=True)
class Dot:
    op: Data
    intensity: float  # multiply-accumulates for each byte exchanged
    rate: float  # and for each cycle
    area: float  # in square points
    colour: str


@dataclass(frozen=True)
class Roofline:
    dots: list[Dot]
    costliest: list[tuple[str, Dot]]
    peaks: list[float]  # of the matrix units, one for each type in use
    bandwidth: float
    intensities: tuple[float, float]
    rates: tuple[float, float]


def roofline(data: Data) -> Roofline | None:
    groups = repeats(
        part
        for part in shares(data, opens_groups=False)
        if part.macs and part.op["cycles"] and part.op["peak_macs_per_cycle"] >= 1
    )
    if not groups:
        return None
    ops = [part.op for _, own in groups for part in own]
    bandwidth = float(data["target"]["tiles"] * data["target"]["exchange_bytes_per_cycle"])
    bandwidth = min(bandwidth, data["target"].get("exchange_chip_bytes_per_cycle") or bandwidth)
    peaks = sorted({float(op["peak_macs_per_cycle"]) for op in ops})
    intensities = [op["macs"] / op["exchange_bytes"] if op["exchange_bytes"] else inf for op in ops]
    known = [*filter(isfinite, intensities), *(peak / bandwidth for peak in peaks)]
    left, right, longest = min(known) / 4, max(known) * 6, max(op["cycles"] for op in ops)
    computing, moving = COLOURS.values()
    dots = [
        Dot(
            op,
            min(intensity, right / 1.15),
            op["macs"] / op["cycles"],
            25 + 230 * op["cycles"] / longest,
            computing if 2 * op["cycles_by_phase"]["compute"] >= op["cycles"] else moving,
        )
        for op, intensity in zip(ops, intensities, strict=True)
    ]
    firsts = accumulate((len(own) for _, own in groups), initial=0)
    costliest = [(name, dots[first]) for (name, _), first in zip(groups[:_NAMED], firsts, strict=False)]
    rates = [dot.rate for dot in dots]
    bottom, top = min(min(rates) / 2, peaks[0] / 12), 2 * max(peaks[-1], *rates)
    return Roofline(dots, costliest, peaks, bandwidth, (left, right), (bottom, top))
