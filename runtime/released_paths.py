"""Users pickle options, executors, and models that hold scopes. A pickle names each class by its module."""

from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Where the modules of a release are now.
_MODULES = {
    "device": "execution.device",
    "enums": "options.enums",
    "executor": "execution.executor",
    "host_calls": "annotations.host_calls",
    "saving.loaded": "execution.loaded",
    "scopes": "annotations.scopes",
    "stages": "annotations",
    "stages.blocks": "annotations.blocks",
    "stages.strategies": "options.strategies",
}
_PATHS = {f"tilesim.runtime.{old}": f"tilesim.runtime.{new}" for old, new in _MODULES.items()}
_PATHS["tilesim.compiler.hints"] = "tilesim.compiler.ir.hints"
_RENAMED = {"Noise": "RngState"}


class ReleasedPaths(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _PATHS else None

    def exec_module(self, module: ModuleType) -> None:
        names = vars(import_module(_PATHS[module.__name__]))
        vars(module).update({name: value for name, value in names.items() if not name.startswith("__")})
        vars(module).update({old: names[new] for old, new in _RENAMED.items() if new in names})
