"""Which module, and which name scopes, the model is in."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from types import FrameType

import torch

_MODULE_CALL = torch.nn.Module.__call__.__code__


class ModulePaths:
    """Reads the Python stack, so that the model needs no hooks."""

    def __init__(self, owner: torch.nn.Module) -> None:
        self._paths: dict[int, list[str]] = defaultdict(list)
        for path, module in owner.named_modules(remove_duplicate=False):
            self._paths[id(module)].append(path)
        self.entered: dict[FrameType, str] = {}
        self._calls: Counter[tuple[str, int]] = Counter()

    def current(self) -> str:
        return self._path_at(sys._getframe())

    def _path_at(self, frame: FrameType | None) -> str:
        while frame and frame.f_code is not _MODULE_CALL:
            frame = frame.f_back
        if frame is None:
            return ""
        if frame not in self.entered:
            self.entered[frame] = self._path_of(id(frame.f_locals["self"]), self._path_at(frame.f_back))
        return self.entered[frame]

    def _path_of(self, module: int, caller: str) -> str:
        """A module with several paths takes those nearest to its caller, one after the other."""
        paths = self._paths.get(module, [caller])
        paths = [path for path in paths if path.startswith(f"{caller}.")] or paths
        paths = [path for path in paths if path.count(".") == min(own.count(".") for own in paths)]
        self._calls[caller, module] += 1
        return paths[(self._calls[caller, module] - 1) % len(paths)]


def scoped_path(module: str, name_scopes: Sequence[tuple[str, str]]) -> str | None:
    """Each name scope goes after the module that opened it."""
    parts, done = list[str](), ""
    for opener, name in name_scopes:
        if opener.startswith(done) and f"{module}.".startswith(f"{opener}."):
            parts, done = [*parts, opener.removeprefix(done).lstrip(".")], opener
        parts.append(name)
    return "/".join(filter(None, [*parts, module.removeprefix(done).lstrip(".")])) if parts else None
