"""Target: the parameters of a chip. `presets/mk2.toml` explains each one."""

from __future__ import annotations

import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .errors import Error
from .limits import MOST_OFFCHIP_BYTES, MOST_TILE_BYTES, MOST_TILES
from .target_file import read_settings

CHIP_LIMIT = "exchange_chip_bytes_per_cycle"
_LIMITS = {"tiles": MOST_TILES, "tile_bytes": MOST_TILE_BYTES, "workers": 1024, "tiles_per_bus": 64}
_LIMITS |= {"offchip_bytes": MOST_OFFCHIP_BYTES, "data_activity": 1, CHIP_LIMIT: 2**40}
_TOPOLOGIES = ("ladder", "torus", "row")
_LARGEST_SETTING = 1_000_000
_SMALLEST_RATE = 0.001
_NEVER_ZERO = ("tile_bytes", "issue_cycles", "exchange_word_bytes")
# Overheads and optional units. Other counts, widths and rates are divided by.
_MAY_BE_ZERO = ("_cycles", "_picojoules", "_milliwatts", "_microseconds", CHIP_LIMIT)
# What these must be multiples of.
_WHOLE_VECTORS = {"vector_bytes": 4, "rated_vector_bytes": 4, "amp_panel_bytes": 16}


class _Rates(Mapping[str, tuple[float, float]]):
    """A mapping that cannot change, so that a target can be the key of a cache."""

    def __init__(self, rates: Mapping[str, tuple[float, float]]) -> None:
        self._rates = dict(rates)

    def __getitem__(self, name: str) -> tuple[float, float]:
        return self._rates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rates)

    def __len__(self) -> int:
        return len(self._rates)

    def __hash__(self) -> int:
        return hash(frozenset(self._rates.items()))


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Target:
    """A chip. Get one with `Target.load`, and vary it with `replace`."""

    name: str
    tiles: int
    tile_bytes: int
    clock_mhz: float
    workers: int
    issue_cycles: int
    vector_bytes: int
    rated_vector_bytes: int
    vertex_launch_cycles: int
    sync_cycles: int
    sync_tiles: int
    exchange_latency_cycles: int
    exchange_bytes_per_cycle: float
    exchange_chip_bytes_per_cycle: int
    exchange_word_bytes: int
    exchange_run_cycles: float
    exchange_shortest_run_bytes: int
    tiles_per_bus: int
    copy_bytes_per_cycle: float
    copy_run_cycles: float
    copy_setup_cycles: int
    host_gigabytes_per_second: float
    host_latency_microseconds: float
    chips_per_host_link: int
    link_gigabytes_per_second: float
    link_latency_microseconds: float
    link_hop_microseconds: float
    topology: str
    chips_per_rack: int
    chips_per_gateway: int
    gateway_gigabytes_per_second: float
    gateway_hop_microseconds: float
    offchip_bytes: int
    offchip_gigabytes_per_second: float
    offchip_latency_microseconds: float
    amp_units_half: int
    amp_units_mixed: int
    amp_units_float: int
    amp_units_int8: int
    amp_units_float8: int
    amp_min_units: int
    amp_panel_bytes: int
    amp_load_bytes_per_cycle: float
    amp_position_cycles_half: int
    amp_position_cycles_float: int
    amp_pass_cycles_half: int
    amp_pass_cycles_float: int
    amp_input_group_cycles: int
    amp_vertex_cycles: int
    amp_window_pass_cycles: int
    amp_window_row_cycles: int
    amp_window_two_rows_cycles: int
    amp_window_four_rows_cycles: int
    amp_window_group_cycles: int
    amp_window_vertex_cycles: int
    slic_channels: int
    slic_taps: int
    slic_max_stride: int
    slic_position_cycles_half: int
    slic_position_cycles_float: int
    slic_pass_cycles: int
    slic_depthwise_cycles: int
    slic_row_cycles: int
    vmac_mac_cycles_half: float
    vmac_mac_cycles_float: float
    vmac_run_cycles: int
    hmac_dot_cycles: int
    hmac_output_cycles: int
    vector_setup_cycles: int
    vector_instruction_cycles: int
    vector_row_cycles: float
    broadcast_register_vectors: int
    int32_cycles: float
    int64_cycles: float
    integer_divide_cycles: float
    reduce_setup_cycles: int
    reduce_output_cycles: int
    reduce_run_outputs: int
    pool_setup_cycles: int
    pool_row_cycles: int
    lookup_setup_cycles: int
    lookup_index_cycles: float
    lookup_element_cycles: float
    scatter_index_cycles: float
    stack_bytes: int
    control_code_bytes: int
    control_step_bytes: int
    host_exchange_code_bytes: int
    exchange_step_code_bytes: int
    exchange_message_code_bytes: int
    contraction_code_bytes: int
    kernel_code_bytes: int
    vertex_state_bytes: int
    vertex_pointer_bytes: int
    worklist_entry_bytes: int
    idle_tile_milliwatts: float
    flop_picojoules_half: float
    flop_picojoules_mixed: float
    flop_picojoules_float: float
    flop_picojoules_8bit: float
    busy_tile_picojoules: float
    data_activity: float
    exchange_byte_picojoules: float
    link_byte_picojoules: float
    offchip_byte_picojoules: float
    element_cycles: Mapping[str, tuple[float, float]]

    @staticmethod
    def load(source: str | os.PathLike[str] = "mk2") -> Target:
        """A preset (mk1, mk2, bow or c600), or a TOML file that starts from one."""
        base, settings = read_settings(source)
        if base is None:
            rates = {name: tuple(pair) for name, pair in settings["element_cycles"].items()}
            return Target(**{**settings, "element_cycles": _Rates(rates)})
        try:
            return Target.load(base).replace(**settings)
        except Error as error:
            raise Error(f"{source}: {error}") from None

    def replace(self, /, **changes: Any) -> Target:
        """A copy with some parameters changed. `element_cycles` may name just a few rates."""
        kinds = {field.name: field.type for field in dataclasses.fields(self)}
        checked: dict[str, Any] = {}
        for key, value in changes.items():
            _require_known(key, kinds)
            if key == "element_cycles":
                checked[key] = _Rates({**self.element_cycles, **self._checked_rates(value)})
            elif key == "topology":
                checked[key] = _checked_topology(value)
            elif key == CHIP_LIMIT and value is None:
                checked[key] = 0
            elif key != "name":
                checked[key] = _checked_number(key, value, whole=kinds[key] == "int")
            elif isinstance(value, str) and value:
                checked[key] = value
            else:
                raise Error(f"'name' must be some text in quotes, not {value!r}.")
        return dataclasses.replace(self, **checked)

    def _checked_rates(self, rates: Any) -> dict[str, tuple[float, float]]:
        if not isinstance(rates, Mapping):
            raise Error(f"'element_cycles' must be a table of [half, float] pairs, not {rates!r}.")
        checked = {}
        for name, pair in rates.items():
            key = f"element_cycles.{name}"
            if name in self.__dataclass_fields__:
                raise Error(f"'{name}' is not a rate. Move it above the line [element_cycles].")
            _require_known(key, [f"element_cycles.{known}" for known in self.element_cycles])
            if not isinstance(pair, list | tuple) or len(pair) != 2:
                raise Error(f"'{key}' must be a pair [half, float], not {pair!r}.")
            half, single = (_checked_number(key, rate, whole=False) for rate in pair)
            checked[name] = (half, single)
        return checked

    def __hash__(self) -> int:
        """Of a few parameters, since the planner's caches ask for it all the time."""
        return hash((self.name, self.tiles, self.tile_bytes, self.clock_mhz))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A target that an earlier release pickled lacks the newer parameters."""
        if len(state) < len(dataclasses.fields(self)):
            state = vars(Target.load().replace(**state))
        vars(self).update(state)

    def __repr__(self) -> str:
        return (
            f"<Target {self.name}: {self.tiles} tiles of {self.tile_bytes} bytes at {self.clock_mhz:g} MHz>"
        )


def _require_known(key: str, known: Collection[str]) -> None:
    if key not in known:
        close = difflib.get_close_matches(key, known, n=1)
        hint = f"Did you mean '{close[0]}'?" if close else "`tilesim targets mk2` lists them all."
        raise Error(f"'{key}' is not a parameter of a target. {hint}")


def _checked_topology(value: Any) -> str:
    if (name := str(value).strip().lower()) not in _TOPOLOGIES:
        raise Error(f"'topology' must be one of {', '.join(_TOPOLOGIES)}, not {value!r}.")
    return name


def _checked_number(key: str, value: Any, whole: bool) -> Any:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise Error(f"'{key}' must be a plain number, without quotes or a unit, not {value!r}.")
    may_be_zero = any(part in key for part in _MAY_BE_ZERO) or key.endswith(("_bytes", "_float8"))
    lowest: float = 0 if may_be_zero else 1 if whole else _SMALLEST_RATE
    lowest = 1 if key in _NEVER_ZERO else _WHOLE_VECTORS.get(key, lowest)
    highest = _LIMITS.get(key, _LARGEST_SETTING)
    number: Any = value
    if not lowest <= number <= highest:
        raise Error(f"'{key}' must be between {lowest:,} and {highest:,}, not {value}.")
    if whole and number != math.floor(number):
        raise Error(f"'{key}' must be a whole number, not {value}.")
    if key in _WHOLE_VECTORS and number % _WHOLE_VECTORS[key]:
        raise Error(f"'{key}' must be a multiple of {_WHOLE_VECTORS[key]}, not {value}.")
    return int(number) if whole else float(number)
