"""The ops, and the kinds of op, that take most cycles."""

from collections import defaultdict
from dataclasses import dataclass

from ..ops import CHIP_PHASES, Share, repeats, role, rows, shares
from ..palette import ROLES
from ..text import Data, counted

_MOST_OPS, _MOST_KINDS = 12, 8


@dataclass(frozen=True)
class Bar:
    name: str
    parts: list[Share]
    selection: dict[str, str]  # the settings with which the page's table shows it

    @property
    def phases(self) -> dict[str, int]:
        return {phase: sum(part.phases[phase] for part in self.parts) for phase in CHIP_PHASES}

    @property
    def cycles(self) -> int:
        return sum(part.cycles for part in self.parts)


def cycle_bars(data: Data) -> dict[str, list[Bar]]:
    """By title. Empty if no op takes any time."""
    parts = sorted(shares(data, opens_groups=False), key=lambda part: -part.cycles)
    if not any(part.cycles for part in parts):
        return {}
    by_kind = defaultdict(list)
    for part in parts:
        by_kind[part.op["kind"]].append(part)
    kinds = [Bar(f"{kind} ({counted(len(own), 'op')})", own, {"kind": kind}) for kind, own in by_kind.items()]
    roles = [Bar(name, [part for part in parts if role(part.op) == name], {"role": name}) for name in ROLES]
    numbers = {id(row.op): f"#{number}" for number, row in enumerate(rows(data), 1)}

    def selection(own: list[Share]) -> dict[str, str]:
        listed = " ".join(numbers[id(part.op)] for part in own)
        return {"filter": listed} if len(own) > 1 else {"op": own[0].op["name"]}

    ops = [Bar(name, own, selection(own)) for name, own in repeats(parts)[:_MOST_OPS]]
    shown = sum(len(bar.parts) for bar in ops)
    which = f" (the longest bars, with {shown:,} of {len(parts):,} ops)" if shown < len(parts) else ""
    return {
        **({"Cycles by role": [bar for bar in roles if bar.parts]} if data.get("training") else {}),
        "Cycles by kind of op": sorted(kinds, key=lambda bar: -bar.cycles)[:_MOST_KINDS],
        f"Cycles by op{which}": ops,
    }
