"""What a profile says of a training step."""

import csv
import io
import json

import pytest

import tilesim
from support import chip, chip_cycles, figures, small_cnn
from tilesim import Profile
from tilesim.reports.diff import Comparison
from tilesim.reports.ops import shares
from tilesim.reports.spreadsheet import ops_csv
from training_support import batch, trainer


@pytest.fixture
def data(training_report):
    return Profile.load(training_report).to_dict()


def test_the_roles_add_up_to_the_call(data):
    training = data["training"]
    assert (training["optimizer"], training["accumulation"], training["steps"]) == ("adamw", 4, 2)
    assert training["recomputation"] == "checkpoints"
    assert all(training["cycles_by_role"].values())
    assert sum(training["cycles_by_role"].values()) == chip_cycles(data)
    assert training["cycles_by_role"]["update"] == 2 * sum(
        op["cycles"] for op in data["ops"] if op["role"] == "update"
    )


def test_every_share_counts_the_update_once_in_a_step(data):
    mean, update = chip_cycles(data) / 8, data["training"]["cycles_by_role"]["update"] / 8
    assert sum(part.cycles for part in shares(data)) == pytest.approx(mean, rel=1e-3)
    kinds = {own["kind"]: own for own in data["accuracy"]["kinds"]}
    assert sum(own["cycles"] for own in kinds.values()) == pytest.approx(mean, rel=1e-3)
    assert (kinds["optimizer"]["cycles"], kinds["optimizer"]["evidence"]) == (int(update), None)
    assert f"update {update / mean:.0%}" in str(Profile(data))


def test_accumulation_is_no_pipeline(data, training_report):
    assert "stage" not in str(Profile(data)).lower()
    assert 'id="system"' not in (training_report / "report.html").read_text()
    first, last = Profile(data).plot("timeline").axes[1].get_xlim()
    assert last - first == pytest.approx(sum(op["cycles"] for op in data["ops"]))


def test_memory_tells_weights_gradients_state_and_kept_activations(data):
    model = trainer().model
    weights, held = 4 * sum(x.numel() for x in model.parameters()), data["training"]["peak_bytes"]
    assert weights <= held["weights"] < 1.1 * weights < held["gradients"]
    assert 2 * weights <= held["optimizer_state"] < 2.2 * weights
    by_category = data["memory"]["by_category"].values()
    assert [sum(own) for own in zip(*by_category, strict=True)] == data["memory"]["peak_by_tile"]

    keeping = trainer().estimate(*batch(64)).to_dict()
    assert keeping["training"]["peak_bytes"]["kept_activations"] >= 6 * 64 * 32 * 4  # of each tanh
    assert 1.2 * held["kept_activations"] < keeping["training"]["peak_bytes"]["kept_activations"]
    roles = ["", *(keeping["ops"][step["op"]]["role"] for step in keeping["steps"]), "forward"]
    for buffer in keeping["memory"]["buffers"]:
        maker, last_reader = (roles[step] for step in buffer["live"])
        if maker == "forward":
            assert (buffer["category"] == "kept_activation") == (last_reader != "forward"), buffer
        elif maker == "backward":
            assert buffer["category"] in ("gradient", "temporary")


def test_the_files_have_each_ops_role(data, training_report):
    rows = list(csv.DictReader(io.StringIO((training_report / "ops.csv").read_text("utf-8-sig"))))
    assert [(row["role"], int(row["period"])) for row in rows] == [
        (op["role"], op["period"]) for op in data["ops"]
    ]
    own = [row for row in rows if row["module"] == "layers.2" and row["kind"] == "matmul"]
    assert {"forward", "backward"} <= {row["role"] for row in own}
    assert len({row["source"] for row in own}) == 1
    events = json.loads((training_report / "trace.json").read_bytes())["traceEvents"]
    track = next(event["tid"] for event in events if event["args"].get("name") == "Roles")
    spans = [event for event in events if event["ph"] == "X" and event["tid"] == track]
    assert [span["name"] for span in sorted(spans, key=lambda span: span["ts"])][-2:] == [
        "the step's other micro-batches",
        "update",
    ]


def test_inference_has_none_of_it_and_compares_with_training(data):
    inference = figures(*small_cnn(), options=chip())
    assert "training" not in inference
    assert b"role" not in ops_csv(inference)
    comparison = Comparison("ab", inference, data)
    backward = next(own for own in comparison.totals if "backward" in own.name)
    assert (backward.before, backward.after) == (None, data["training"]["cycles_by_role"]["backward"])
    assert "AdamW" in comparison.text()
    assert "AdamW" in comparison.page()


def test_a_damaged_period_is_refused(data, tmp_path):
    data["ops"][-1]["period"] = 0
    (tmp_path / "profile.json").write_text(json.dumps(data))
    with pytest.raises(tilesim.Error, match="period"):
        Profile.load(tmp_path)
