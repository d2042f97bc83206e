import pytest
import torch
from torch import nn

import tilesim
from support import chip
from tilesim.reports.page import drawn, report_page
from training_support import accumulating, batch, trainer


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


@pytest.fixture(scope="session")
def training_report(tmp_path_factory):
    """Of two steps, each of four micro-batches, with recomputation. It has no advice, which takes long."""
    options = accumulating(4).deviceIterations(2)
    options.Training.enableRecomputation(True)
    data = trainer(options=options).estimate(*batch(8 * 64)).to_dict()
    return tilesim.Profile(data).save(tmp_path_factory.mktemp("training")).parent


@pytest.fixture(scope="session")
def page_of(report):
    pictures = drawn(tilesim.Profile.load(report).to_dict())
    return lambda data: report_page(data, pictures)
