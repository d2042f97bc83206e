import json

import pytest
import torch

import tilesim
from support import chip, sharded, stack


@pytest.mark.parametrize(
    "options", [chip().deviceIterations(50), sharded().deviceIterations(25).replicationFactor(2)]
)
def test_a_report_of_several_chips_has_their_plots_and_loads_again(options, tmp_path):
    data = tilesim.estimate(stack(chips=3), torch.ones(50, 32), options=options).to_dict()
    page = tilesim.Profile(data).save(tmp_path).read_text()
    assert all(f'id="{name}"' in page for name in ("pipeline-plot", "chips-plot", "stages"))
    assert ".Stage" not in page
    assert tilesim.Profile.load(tmp_path).to_dict() == data
    tracks = [
        event["args"].get("name")
        for event in json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    ]
    assert {"Chip 0", "Chip 2", "Links to stage 1"} <= set(tracks)


def test_the_chart_names_fill_drain_and_the_slowest_stage():
    profile = tilesim.estimate(stack(chips=3), torch.ones(1000, 32), options=chip().deviceIterations(1000))
    (axes,) = profile.plot("pipeline").axes
    assert {"fill", "drain", "...", "all stages busy for 998 steps"} <= {
        text.get_text() for text in axes.texts
    }
    assert "slowest stage" in [text.get_text() for text in axes.get_legend().get_texts()]
    assert len(profile.to_dict()["system"]["turns"]) < 40
    assert "2.0/matmul (slowest)" in str(profile)


def test_an_overflow_names_its_chip():
    model = stack(2)
    model.append(tilesim.BeginBlock(torch.nn.Linear(32, 50_000), ipu_id=1))
    with pytest.raises(tilesim.OutOfMemoryError, match=r"Out of memory on tile \d+ \(on chip 1\)"):
        tilesim.inferenceModel(model, sharded())(torch.ones(32))
