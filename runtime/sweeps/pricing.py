"""Plans and prices one point from its graph alone."""

from functools import partial
from typing import Any

from ...compiler.driver import compile_graph
from ...compiler.ir.captured import CapturedGraph
from ...compiler.settings import Settings
from ...reports.ops import STEP_PHASES
from ...reports.pareto import TOKEN_FIGURES
from ...reports.text import changed_constants
from ...tiles.costs.contraction import teraflops
from ...tiles.errors import Error
from ...tiles.support.locks import holding_off_forks
from ..compilation import no_progress
from ..compiled import count, new_tracer, priced


@holding_off_forks()
def figures(captured: CapturedGraph, settings: Settings) -> dict[str, Any]:
    parts = settings.batching.micro_batches
    if parts > 1 and (flat := [name for name, shape in captured.batched_inputs.items() if not shape]):
        raise Error(f"The input {flat[0]} has no first axis to cut into {parts} micro-batches.")
    tracer = new_tracer()
    executable = compile_graph(captured, settings, partial(count, tracer=tracer), no_progress).executable
    data = priced(executable, None, generation=settings.generation, tracer=tracer)[1].to_dict()
    peaks, chips = data["memory"]["peak_by_tile"], len(data["cycles"]["chips"])
    peak_macs = max((op["peak_macs_per_cycle"] for op in data["ops"]), default=0)
    return {
        "fits": data["fits"],
        "close_to_limit": data["close_to_limit"],
        "samples_per_second": data["samples_per_second"],
        "seconds": data["seconds"],
        "cycles": data["cycles"]["total"],
        "fullest_tile_bytes": max(peaks),
        "chips_used": chips,
        "sram_bytes": len(peaks) * data["target"]["tile_bytes"],
        **{f"cycles_{phase}": data["cycles"][phase] for phase in STEP_PHASES},
        **{key: data["energy"][key] for key in ("joules", "joules_per_sample", "watts")},
        "peak_teraflops": teraflops(peak_macs, settings.target.clock_mhz) * chips,
        "used_bytes": sum(peaks),
        "target_changes": " ".join(changed_constants(data["target"])),
        **({key: data["generation"][key] for key in TOKEN_FIGURES} if settings.generation else {}),
    }
