"""The colours that the plots and the pages share."""

from collections.abc import Iterable

INK, FAINT, RULE, ALARM, OTHER = "#1c2430", "#5b6675", "#dde2e9", "#c62f3e", "#a58f7b"
PHASES = {"compute": "#2f6fd0", "exchange": "#f2a031", "sync": "#b5367f", "host": "#98a2b0"}
ROLES = {"forward": "#2aa581", "recompute": "#a5d66f", "backward": "#d9608f", "update": "#56399e"}
# What takes a phase of generation its time, or a call its energy.
RESOURCES = {
    **dict.fromkeys(("compute", "arithmetic"), PHASES["compute"]),
    **dict.fromkeys(("host", "idle"), PHASES["host"]),
    "exchange": PHASES["exchange"],
    "links": "#c9541a",
    "offchip": "#8a5cc9",
}

# From the bottom of a stack to its top: what always stays, and then what comes and goes.
CATEGORIES = {
    "stack": "#4d5766",
    "code": "#778292",
    "exchange_code": "#a3adba",
    "vertex_state": "#cdd3dc",
    "weight": "#2f6fd0",
    "state": "#8a5cc9",
    "optimizer_state": "#56399e",
    "accumulator": "#9c2a5c",
    "loaded": "#8fb4ea",
    "input": "#7cc7e8",
    "kept_activation": "#14654e",
    "activation": "#2aa581",
    "gradient": "#d9608f",
    "temporary": "#f2a031",
    "scratch": "#c9741a",
    "gaps": "#efd9d4",
}


def stacked(categories: Iterable[str]) -> list[str]:
    order = {category: number for number, category in enumerate(CATEGORIES)}
    return sorted(categories, key=lambda category: order.get(category, len(order)))
