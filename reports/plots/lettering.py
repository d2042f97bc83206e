"""Keeps the names of layers as plain text in a plot, whatever letters they have."""

from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from ..text import escaped, printable, shortened

_FONT = "DejaVu Sans"  # comes with matplotlib


def lettering(name: str, width: int) -> dict[str, Any]:
    """The properties of a Text. A letter that no installed font has becomes an escape, and not a box."""
    families = {letter: _family(letter) for letter in printable(name)}
    text = "".join(letter if families[letter] else escaped(letter) for letter in printable(name))
    return {
        "text": shortened(text, width),
        "fontfamily": list(dict.fromkeys([_FONT, *filter(None, families.values())])),
        "parse_math": False,
        "usetex": False,
    }


@cache
def _family(letter: str) -> str | None:
    if letter.isascii():
        return _FONT
    # Last Resort has a placeholder for every letter.
    fonts = [
        font
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400) and not font.name.startswith("Last Resort")
    ]
    fonts.sort(key=lambda font: (font.name != _FONT, font.name))
    return next((font.name for font in fonts if ord(letter) in _letters(font.fname)), None)


@cache
def _letters(font_file: str) -> frozenset[int]:
    try:
        font = FT2Font(font_file)
    except (OSError, RuntimeError):  # matplotlib's list of fonts may be older than the system's
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())
