"""Waste that no setting fixes. These promise nothing."""

from collections.abc import Iterable, Iterator

from ...reports.ops import mean_cycles
from ...reports.text import Data, counted
from ...tiles.costs.links import host_stream_cycles
from ...tiles.target import Target
from .changes import costliest

_LARGE_SHARE = 0.25


def observations(target: Target, data: Data) -> Iterator[Data]:
    def observed(title: str, text: str, layers: Iterable[str]) -> Data:
        return {"title": title, "text": text, "code": [], "layers": list(layers), "result": None}

    cycles, transfers = data["cycles"], sorted(data["host_transfers"], key=lambda copy: -copy["bytes"])
    on_host = cycles["host"] - data["offchip"]["cycles"]
    if data["fits"] and transfers and on_host > _LARGE_SHARE * cycles["total"]:
        streaming = data["iterations"] * sum(host_stream_cycles(target, copy["bytes"]) for copy in transfers)
        remedy = (
            f"The largest is {transfers[0]['name']}, with {transfers[0]['bytes']:,} bytes. Return only what "
            "you need, and send narrow types, such as uint8 images."
            if 2 * streaming > on_host
            else f"Even the smallest takes {target.host_latency_microseconds:g} microseconds, so fewer bytes "
            "would help little. Do more work for each transfer, as with a larger batch."
        )
        yield observed(
            "The chip waits for the host",
            f"Transfers take {on_host / cycles['total']:.0%} of a call. {remedy}",
            (),
        )
    if data["fits"] and data["links"]["cycles"] > _LARGE_SHARE * cycles["total"]:
        yield observed(
            "The chips wait for their links",
            f"Links take {data['links']['cycles'] / cycles['total']:.0%} of a call. Smaller groups, fewer "
            "stages, or more work between two collectives would need them less.",
            costliest([op for op in data["ops"] if op["kind"] in ("collective", "link")]),
        )
    others = [
        op for op in data["ops"] if not op["macs"] and op["kind"] not in ("collective", "link", "prefetched")
    ]
    on_chip, theirs = mean_cycles(data["ops"]), mean_cycles(others)
    if data["fits"] and any(op["macs"] for op in data["ops"]) and theirs > _LARGE_SHARE * on_chip:
        yield observed(
            "Much of the time is outside the matrix unit",
            f"{theirs / on_chip:.0%} of the chip's cycles go to {counted(len(others), 'op')} "
            "without products.",
            costliest(others),
        )
