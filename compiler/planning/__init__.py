"""Chooses how to split each op over the tiles, and where each value is stored. `lowering` builds that."""

from .driver import plan
from .listing import listed_plans, ops_with_plans, require_plans
from .lookup_choice import best_lookup
from .loop_memory import stacked_bytes_per_trip
from .multiconv import worthwhile_group
from .placement import shard_size
from .splits import exchange_price

__all__ = [
    "best_lookup",
    "exchange_price",
    "listed_plans",
    "ops_with_plans",
    "plan",
    "require_plans",
    "shard_size",
    "stacked_bytes_per_trip",
    "worthwhile_group",
]
