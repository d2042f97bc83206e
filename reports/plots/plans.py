"""The cycles of an op's plans against their memory."""

from collections.abc import Sequence

import numpy as np

from ..palette import ALARM, FAINT, INK, PHASES, RULE
from ..text import Data, counted, size
from .canvas import SMALL, Plot, blank, fit_scale, panel
from .lettering import lettering

_KIB = 1024


def plans_plot(
    op: str,
    points: Sequence[tuple[int, int]],
    front: Sequence[tuple[int, int]],
    chosen: Data,
    tile_bytes: int,
) -> Plot:
    """Each point has the cycles and the temporary bytes of a plan."""
    plot = blank(5.2)
    axes = panel(plot, "", 0.45, 4.1, left=1.5, right=2.6)
    axes.set_title("", loc="left", fontweight="bold", color=INK, size=11).set(
        **lettering(f"Plans for {op}", 90)
    )
    (cycles, held), (best_cycles, best_held) = (
        np.reshape(own, (-1, 2)).T / [[1], [_KIB]] for own in (points, front)
    )
    dots = 7 if len(points) > 1000 else 20
    axes.scatter(
        held, cycles, dots, PHASES["host"], linewidths=0, label=counted(len(points), "plan"), rasterized=True
    )
    axes.plot(
        best_held,
        best_cycles,
        ".-",
        drawstyle="steps-pre",
        color=PHASES["compute"],
        lw=1.1,
        label="fastest for its memory",
    )
    own = chosen["predicted"]["temp_bytes"] / _KIB, chosen["predicted"]["cycles"]
    axes.scatter(
        own[0], own[1], 210, PHASES["exchange"], marker="*", edgecolors=INK, lw=0.6, label="chosen", zorder=3
    )
    limits = {"memory proportion": (chosen.get("temp_limit_bytes"), FAINT), "whole tile": (tile_bytes, ALARM)}
    for name, (limit, colour) in limits.items():
        if limit and limit / _KIB <= held.max(initial=0):
            axes.axvline(limit / _KIB, color=colour, linestyle="--", lw=1, label=f"{name}, {size(limit)}")
    fit_scale(axes, "x", [*held, own[0]])
    fit_scale(axes, "y", [*cycles, own[1]])
    axes.set(xlabel="Temporary memory on a tile (KiB)", ylabel="Predicted cycles")
    axes.grid(color=RULE, linewidth=0.6)
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1.02), frameon=False, fontsize=SMALL, labelcolor=INK)
    return plot
