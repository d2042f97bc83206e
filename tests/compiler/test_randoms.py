"""Random ops cannot equal torch's, so their distributions and their seeds are tested."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tilesim
from support import chip

COUNT = 20_000
DRAWS = {
    "rand": torch.rand_like,
    "half": lambda x: torch.rand(COUNT, dtype=torch.half),
    "randn": lambda x: torch.randn(COUNT) * 2,
    "uniform": lambda x: x.clone().uniform_(-3, 5),
    "normal": lambda x: torch.normal(x, 3.0),
    "exponential": lambda x: x.clone().exponential_(2),
    "randint": lambda x: torch.randint(-2, 7, (COUNT,)),
    "bernoulli": torch.bernoulli,
    "dropout": lambda x: F.dropout(x, 0.2),
    "rrelu": lambda x: F.rrelu(-x, training=True),
    "with_replacement": lambda x: torch.multinomial(x[:5] * torch.arange(5), COUNT, True),
    "one_of_each_row": lambda x: torch.multinomial(x[:, None] * torch.arange(5), 1),
}


@pytest.mark.filterwarnings("ignore:.*training mode")
@pytest.mark.parametrize("name", DRAWS)
def test_distribution(name):
    x = torch.full((COUNT,), 0.3)
    actual, expected = tilesim.inferenceModel(DRAWS[name], chip())(x), DRAWS[name](x)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    # The two-sample Kolmogorov-Smirnov test, at a level of about one in a million.
    actual, expected = (values.flatten().float().sort().values for values in (actual, expected))
    below = [torch.searchsorted(values, expected + 1e-6) for values in (actual, expected)]
    assert (below[0] - below[1]).abs().max() / COUNT < 2.7 * (2 / COUNT) ** 0.5


def test_each_draw_differs_and_a_seed_repeats_them_on_any_number_of_threads():
    def model(x):
        looped = tilesim.for_loop(2, lambda a, b: (b, torch.rand(50)), [x, x])
        return torch.stack([torch.rand(50), torch.rand(50), torch.randperm(50), *looped])

    def draws(seed, threads):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        executor = tilesim.inferenceModel(model, chip().randomSeed(seed))
        both = torch.cat([executor(torch.zeros(50)), executor(torch.zeros(50))])
        torch.set_num_threads(before)
        return both

    first = draws(1, 1)
    assert torch.equal(first, draws(1, 3))
    assert len(torch.cat([first, draws(2, 1)]).unique(dim=0)) == 20
    assert first[2].sort().values.tolist() == list(range(50))


def test_a_model_left_in_training_mode_is_pointed_out():
    with (
        pytest.warns(UserWarning, match=r"model\.eval"),
        pytest.raises(tilesim.Error, match="cannot be compared"),
    ):
        tilesim.verify(nn.Dropout(), torch.ones(5), options=chip())
