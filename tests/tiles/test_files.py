"""Text as editors save it."""

import pytest

from tilesim.tiles.support.files import read_text

ENCODINGS = {
    "utf-8": lambda text: text.encode(),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16-le": lambda text: f"\ufeff{text}".encode("utf-16-le"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "cp1252": lambda text: text.encode("cp1252"),
}
# The short ones are those that detectors get wrong.
TEXTS = [
    "",
    "#",
    "#\n",
    "é",
    "# ™",
    "# ™\n",
    'name = "Größe"',
    "a(\u201cb\u201d)\n# €\n",
    "a = 1 # +AGE- ~{\n",
]


@pytest.fixture
def read(tmp_path):
    def saved_and_read(data):
        (tmp_path / "file").write_bytes(data)
        return read_text(tmp_path / "file")

    return saved_and_read


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_each_encoding_and_line_end_gives_the_same_text(read, encode):
    for line_end in ("\n", "\r\n", "\r"):
        assert [read(encode(text.replace("\n", line_end))) for text in TEXTS] == TEXTS
    assert read(encode("a\N{NO-BREAK SPACE}= 1")) == "a = 1"


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_a_letter_far_into_the_file_counts(read, encode):
    assert read(encode("# padding\n" * 40_000 + "é\n")).endswith("\né\n")


def test_a_byte_that_cp1252_lacks_costs_only_itself(read):
    assert read(b"\x93a\x94 # \x81\x9d") == "\u201ca\u201d # \ufffd\ufffd"


def test_control_characters_do_not_keep_a_file_from_opening(read):
    assert read(b"a(1) # \x1b[0m\x1a") == "a(1) # \x1b[0m\x1a"
