"""PlanList: the candidates of one op, as a list, a table and a plot."""

from collections.abc import Iterable
from math import prod
from typing import TYPE_CHECKING

from ..tiles.numbers import pareto_front
from .ops import plan_text
from .text import Data, counted, evenly_spaced, printable, size, table

if TYPE_CHECKING:
    from .plots.canvas import Plot

_ITEMS = {
    "exchange_cycles": "Exchange",
    "compute_cycles": "Compute",
    "reduce_cycles": "Sum",
    "epilogue_cycles": "Epilogue",
}


class PlanList(list[Data]):
    """A list of plans, the fastest first. `chosen` is the one that the op has."""

    def __init__(self, plans: Iterable[Data], op_name: str, chosen: Data, tile_bytes: int) -> None:
        super().__init__(plans)
        self.op_name, self.chosen, self._tile_bytes = op_name, chosen, tile_bytes

    @property
    def front(self) -> list[Data]:
        """Those that need less memory than all faster ones."""
        cycles, held = ([plan["predicted"][key] for plan in self] for key in ("cycles", "temp_bytes"))
        return [self[index] for index in pareto_front(cycles, held)]

    def plot(self) -> "Plot":
        """Cycles against memory, as a matplotlib Figure."""
        from .plots.plans import plans_plot

        points, front = ([*map(_cycles_and_bytes, own)] for own in (self, self.front))
        return plans_plot(self.op_name, points, front, self.chosen, self._tile_bytes)

    def __repr__(self) -> str:
        return plans_text(self)


def plans_text(plans: PlanList, count: int = 10) -> str:
    """So many of the fastest, the chosen one, and so many steps along the front."""
    numbers = {id(plan): number for number, plan in enumerate(plans)}
    others = (
        numbers[id(own)] for own in (plans.chosen, *evenly_spaced(plans.front, count)) if id(own) in numbers
    )
    items = {key: title for key, title in _ITEMS.items() if key in plans.chosen["predicted"]}
    header = ("#", "Cycles", *items.values(), "Temporary", "Tiles", "Plan")
    shown = sorted({*range(len(plans))[:count], *others})
    rows = [_cells(number, plans[number], items, plans[number] is plans.chosen) for number in shown]
    title = f"{counted(len(plans), 'plan')} for {printable(plans.op_name)}"
    title += ": the fastest, and some that trade cycles for memory" * (len(rows) < len(plans))
    return "\n".join([title, "", *table(header, rows, range(len(header) - 1))])


def _cycles_and_bytes(plan: Data) -> tuple[int, int]:
    return plan["predicted"]["cycles"], plan["predicted"]["temp_bytes"]


def _cells(number: int, plan: Data, items: Iterable[str], is_chosen: bool) -> list[str]:
    predicted, split = plan["predicted"], plan["split"]
    parts = split.values() if isinstance(split, dict) else split
    tiles = prod(prod(own) if isinstance(own, list) else own for own in parts)
    figures = (f"{predicted[key]:,}" for key in ("cycles", *items))
    gist = plan_text({key: own for key, own in plan.items() if key not in ("dtype", "partials")})
    gist = gist if isinstance(split, dict) else f"split {split}"
    unrolled = f", unrolled {plan['unrolled_axes']}" if plan.get("unrolled_axes") else ""
    text = gist + unrolled + " (chosen)" * is_chosen
    return [str(number), *figures, size(predicted["temp_bytes"]), f"{tiles:,}", text]
