import json
import re
from functools import reduce
from operator import getitem

import pytest

from tilesim import Error, Profile


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_resaved_file_with_unknown_keys_reads_the_same(data, tmp_path, encoding):
    data["chips"], data["ops"][0]["chip"] = [{"cycles": 1}], 0
    text = json.dumps(data, indent=1, ensure_ascii=False)
    (tmp_path / "profile.json").write_text(text, encoding=encoding, newline="\r\n")
    assert Profile.load(tmp_path).to_dict() == data


def message_about(text, folder):
    path = folder / "odd.json"
    path.write_text(text)
    with pytest.raises(Error, match=re.escape(f"Cannot read the profile {path}: ")) as caught:
        Profile.load(path)
    return str(caught.value)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (["schema"], 2, "Upgrade tilesim"),
        (["fits"], False, "fits and memory.peak_by_tile do not agree"),
        (["accuracy", "kinds", 0, "evidence"], {}, "accuracy.kinds[0].evidence.median_error"),
        (["target", "changes"], 3, "target.changes"),
        (["seconds"], float("nan"), "NaN is not a finite number"),
        (["cycles"], {}, "cycles.compute: Field required"),
        (["target"], [], "target: Input should be an object"),
        (["target", "clock_mhz"], 0, "target.clock_mhz"),
        (["ops", 0, "cycles"], "12", "ops[0].cycles: Input should be a valid integer"),
        (["ops", 0, "members", 1, "macs"], 10**30, "ops[0].members[1].macs"),
        (["ops", 0, "tiles"], [[0, 10**12]], "the ops and the tiles"),
        (["ops", 0, "steps"], [3, 1], "ends before it starts"),
        (["ops", 0, "plan"], reduce(lambda inner, _: {"a": inner}, range(99), {}), "nested too deeply"),
        (["steps", 0, "op"], 999, "the ops and the steps"),
        (["steps", 1, "busy"], [1], "bands"),
        (["memory", "buffers", 0, "live"], [0, 10**12], "memory.buffers and the steps"),
        (["memory", "by_category", "code"], [1], "memory.by_category and the tiles"),
    ],
)
def test_a_wrong_value_is_named(data, tmp_path, place, value, message):
    reduce(getitem, place[:-1], data)[place[-1]] = value
    assert message in message_about(json.dumps(data), tmp_path)


def test_files_that_are_no_profile(data, tmp_path):
    assert "cut short" in message_about(json.dumps(data)[:500], tmp_path)
    assert "cut short" in message_about("", tmp_path)
    assert 'no "schema"' in message_about('{"traceEvents": []}', tmp_path)
    assert "1e999 is not a finite" in message_about('{"schema": 1e999}', tmp_path)
    assert "nested too deeply" in message_about("[" * 100_000, tmp_path)
