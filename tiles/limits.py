"""The largest systems and models. Beyond these, the host could not plan or map them. See docs/api.md."""

from .errors import SettingError

MOST_TILES = 2**16  # of one chip
MOST_TILE_BYTES = 2**30
MOST_CHIPS = 256  # replicas included, as in the next two
MOST_SYSTEM_TILES = 2**19
MOST_SYSTEM_BYTES = 2**44  # an eighth of a process's address space
MOST_OFFCHIP_BYTES = 2**44  # of one chip
MOST_OPS = 20_000  # as captured
MOST_ELEMENTS = 2**34  # of one tensor
MOST_TRIPS = 2**20
MOST_NESTED_TRIPS = 2**28
MOST_VERTEX_CYCLES = 10**9  # that a user's cost function may give
MOST_TOKENS = 2**24  # of a prompt, and of an answer
MOST_SEQUENCES = 2**16  # that are generated at once, beams included


def most_chips(tiles: int, tile_bytes: int) -> int:
    """How many such chips a system can have."""
    return min(MOST_CHIPS, MOST_SYSTEM_TILES // tiles, MOST_SYSTEM_BYTES // (tiles * tile_bytes))


def require_possible_system(chips: int, tiles: int, tile_bytes: int) -> None:
    if chips > MOST_CHIPS:
        raise SettingError(
            f"Too many IPUs requested ({chips}). The most are {MOST_CHIPS}, replicas included."
        )
    if chips > most_chips(tiles, tile_bytes):
        raise SettingError(
            f"The system has {chips} x {tiles:,} tiles of {tile_bytes:,} bytes, and the limits are "
            f"{MOST_SYSTEM_TILES:,} tiles and {MOST_SYSTEM_BYTES // 2**40} TiB over all chips and replicas. "
            "Use fewer chips, or a smaller target."
        )
