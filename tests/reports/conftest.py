import pytest
import torch
from torch import nn

import tilesim
from support import chip


class Mixed(nn.Module):
    """A parallel group, repeated blocks, a loop, and a name that is markup, a formula and not Latin."""

    def __init__(self, odd_name):
        super().__init__()
        self.left, self.right = nn.Conv2d(4, 8, 3, padding=1), nn.Conv2d(4, 8, 1)
        self.blocks = nn.Sequential(*(nn.Linear(16, 16) for _ in range(3)))
        self.recurrent = nn.GRU(16, 8)
        self.odd_name = odd_name
        self.add_module(odd_name, nn.Linear(8, 4))

    def forward(self, x):
        with tilesim.MultiConv():
            y = self.left(x) + self.right(x)
        return getattr(self, self.odd_name)(self.recurrent(self.blocks(y.flatten(2)))[0])


@pytest.fixture(scope="session")
def odd_name():
    return "=$x^{$</script><blink>слой层"


@pytest.fixture(scope="session")
def report(tmp_path_factory, odd_name):
    """The folder of a report."""
    with torch.no_grad():
        profile = tilesim.estimate(Mixed(odd_name).eval(), torch.ones(5, 4, 4, 4), options=chip(37))
        return profile.save(tmp_path_factory.mktemp("report")).parent


@pytest.fixture
def data(report):
    return tilesim.Profile.load(report).to_dict()
