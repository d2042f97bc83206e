"""Compares two profiles, as a whole and layer by layer."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .ops import Share, plan_text, shares, system_task
from .palette import PHASES, ROLES, stacked
from .text import (
    Data,
    chip_changes,
    closeness,
    counted,
    duration,
    energy,
    listing,
    printable,
    rate,
    shortened,
    size,
    system,
    table,
    verdict,
)
from .training import cycles_by_role, training_text

_LISTED_LAYERS = 20
_NAME_WIDTH = 52


def _number(count: float) -> str:
    return f"{count:,.0f}"


@dataclass(frozen=True)
class Change:
    """A side is None where only the other has the layer."""

    name: str
    before: float | None
    after: float | None
    written: Callable[[float], str] = _number
    more_is_better: bool = False

    @property
    def difference(self) -> float:
        return (self.after or 0) - (self.before or 0)

    @property
    def is_better(self) -> bool:
        return self.difference > 0 if self.more_is_better else self.difference < 0

    @property
    def cells(self) -> tuple[str, ...]:
        """Both sides, their difference, and that as a share."""
        sides = ["-" if side is None else self.written(side) for side in (self.before, self.after)]
        step = ("+" if self.difference > 0 else "-") + self.written(abs(self.difference))
        if self.before is None or self.after is None:
            return *sides, step, "only in B" if self.before is None else "only in A"
        if not self.difference:
            return *sides, "", "same"
        return *sides, step, f"{self.difference / self.before:+.1%}" if self.before else ""


@dataclass(frozen=True)
class LayerChange:
    cycles: Change
    exchange: Change
    temporary: Change
    plans: tuple[str, str]

    @property
    def differs(self) -> bool:
        figures = (self.cycles, self.exchange, self.temporary)
        return any(own.before != own.after for own in figures) or self.plans[0] != self.plans[1]


class Comparison:
    def __init__(self, names: Sequence[str], a: Data, b: Data) -> None:
        self.sides = list(zip("AB", names, (a, b), strict=True))
        self.totals, self.memory = _totals(a, b), _memory(a, b)
        layers = _layers(a, b)
        # Those that got slower come first, so that many gains cannot bury them.
        self.layers = sorted(
            (own for own in layers if own.differs),
            key=lambda own: (own.cycles.difference <= 0, -abs(own.cycles.difference)),
        )
        self.slower = [own for own in self.layers if own.cycles.difference > 0]
        self.faster = [own for own in self.layers if own.cycles.difference < 0]
        counts = {
            "got slower": len(self.slower),
            "got faster": len(self.faster),
            "changed only in bytes or plan": len(self.layers) - len(self.slower) - len(self.faster),
            "did not change": len(layers) - len(self.layers),
        }
        parts = listing([f"{count:,} {what}" for what, count in counts.items() if count]) or "none changed"
        self.layer_note = f"Of {counted(len(layers), 'layer')}, {parts}."
        self.verdict = _verdict(a, b)

    @staticmethod
    def remarks(data: Data) -> list[str]:
        changes = chip_changes(data["target"])
        return [remark for remark in (changes and f"Changed {changes}", training_text(data)) if remark]

    def text(self) -> str:
        lines = [
            printable(f"{side}  {name}: {verdict(data)} on {system(data)}{closeness(data)}")
            + "".join(f"\n   {printable(remark)}" for remark in self.remarks(data))
            for side, name, data in self.sides
        ]
        totals = [(own.name, *own.cells) for own in (*self.totals, *self.memory)]
        lines += ["", self.verdict, "", *table(("", "A", "B", "Change", ""), totals, (1, 2, 3, 4)), ""]
        slower = self.slower[: max(_LISTED_LAYERS // 2, _LISTED_LAYERS - len(self.faster))]
        layers = [
            (shortened(own.cycles.name, _NAME_WIDTH), *own.cycles.cells, own.temporary.cells[2])
            for own in [*slower, *self.layers[len(self.slower) :]][:_LISTED_LAYERS]
        ]
        if layers:
            header = ("Layer", "Cycles in A", "Cycles in B", "Change", "", "Temporary")
            lines += table(header, layers, (1, 2, 3, 4, 5))
        if unlisted := len(self.layers) - len(layers):
            lines.append(f"... and {unlisted:,} more, with smaller changes. --html FILE lists them all.")
        return "\n".join([*lines, self.layer_note])

    def page(self) -> str:
        from .templating import rendered

        widest = max((abs(own.cycles.difference) for own in self.layers), default=0)
        return rendered("diff.html", comparison=self, widest=widest or 1)


def _verdict(a: Data, b: Data) -> str:
    before, after = a["samples_per_second"], b["samples_per_second"]
    speed = "runs as fast as A"
    if before != after:
        speed = f"runs {after / before:.3f} times as many samples a second as A" if before else "takes time"
    grown = b["memory"]["fullest_tile"]["bytes"] - a["memory"]["fullest_tile"]["bytes"]
    held = f"{size(abs(grown))} {'more' if grown > 0 else 'less'}" if grown else "as much"
    fit = "" if a["fits"] == b["fits"] else "B fits, and A does not. " if b["fits"] else "B no longer fits. "
    return f"{fit}B {speed}, and its fullest tile holds {held}."


def _totals(a: Data, b: Data) -> list[Change]:
    return [
        Change(
            "Samples a second", a["samples_per_second"], b["samples_per_second"], rate, more_is_better=True
        ),
        Change("Samples in a call", a["samples"], b["samples"], more_is_better=True),
        Change("Time of a call", a["seconds"], b["seconds"], duration),
        Change("Cycles", a["cycles"]["total"], b["cycles"]["total"]),
        *(Change(f"  {phase}", a["cycles"][phase], b["cycles"][phase]) for phase in PHASES),
        *_roles(a, b),
        *_energy(a.get("energy"), b.get("energy")),
    ]


def _energy(a: Data | None, b: Data | None) -> list[Change]:
    """Older profiles have none."""
    if not (a and b):
        return []
    return [
        Change("Energy of a sample", a["joules_per_sample"], b["joules_per_sample"], energy),
        Change("Mean power", a["watts"], b["watts"], lambda watts: f"{rate(watts)} W"),
    ]


def _roles(a: Data, b: Data) -> list[Change]:
    """Empty unless one of them trains. Inference is all forward."""
    if not a.get("training") and not b.get("training"):
        return []
    before, after = (
        cycles_by_role(data) or {"forward": data["iterations"] * sum(op["cycles"] for op in data["ops"])}
        for data in (a, b)
    )
    return [
        Change(f"Cycles of {role} ops", before.get(role), after.get(role))
        for role in ROLES
        if role in before | after
    ]


def _memory(a: Data, b: Data) -> list[Change]:
    first, second = (data["memory"]["fullest_tile"] for data in (a, b))
    before, after = first["by_category"], second["by_category"]
    return [
        Change(
            "Memory of all tiles", sum(a["memory"]["peak_by_tile"]), sum(b["memory"]["peak_by_tile"]), size
        ),
        Change("Fullest tile", first["bytes"], second["bytes"], size),
        *(
            Change(f"  {kind.replace('_', ' ')}", before.get(kind, 0), after.get(kind, 0), size)
            for kind in stacked(before | after)
            if before.get(kind) or after.get(kind)
        ),
    ]


def _layers(a: Data, b: Data) -> list[LayerChange]:
    """By module, since the names of ops change with what is fused and grouped."""
    layers: dict[str, tuple[list[Share], list[Share]]] = defaultdict(lambda: ([], []))
    for side, data in enumerate((a, b)):
        for part in shares(data):
            layers[system_task(part.op) or part.op["module"] or part.op["name"]][side].append(part)
    return [_layer(name, *sides) for name, sides in layers.items()]


def _layer(name: str, before: list[Share], after: list[Share]) -> LayerChange:
    def change(figure: Callable[[list[Share]], int], written: Callable[[float], str]) -> Change:
        return Change(name, figure(before) if before else None, figure(after) if after else None, written)

    def plans(parts: list[Share]) -> str:
        return "; ".join(filter(None, dict.fromkeys(plan_text(part.op["plan"]) for part in parts)))

    return LayerChange(
        change(lambda parts: sum(part.cycles for part in parts), _number),
        change(lambda parts: sum(part.exchange_bytes for part in parts), size),
        change(lambda parts: max(part.op["temp_bytes"] for part in parts), size),
        (plans(before), plans(after)),
    )
