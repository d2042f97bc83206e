"""Says what each supported ATen op is in terms of the graph's few operations."""

from . import contractions, normalisations, pointwise, pools, reductions, shapes
from .table import FREE_OPS, TRANSLATIONS, translate

__all__ = [
    "FREE_OPS",
    "TRANSLATIONS",
    "contractions",
    "normalisations",
    "pointwise",
    "pools",
    "reductions",
    "shapes",
    "translate",
]
