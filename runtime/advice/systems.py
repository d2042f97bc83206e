"""The changes that reach past one chip's tiles: more chips, groups of them, and off-chip memory."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...compiler.request import CompileRequest
from ...compiler.settings import Location, Settings
from ...reports.categories import RESIDENT
from ...reports.text import Data, oversized_weight
from ..options.subgroups import TensorLocationSettings
from .changes import IO_TILES, WORTHWHILE_GAIN, Change, costliest, held, largest_buffers

STREAMING_CODE = "options.enableWeightStreaming(True)"
_DEFAULTS = TensorLocationSettings()


def more_chips(request: CompileRequest, data: Data) -> Iterator[Change]:
    if request.settings.chips != "auto":
        yield Change(
            "Shard the layers over groups of chips"
            if oversized_weight(data)
            else "Split the model among more chips",
            'options.setChips("auto")',
            lambda own: own.with_settings(chips="auto"),
            f"Weights take {held(data, *RESIDENT):,} bytes of the fullest tile.",
            largest_buffers(data, *RESIDENT),
        )


def may_stream(settings: Settings, data: Data) -> bool:
    """A weight that is trained is loaded whole."""
    is_too_large = settings.training and oversized_weight(data)
    return not settings.streams_weights and not is_too_large and held(data, "weight") > 0


def streaming(request: CompileRequest, data: Data) -> Iterator[Change]:
    if may_stream(request.settings, data):
        source = "off-chip memory" if request.settings.target.offchip_bytes else "the host"
        yield Change(
            f"Stream weights from {source}",
            STREAMING_CODE,
            lambda own: own.with_settings(streams_weights=True),
            f"Weights take {held(data, *RESIDENT):,} bytes of the fullest tile. Those that find no room are "
            "loaded for each use, which needs no more chips, but is slow.",
            largest_buffers(data, *RESIDENT),
        )


def optimizer_location_code(location: Location) -> str:
    calls = ".useOnChipStorage(False)" * (location.remote_from is not None)
    calls += ".useReplicatedTensorSharding(True)" * (location.sharded_from is not None)
    return f"options.TensorLocations.setOptimizerLocation(tilesim.TensorLocationSettings(){calls})"


def optimizer_locations(settings: Settings) -> list[Location]:
    """Those that hold less of its state on each chip than now, the milder first."""
    now, found = settings.location("optimizer_state"), []
    new = Location(
        None if now.remote_from is None else _DEFAULTS.min_elements_for_off_chip,
        _DEFAULTS.min_elements_for_replicated_tensor_sharding if settings.batching.replicas > 1 else None,
    )
    if new.sharded_from and now.sharded_from is None:
        found.append(new)
    if now.remote_from is None:
        found.append(replace(new, remote_from=_DEFAULTS.min_elements_for_off_chip))
    return found


def _relocated_state(location: Location, reason: str, layers: tuple[str, ...]) -> Change:
    def apply(request: CompileRequest) -> CompileRequest:
        return request.with_settings(locations={**request.settings.locations, "optimizer_state": location})

    where = "off the chip" if location.remote_from else "in shards over the replicas"
    where = where if location.remote_from or location.sharded_from else "on the chip"
    return Change(
        f"Keep the optimizer's state {where}", optimizer_location_code(location), apply, reason, layers
    )


def state_elsewhere(request: CompileRequest, data: Data) -> Iterator[Change]:
    size = held(data, "optimizer_state")
    reason = f"It takes {size:,} bytes of the fullest tile, and is needed only once in a step."
    for location in optimizer_locations(request.settings) if size else ():
        yield _relocated_state(location, reason, largest_buffers(data, "optimizer_state"))


def ways_to_wait_less(request: CompileRequest, data: Data) -> Iterator[Change]:
    """For off-chip memory."""
    settings, share = request.settings, data["offchip"]["cycles"] / (data["cycles"]["total"] or 1)
    if share < WORTHWHILE_GAIN - 1:
        return
    reason = f"The chip waits for off-chip memory for {share:.0%} of a call."
    waiting = sorted((op for op in data["ops"] if "offchip" in op), key=lambda op: op["offchip"]["cycles"])
    layers = costliest(waiting[::-1])
    if not settings.io_tiles:
        for tiles in (count for count in (IO_TILES, 6 * IO_TILES) if 2 * count < settings.target.tiles):
            yield Change(
                f"Load ahead by way of {tiles} I/O tiles",
                f"options.TensorLocations.numIOTiles({tiles})",
                partial(CompileRequest.with_settings, io_tiles=tiles),
                reason,
                layers,
            )
    if settings.training and (now := settings.location("optimizer_state")).remote_from is not None:
        sharded = now.sharded_from and _DEFAULTS.min_elements_for_replicated_tensor_sharding
        yield _relocated_state(Location(None, sharded), reason, layers)
    if (now := settings.location("weight")).remote_from is not None and now.sharded_from is None:
        locations = {**settings.locations, "weight": Location()}
        yield Change(
            "Keep on the chip the weights that fit",
            f"{STREAMING_CODE}.TensorLocations.setWeightLocation(tilesim.TensorLocationSettings())",
            partial(CompileRequest.with_settings, streams_weights=True, locations=locations),
            reason,
            layers,
        )
    if settings.streams_weights and settings.chips != "auto":
        yield Change(
            "Keep all weights on more chips",
            'options.enableWeightStreaming(False).setChips("auto")',
            lambda own: own.with_settings(streams_weights=False, chips="auto"),
            reason,
            layers,
        )
