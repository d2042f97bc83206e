import dataclasses
import re

import pytest

import tilesim
from tilesim import Target
from tilesim.tiles.costs.contraction import peak_macs_per_cycle
from tilesim.tiles.numbers import FLOAT, HALF
from tilesim.tiles.target_file import PRESETS, preset_path

CLEAN = 'base = "mk1"\ntiles = 64  # \u00b5-chip\n[element_cycles]\nexp = [2, 4.5]\n'


@pytest.mark.parametrize(
    ("name", "tiles", "mebibytes", "half_teraflops", "float_teraflops"),
    [
        ("mk1", 1216, 304, 124.5, 31.1),
        ("mk2", 1472, 897, 250, 62.6),
        ("bow", 1472, 897, 349, 87),
        ("c600", 1472, 897, 283, 71),
    ],
)
def test_presets_have_the_published_size_and_peaks(name, tiles, mebibytes, half_teraflops, float_teraflops):
    target = Target.load(name)
    assert (target.name, target.tiles, target.tiles * target.tile_bytes / 2**20) == (name, tiles, mebibytes)
    for dtype, published in ((HALF, half_teraflops), (FLOAT, float_teraflops)):
        teraflops = 2e-6 * peak_macs_per_cycle(target, dtype, dtype) * tiles * target.clock_mhz
        assert teraflops == pytest.approx(published, rel=0.005)


@pytest.mark.parametrize("name", PRESETS)
def test_every_constant_has_a_unit_and_a_tag(name):
    settings = re.findall(r"^(\w+) = (.*)$", preset_path(name).read_text(), re.MULTILINE)
    for key, rest in settings:
        assert key in ("format", "name", "base") or re.search(r"# .+; (documented|measured|fitted)$", rest), (
            key
        )


def test_replace_gives_a_new_hashable_target():
    original = Target.load()
    changed = original.replace(tiles=64, element_cycles={"exp": (9, 9)})
    assert (original.tiles, changed.tiles, changed.element_cycles["exp"]) == (1472, 64, (9, 9))
    assert changed.element_cycles["log"] == original.element_cycles["log"]
    assert len({original, Target.load("MK2"), changed}) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        original.tiles = 3


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(" = ", "\u00a0= ").encode(),
        CLEAN.upper().encode(),
        f'format = "1"\n{CLEAN}'.encode(),
        CLEAN.replace("64", "64.0").encode(),
    ],
)
def test_a_file_starts_from_a_preset_however_it_was_saved(tmp_path, content):
    (tmp_path / "mine.toml").write_bytes(content)
    expected = Target.load("mk1").replace(name="mine", tiles=64, element_cycles={"exp": (2, 4.5)})
    assert Target.load(tmp_path / "mine.toml") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tile = 4", "'tile' is not a parameter.*Did you mean 'tiles'"),
        ("self = 4", "'self' is not a parameter"),
        ("", "sets nothing"),
        ("tiles = 0", "'tiles' must be between 1 and 65,536"),
        ("tiles = 1e12", "'tiles' must be between"),
        ("tiles = 2.5", "'tiles' must be a whole number"),
        ('tile_bytes = "624 KiB"', "'tile_bytes' must be a plain number"),
        ("tiles = true", "'tiles' must be a plain number"),
        ("clock_mhz = nan", "'clock_mhz' must be between"),
        ("exchange_bytes_per_cycle = 0", "'exchange_bytes_per_cycle' must be between"),
        ("amp_panel_bytes = 20", "'amp_panel_bytes' must be a multiple of 16"),
        ('base = "mk9"', "'base' must be one of mk1"),
        ("format = 2", "reads format 1"),
        ("tiles = 4\nTiles = 5", "'tiles' is set twice"),
        ("tiles: 4", "not valid TOML.*line 1"),
        ("[element_cycles]\nexp = 3", r"'element_cycles.exp' must be a pair"),
        ("[element_cycles]\ntiles = 3", "Move it above"),
        ("#" * 2_000_000, "at most 1,000,000 bytes"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_file_names_the_key_and_the_reason(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(tilesim.Error, match=f"bad.toml: .*{message}"):
        Target.load(tmp_path / "bad.toml")


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(tilesim.Error, match="mk1, mk2, bow, c600"):
        Target.load("mk3")
