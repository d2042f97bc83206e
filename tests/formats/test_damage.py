"""A bad file gets an Error, and soon. `python -m formats.fuzz COUNT` tries more of them."""

import inspect
import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import settings

import tilesim
from tilesim.runtime.saving import container
from tilesim.runtime.sweeps.journal import Journal

HERE = Path(__file__).parent


@pytest.mark.hypothesis
@pytest.mark.host_memory
@pytest.mark.parametrize("per_example", [2, pytest.param(24, marks=pytest.mark.long)])
def test_no_change_to_a_file_of_any_kind_gives_a_raw_exception(per_example):
    count = settings().max_examples * per_example
    printed = subprocess.run(
        [sys.executable, "-m", "formats.fuzz", str(count), "--seed", str(count)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    assert printed.returncode == 0, printed.stdout
    outcomes = json.loads(printed.stdout)
    assert min(outcomes["refused"], outcomes["used"]) > count / 10
    assert outcomes["peak_kib"] < 2**20


@pytest.fixture
def refused(tmp_path):
    def check(name, change, message):
        document, arrays = container.unpack((HERE / name).read_bytes())
        change(document["objects"])
        (tmp_path / name).write_bytes(container.pack(document, arrays))
        with pytest.raises(tilesim.Error, match=message):
            tilesim.load(tmp_path / name)

    return check


def all_of(objects, kind):
    return [fields for name, fields in objects if name == kind]


def test_loops_that_each_hold_the_next_one_twice(refused):
    def change(objects):
        op = all_of(objects, "Op")[0]
        for _ in range(50):
            objects.append(["Repeat", {"trips": 1, "body": op["steps"] * 2}])
            op["steps"] = [len(objects) - 1]

    refused("training.tilesim", change, "repeat each other")


def test_a_collective_that_would_count_bytes_as_floats(refused):
    def change(objects):
        step = all_of(objects, "Collective")[0]
        for region in filter(None, (*step["wholes"], step["part"], step["landing"])):
            buffer = objects[objects[region][1]["buffer"]][1]
            buffer.update(itemsize=1, chunk=buffer["chunk"] * buffer["itemsize"])

    refused("groups.tilesim", change, "a collective's elements")


def test_parts_of_several_wholes(refused):
    def change(objects):
        next(step for step in all_of(objects, "Collective") if step["part"])["wholes"] *= 2

    refused("groups.tilesim", change, "a collective's wholes")


def test_a_buffer_of_very_many_slots_takes_no_memory_to_refuse(refused):
    def change(objects):
        for buffer in all_of(objects, "Buffer"):
            buffer["slots"] = 2**26

    tracemalloc.start()
    try:
        refused("training.tilesim", change, "its contents are wrong")
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("place", "value"), [(0, "other"), (1, int(inspect.Parameter.KEYWORD_ONLY))])
def test_a_call_that_its_own_parameters_would_refuse(tmp_path, place, value):
    document, arrays = container.unpack((HERE / "streamed.tilesim").read_bytes())
    document["call"]["parameters"][0][place] = value
    (tmp_path / "bad.tilesim").write_bytes(container.pack(document, arrays))
    with pytest.raises(tilesim.Error, match="its contents are wrong"):
        tilesim.load(tmp_path / "bad.tilesim")


@pytest.mark.parametrize(
    "change",
    [
        {"tokens_per_second": None},
        {"peak_teraflops": None},
        {"sram_bytes": 10**400},
        {"seconds_per_token": 1e308},
    ],
)
def test_a_point_of_a_journal_that_could_not_be_drawn_runs_again(tmp_path, change):
    identity, first, second = map(json.loads, (HERE / "journal.jsonl").read_text().splitlines())
    first = {name: value for name, value in (first | change).items() if value is not None}
    (tmp_path / "journal.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in (identity, first, second)))
    journal = Journal(tmp_path, identity)
    journal.close()
    assert [*map(json.loads, journal.priced)] == [second["point"]]


def test_an_option_that_overflows(tmp_path):
    (tmp_path / "bad.conf").write_text("deviceIterations(int(1e999))")
    with pytest.raises(tilesim.Error, match=r"line 1 of bad\.conf"):
        tilesim.Options().loadFromFile(tmp_path / "bad.conf")
