import pytest
import torch
from torch import nn

import tilesim
from language_support import language_model
from support import chip, stack
from system_support import location, staged, system
from training_support import accumulating, batch, batches, trainer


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
def everything():
    """A pipeline that trains, with groups, replicas and off-chip memory."""
    options = system(6, replicas=2, group=2, Optimizer=location(sharded=True))
    model = staged()
    return tilesim.trainingModel(model, options, torch.optim.Adam(model.parameters())).estimate(
        *batches(1, 24)[0]
    )


@pytest.fixture(scope="session")
def profiles(report, training_report, everything):
    """The data of each kind of run."""

    def choose(x):
        return torch.cond(x.sum() > 0, lambda a: (a @ a).sin(), lambda a: a.cumsum(0), (x,))

    made = {
        "plain": tilesim.Profile.load(report),
        "training": tilesim.Profile.load(training_report),
        "pipeline": tilesim.estimate(stack(chips=3), torch.ones(50, 32), options=chip().deviceIterations(50)),
        "system": everything,
        "generation": tilesim.estimate_generation(
            language_model(), 1, 20, 5, options=chip(16).setTensorParallel(2)
        ),
        "branch": tilesim.estimate(choose, torch.ones(16, 16), options=chip()),
        "overflow": tilesim.estimate(stack(), torch.ones(300, 32), options=chip(2, tile_bytes=2**16)),
        "empty": tilesim.estimate(lambda: None, options=chip(4)),
    }
    return {name: profile.to_dict() for name, profile in made.items()}
