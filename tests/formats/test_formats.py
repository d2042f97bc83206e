"""Files of every format keep loading. Never write the files here again: add new ones beside them."""

import dataclasses
import json
import pickle
import re
import shutil
from pathlib import Path

import pytest
import torch

import tilesim
from formats import corrected, groups, narrow, scaled, streamed, training
from formats.fields import breaks, fields_of_record, saved_fields, upgraded_fields
from formats.several_chips import Net, ramp
from tilesim.runtime.saving import container
from tilesim.runtime.saving.codec import Decoder, Encoder
from tilesim.runtime.saving.records import RECORDS, record
from tilesim.runtime.sweeps.file import read_axes
from tilesim.runtime.sweeps.journal import Journal

HERE = Path(__file__).parent


def test_the_names_on_disk_still_read_format_1():
    found = list(breaks(upgraded_fields(), saved_fields()))
    assert not found, "\n".join(
        [*found, "If that cannot be, raise the format's number, and add a step to saving/upgrade.py."]
    )


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        (["size", ("stage", int, 0), ("new", int, 1)], None),
        (["size", "new", ("stage", int, 0)], "gained new.*Give it a default"),
        ([("stage", int, 0)], "lost size.*Keep that name"),
        (["size", ("stage", int, 1)], "stage, it means 0. Restore"),
        (["size", "stage"], "stage, it means 0. Restore"),
    ],
)
def test_a_change_to_a_saved_class_is_judged(fields, advice):
    kinds = [dataclasses.make_dataclass("Part", own) for own in (["size", ("stage", int, 0)], fields)]
    old, new = ({"Part": fields_of_record(record(kind, " ".join(kind.__annotations__)))} for kind in kinds)
    found = "\n".join(breaks(old, new))
    assert re.search(advice, found) if advice else not found


def test_a_class_and_its_fields_can_be_renamed(monkeypatch):
    kind = dataclasses.make_dataclass("Result", [("sizes", tuple[int, ...]), ("period", int)])
    monkeypatch.setitem(RECORDS, "Output", record(kind, "period", shape="sizes"))
    objects, encoder = [["Output", {"shape": [2, 3], "period": 4}]], Encoder()
    assert Decoder(objects, []).decode(0, kind) == kind((2, 3), 4)
    encoder.encode(kind((2, 3), 4))
    assert encoder.objects == objects


def test_an_object_that_holds_itself_is_refused(tmp_path):
    document, arrays = container.unpack((HERE / "one_chip.tilesim").read_bytes())
    number = [name for name, _ in document["objects"]].index("Op")
    document["objects"][number][1]["members"] = [number]
    (tmp_path / "cycle.tilesim").write_bytes(container.pack(document, arrays))
    with pytest.raises(tilesim.Error, match=r"cycle\.tilesim: its contents are wrong"):
        tilesim.load(tmp_path / "cycle.tilesim")


def test_an_executable_without_the_keys_for_several_chips():
    executor = tilesim.load(HERE / "one_chip.tilesim")
    result = executor(torch.linspace(-1, 1, 72).reshape(1, 2, 6, 6))
    # Its model is not kept. This is what the third call gave, to four places.
    torch.testing.assert_close(result, torch.tensor([[0.8991, 0.8566, 1.2443]]), rtol=0, atol=1e-4)
    assert len(executor.profile().to_dict()["cycles"]["chips"]) == 1


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_an_executable_of_several_chips(is_saved_again, tmp_path):
    executor, replicas = tilesim.load(HERE / "several_chips.tilesim"), [Net(), Net()]
    if is_saved_again:
        executor.save(tmp_path / "again.tilesim")
        executor = tilesim.load(tmp_path / "again.tilesim")
    for x in (ramp(4, 1, 6, 6), -ramp(4, 1, 6, 6)):  # each side of the branch
        with torch.compiler.set_stance("force_eager"):
            parts = [replicas[number % 2](batch) for number, batch in enumerate(x.split(1))]
        torch.testing.assert_close(executor(x), tuple(map(torch.cat, zip(*parts, strict=True))))
    data = executor.profile().to_dict()
    assert (len(data["cycles"]["chips"]), data["system"]["replicas"]) == (4, 2)
    assert {"link", "io_input", "io_output", "loop", "branch"} <= {op["kind"] for op in data["ops"]}


@pytest.mark.parametrize(("name", "chips"), [("one_chip", 1), ("several_chips", 4)])
def test_a_profile_keeps_its_figures_and_is_drawn(name, chips, tmp_path):
    stored, profile = (
        json.loads((HERE / f"{name}.json").read_text()),
        tilesim.Profile.load(HERE / f"{name}.json"),
    )
    data = profile.to_dict()
    assert len(data["cycles"]["chips"]) == chips
    assert data["cycles"].items() >= stored["cycles"].items()
    assert (data["ops"], data["memory"]) == (stored["ops"], stored["memory"])
    total = f"{stored['cycles']['total']:,}"
    assert total in str(profile)
    assert total in profile.save(tmp_path).read_text()


def test_a_new_profile_has_every_key_of_format_1():
    def keys(value, path=""):
        if isinstance(value, dict):
            for key, item in value.items():
                yield f"{path}.{key}"
                if key not in ("plan", "by_category"):  # free in form
                    yield from keys(item, f"{path}.{key}")
        elif isinstance(value, list):
            for item in value:
                yield from keys(item, path)

    stored = json.loads((HERE / "several_chips.json").read_text())
    fresh = tilesim.load(HERE / "several_chips.tilesim").profile().to_dict()
    assert set(keys(stored)) <= set(keys(fresh)), "Scripts read these keys. Keep them, or raise the schema."


def test_a_target():
    changes = {"tiles": 16, "tile_bytes": 128 * 1024, "clock_mhz": 912.5, "exchange_bytes_per_cycle": 8}
    expected = tilesim.Target.load("mk1").replace(name="small", element_cycles={"exp": (0.5, 1)}, **changes)
    assert tilesim.Target.load(HERE / "target.toml") == expected


def test_a_sweep():
    assert read_axes(HERE / "sweep.toml") == {
        "batch": [1, 4],
        "precision": ["float32", "float16"],
        "memory_proportion": [0.25],
        "chips": [1, "auto"],
        "target": [tilesim.Target.load("mk2"), tilesim.Target.load(HERE / "target.toml")],
        "tile_bytes": [512 * 1024],
    }


def test_a_file_without_weights_outlives_a_correction_of_its_graph():
    path = HERE / "corrected.tilesim"
    executor, x = corrected.wrapped()
    with pytest.warns(UserWarning, match="another release"):
        executor.loadExecutable(path)
    assert torch.equal(executor(x), executor.model(x))
    assert executor.profile().to_dict()["target"]["tiles"] == 4
    with pytest.raises(tilesim.Error, match="another model"):
        corrected.wrapped(outputs=5)[0].loadExecutable(path)


def test_executors_that_were_pickled_with_their_options_and_scopes():
    x = ramp(1, 1, 5)
    for executor in pickle.loads((HERE / "pickled.pkl").read_bytes()):
        torch.testing.assert_close(executor(x), executor.model(x))
        assert len(executor.profile().to_dict()["cycles"]["chips"]) == 2
        assert executor.getAnchoredTensor("x").equal(x)


@pytest.mark.parametrize("run", [training, groups, scaled])
def test_a_training_run_goes_on(run):
    loaded, fresh = tilesim.load(Path(run.__file__).with_suffix(".tilesim")), run.trainer()
    fresh(run.ramp())
    for _ in range(2):
        torch.testing.assert_close(loaded(run.ramp()), fresh(run.ramp()))
    torch.testing.assert_close(loaded.state_dict(), dict(fresh.state_dict()))


@pytest.mark.filterwarnings("ignore:Real IPUs have no bfloat16")
@pytest.mark.parametrize(
    ("name", "fresh", "x"),
    [
        ("float8", narrow.float8, narrow.ramp()),
        ("int4", narrow.int4, narrow.ramp()),
        ("streamed", streamed.wrapped, streamed.ramp()),
    ],
)
def test_narrow_and_streamed_weights(name, fresh, x):
    torch.testing.assert_close(tilesim.load(HERE / f"{name}.tilesim")(x), fresh()(x))


@pytest.mark.parametrize(("name", "part"), [("scaled", "training"), ("generation", "generation")])
def test_a_profile_with_optional_parts(name, part):
    stored, profile = (
        json.loads((HERE / f"{name}.json").read_text()),
        tilesim.Profile.load(HERE / f"{name}.json"),
    )
    assert all(stored[key] for key in (part, "energy", "accuracy"))
    assert profile.to_dict().items() >= stored.items()
    assert stored["model"]["name"] in profile._repr_html_()
    assert ("token" if part == "generation" else "backward") in str(profile).lower()


def test_a_target_of_a_system():
    target = tilesim.Target.load(HERE / "system.toml")
    assert (target.topology, target.offchip_bytes, target.exchange_chip_bytes_per_cycle) == (
        "torus",
        2**30,
        16,
    )
    assert (target.clock_mhz, target.element_cycles["arctangent"]) == (1500, (4, 8))


def test_sweeps_of_training_and_generation():
    assert read_axes(HERE / "sweep_training.toml") == {
        "optimizer": ["sgd", "adamw"],
        "state_type": ["float16"],
        "accumulation": [1, 16],
        "recomputation": [False, True],
        "tensor_parallel": [1, 2],
        "topology": ["ladder", "torus"],
    }
    assert read_axes(HERE / "sweep_generation.toml") == {
        "prompt_tokens": [64, 512],
        "new_tokens": [16],
        "precision": ["bfloat16", "float8"],
        "weights": ["none", "int4"],
        "weight_streaming": [True, False],
        "offchip_gigabytes_per_second": [3.3, 2000],
    }


def test_a_journal(tmp_path):
    identity, *entries = map(json.loads, (HERE / "journal.jsonl").read_text().splitlines())
    shutil.copy(HERE / "journal.jsonl", tmp_path)
    journal = Journal(tmp_path, identity)
    journal.close()
    assert [{"point": json.loads(key), **figures} for key, figures in journal.priced.items()] == entries


def test_a_file_of_options():
    options = tilesim.Options().loadFromFile(HERE / "options.conf")
    assert (options.tensor_parallel, options.Precision._weight_type) == (2, ("int4", ("last",)))
    assert options._forced_plans["last/matmul"].serial == ("outputs", 2)
