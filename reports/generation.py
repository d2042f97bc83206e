"""The figures of text generation, and their words."""

from collections import Counter
from typing import Any

from ..simulator.counting.trace import Trace
from .text import Data, counted, duration, rate, size

BOUNDS = {
    "compute": "arithmetic",
    "exchange": "the exchange between tiles",
    "links": "the links between chips",
    "offchip": "off-chip memory",
    "host": "the host's transfers",
}
_BOUND_OF = {"sync": "exchange", "link": "links"}


def generation_section(trace: Trace, asked: dict[str, Any]) -> Data:
    """Each phase is an entry point. The trace has all of its runs at once."""
    program, times, hertz = trace.program, trace.times, trace.program.target.clock_mhz * 1e6
    phases, end = [], 0
    for name, runs in asked["runs"].items():
        numbers = {stage.number for stage in program.stages if stage.entry_point == name}
        start, end = end, max(turn.end for turn in times.turns if turn.stage in numbers)
        cycles = Counter(links=sum(span.end - span.start for n, _, span in times.link_spans if n in numbers))
        for number in numbers:
            for kind, own in times.stages[number].items():
                cycles[_BOUND_OF.get(kind, kind)] += own
        shares = {kind: cycles[kind] / cycles.total() for kind in BOUNDS}
        bound = max(shares, key=shares.__getitem__)
        seconds = (end - start) / runs / hertz
        phases.append({"name": name, "runs": runs, "seconds": seconds, "bound": bound, "shares": shares})

    cache = {copy.region.buffer for copy in program.weights if copy.region.buffer.category == "state"}
    return {
        **{
            key: asked[key]
            for key in ("batch", "prompt_tokens", "new_tokens", "cache_tokens", "chunk_tokens")
        },
        "seconds_to_first_token": sum(
            own["seconds"] * asked["runs_to_first_token"][own["name"]] for own in phases
        ),
        "seconds_per_token": phases[-1]["seconds"],
        "tokens_per_second": asked["batch"] / phases[-1]["seconds"],
        "cache_bytes": program.shards * sum(buffer.tile_bytes * len(buffer.tiles) for buffer in cache),
        "phases": phases,
        "on_host": list(asked["on_host"]),
        "other_calls": asked["other_calls"],
    }


def generation_rows(data: Data) -> dict[str, str]:
    """By label. Empty for a plain call."""
    if not (own := data.get("generation")):
        return {}
    tokens = f"{counted(own['prompt_tokens'], 'token')} of prompt and {own['new_tokens']:,} new"
    return {
        "Tokens": f"{rate(own['tokens_per_second'])} a second at batch {own['batch']}: the first after "
        f"{duration(own['seconds_to_first_token'])}, and then one every {duration(own['seconds_per_token'])}",
        **{phase["name"].capitalize(): _phase_text(own, phase) for phase in own["phases"]},
        "Cache": f"{size(own['cache_bytes'])}, with room for {own['cache_tokens']:,} tokens in each sequence",
        "On host": host_text(own),
        "Left out": f"{counted(own['other_calls'], 'other call')} of the model on the chips"
        * bool(own["other_calls"]),
        "Time": f"{duration(data['seconds'])} for {tokens}",
    }


def _phase_text(generation: Data, phase: Data) -> str:
    each = " each" * (phase["runs"] > 1)
    chunk = f" of {generation['chunk_tokens']:,} tokens" if phase["name"] == "prefill" else ""
    bound = f"{BOUNDS.get(phase['bound'], phase['bound'])} ({phase['shares'].get(phase['bound'], 0):.0%})"
    return f"{counted(phase['runs'], 'run')}{chunk}, {duration(phase['seconds'])}{each}, bound by {bound}"


def host_text(generation: Data) -> str:
    if not generation["on_host"]:
        return "only the stopping rules. The chips choose each token."
    work = ", ".join(generation["on_host"])
    return f"{work}. The transfers for that are counted, and the host's own time is not."
