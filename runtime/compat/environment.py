"""PopTorch's environment variables, its log level, and its questions about hardware."""

import logging
import operator
import os

from ...compiler.frontend import current_recording
from ...tiles.errors import Error, SettingError, SettingValueError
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
        if processes := os.environ.get(_PROCESSES):
            try:
                self.Distributed.configureProcessId(int(os.environ.get(_RANK, "0")), int(processes))
            except (ValueError, Error) as error:
                raise Error(f"Cannot apply {_RANK} and {_PROCESSES}: {error}") from None
        for name, value in json_variable("POPTORCH_DEFAULT_OPTIONS").items():
            try:
                if "__" in name:
                    raise AttributeError("it is not a setter")
                operator.attrgetter(name)(self)(*(value if isinstance(value, list) else [value]))
            except (AttributeError, TypeError, Error) as error:
                raise Error(f"Cannot apply {name} from POPTORCH_DEFAULT_OPTIONS: {error}") from None


def emulated_target(given: options.Options) -> Target:
    """The options' own target, or else the one that the emulator's variables name right now."""
    if given._chosen_target:
        return given.target
    presets = {f"ipu{version}": preset for version, preset in PRESET_OF_VERSION.items()}
    version = os.environ.get("POPTORCH_IPU_MODEL_VERSION", "").strip().lower() or "ipu2"
    if version not in presets:
        raise Error(
            f"Invalid IPU model version '{version}' in POPTORCH_IPU_MODEL_VERSION. Use {', '.join(presets)}."
        )
    target = Target.load(presets[version])
    is_small = (
        _is_on("POPTORCH_SMALL_IPU_MODEL")
        and not _is_on("POPTORCH_IPU_MODEL")
        and given.use_model is not False
    )
    return target.replace(tiles=_SMALL_MODEL_TILES) if is_small else target


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "off", "no")


def setLogLevel(level: str) -> None:
    if str(level).upper() not in _LEVELS:
        raise SettingValueError(f"Unknown log level {level!r}. Use one of {', '.join(_LEVELS)}.")
    logger.setLevel(_LEVELS[level.upper()])


def ipuHardwareIsAvailable(num_ipus: int = 1) -> bool:
    """Always False: this is a simulator."""
    return False


def ipuHardwareVersion() -> int:
    raise SettingError("No IPU hardware available on this system.")


def isRunningOnIpu() -> bool:
    """Whether an executor is capturing the code that asks."""
    return current_recording() is not None


if _level := os.environ.get("POPTORCH_LOG_LEVEL"):
    setLogLevel(_level)
