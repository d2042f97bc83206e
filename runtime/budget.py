"""Limits on a profile, for use in a user's CI."""

from ..reports.profile import Profile


def excesses(profile: Profile, max_cycles: int | None, max_tile_bytes: int | None) -> list[str]:
    if max_cycles is None and max_tile_bytes is None:
        return []
    data = profile.to_dict()
    cycles, fullest = data["cycles"]["total"], data["memory"]["fullest_tile"]
    found = [] if profile.fits else ["the model does not fit."]
    if max_cycles is not None and cycles > max_cycles:
        found.append(f"a call takes {cycles:,} cycles, and --max-cycles is {max_cycles:,}.")
    if max_tile_bytes is not None and fullest["bytes"] > max_tile_bytes:
        needs = f"tile {fullest['tile']} needs {fullest['bytes']:,} bytes"
        found.append(f"{needs}, and --max-tile-bytes is {max_tile_bytes:,}.")
    return found
