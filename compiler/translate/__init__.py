"""Says what each supported ATen op is in terms of the graph's few operations."""

import pkgutil
from importlib import import_module

from .table import FREE_OPS, INDEX_ARGUMENTS, TRANSLATIONS, translate

__all__ = ["FREE_OPS", "INDEX_ARGUMENTS", "TRANSLATIONS", "translate"]

# Each module enters its own ops in the table.
for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
