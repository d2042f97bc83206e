"""PopTorch's environment variables, its log level, and its questions about hardware."""

import logging
import os

from ...compiler.frontend import current_recording
from ...tiles.errors import Error, SettingError, SettingValueError
from ...tiles.limits import MOST_CHIPS
from ...tiles.target import Target
from ..options import options
from ..options.options import PRESET_OF_VERSION
from ..options.settings import json_variable

logger = logging.getLogger("poptorch")

_SMALL_MODEL_TILES = 4
_PROCESSES, _RANK = "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"
_LEVELS = {
    "TRACE_ALL": 1,
    "TRACE": 5,
    "DEBUG_IR": logging.DEBUG,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "ERR": logging.ERROR,
    "OFF": logging.CRITICAL + 1,
}


class Options(options.Options):
    """tilesim's options, starting from those in PopTorch's and Open MPI's environment variables."""

    def __init__(self) -> None:
        super().__init__()
        if folder := os.environ.get("POPTORCH_CACHE_DIR"):
            self.enableExecutableCaching(folder)
        if os.environ.get(_PROCESSES):
            self.Distributed.setEnvVarNames(_PROCESSES, _RANK)
        if calls := json_variable("POPTORCH_DEFAULT_OPTIONS"):
            self._apply_calls(calls, "POPTORCH_DEFAULT_OPTIONS")


def emulated_target(given: options.Options) -> Target:
    """The options' own target, or else the one that the emulator's variables name right now."""
    if given._chosen_target:
        return given.target
    target = Target.load(PRESET_OF_VERSION[_emulated_version()])
    is_small = (
        _is_on("POPTORCH_SMALL_IPU_MODEL")
        and not _is_on("POPTORCH_IPU_MODEL")
        and given.use_model is not False
    )
    return target.replace(tiles=_SMALL_MODEL_TILES) if is_small else target


def _emulated_version() -> int:
    versions = {f"ipu{version}": version for version in PRESET_OF_VERSION}
    name = os.environ.get("POPTORCH_IPU_MODEL_VERSION", "").strip().lower() or "ipu2"
    if name not in versions:
        raise Error(
            f"Invalid IPU model version '{name}' in POPTORCH_IPU_MODEL_VERSION. Use {', '.join(versions)}."
        )
    return versions[name]


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "off", "no")


def setLogLevel(level: str) -> None:
    if str(level).upper() not in _LEVELS:
        raise SettingValueError(f"Unknown log level {level!r}. Use one of {', '.join(_LEVELS)}.")
    logger.setLevel(_LEVELS[level.upper()])


def ipuHardwareIsAvailable(num_ipus: int = 1) -> bool:
    """False, unless TILESIM_HARDWARE=1 asks the simulator to pass for hardware."""
    return _is_on("TILESIM_HARDWARE") and num_ipus <= MOST_CHIPS


def ipuHardwareVersion() -> int:
    if not ipuHardwareIsAvailable():
        raise SettingError(
            "No IPU hardware available on this system. Set TILESIM_HARDWARE=1 to have the simulator answer."
        )
    return _emulated_version()


def isRunningOnIpu() -> bool:
    """Whether an executor is capturing the code that asks."""
    return current_recording() is not None


if _level := os.environ.get("POPTORCH_LOG_LEVEL"):
    setLogLevel(_level)
