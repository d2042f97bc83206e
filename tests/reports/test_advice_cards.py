"""What a card of advice says must suit the model that it is about."""

import torch
from torch import nn

import tilesim
from support import chip, figures


def card(title, model, *inputs, options):
    advice = tilesim.estimate(model, *inputs, options=options).advice()
    return next(tip for tip in advice if title in tip["title"])


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.project = nn.Embedding(50, 64), nn.Linear(64, 256)

    def forward(self, ids, mask):
        return self.project(self.embed(ids)) * mask


def test_the_code_of_a_card_runs_and_gives_what_it_promises():
    for title in ("float16", "batch"):
        model, ids, mask = Tokens(), torch.ones(2, 16, dtype=torch.long), torch.ones(2, 16, 1)
        tip = card(title, model, ids, mask, options=chip(16))
        names = {"torch": torch, "model": model, "ids": ids, "mask": mask}
        exec("\n".join(tip["code"]), names)
        after = figures(model, names["ids"], names["mask"], options=chip(16))
        assert after["cycles"]["total"] == tip["result"]["cycles"]


def test_inputs_inside_containers_are_left_to_a_comment():
    state = torch.ones(1, 2, 64), torch.ones(1, 2, 64)
    tip = card("float16", nn.LSTM(64, 64), torch.ones(8, 2, 64), state, options=chip(4))
    assert tip["code"] == ["model.half()  # and each floating-point input"]


class Branches(nn.ModuleList):
    def forward(self, x):
        with tilesim.MultiConv():
            return [conv(x) for conv in self]


def test_a_parallel_group_has_the_utilisation_of_its_row_in_the_table():
    model, x = Branches(nn.Conv2d(16, 16, 3) for _ in range(3)), torch.ones(1, 16, 8, 8)
    [group] = [op for op in figures(model, x, options=chip(48))["ops"] if op["macs"]]
    assert group["plan"]["type"] == "parallel"
    assert f"reach {group['utilisation']:.0%} of" in card("batch", model, x, options=chip(48))["text"]


def test_splitting_the_batch_comes_with_its_condition():
    tip = card("in parts", lambda x: (x @ x.T) @ x, torch.ones(512, 16), options=chip(4, tile_bytes=2**17))
    assert "independent samples" in tip["text"]


def test_weights_are_not_blamed_for_a_large_image():
    model, x = nn.Conv2d(4, 4, 1), torch.ones(1, 4, 256, 256)
    tip = card("Model a chip", model, x, options=chip(4, tile_bytes=2**17))
    assert "activations" in tip["text"]
    assert not {"weight", "bias"} & set(tip["layers"])


def test_narrow_types_are_advised_only_where_the_bytes_take_the_time():
    small, large = (card("host", torch.relu, torch.ones(n), options=chip(16)) for n in (4, 2**17))
    assert "fewer bytes would help little" in small["text"]
    assert "narrow types" in large["text"]


def test_the_summary_tells_observations_from_checked_changes():
    profile = tilesim.estimate(torch.relu, torch.ones(4), options=chip(16))
    profile.advice()
    assert "host (an observation, not checked)" in str(profile)
