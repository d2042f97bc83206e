"""What a profile says of its chip."""

from functools import cache

from ..tiles.target import Target
from ..tiles.target_file import PRESETS
from .text import Data

_KEYS = (
    "name",
    "tiles",
    "tile_bytes",
    "clock_mhz",
    "exchange_bytes_per_cycle",
    "exchange_chip_bytes_per_cycle",
)


def target_section(target: Target) -> Data:
    """A target is compared with the preset whose name it has, or else with the nearest one."""
    own = _constants(target)
    changes = {
        name: {key: value for key, value in own.items() if value != theirs.get(key)}
        for name, theirs in _presets().items()
    }
    preset = min(changes, key=lambda name: (name != target.name, len(changes[name]), name != "mk2"))
    return {**{key: getattr(target, key) for key in _KEYS}, "preset": preset, "changes": changes[preset]}


@cache
def _presets() -> dict[str, Data]:
    return {name: _constants(Target.load(name)) for name in PRESETS}


def _constants(target: Target) -> Data:
    rates = {f"element_cycles.{name}": list(pair) for name, pair in target.element_cycles.items()}
    return {key: own for key, own in vars(target).items() if key not in ("name", "element_cycles")} | rates
