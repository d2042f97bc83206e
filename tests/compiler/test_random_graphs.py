"""A few of the graphs that `make random-graphs` draws."""

import pytest
import torch

from random_graphs.generator import case_of
from random_graphs.outcomes import kinds_of


@pytest.mark.parametrize("seed", range(24))
def test_a_random_graph_agrees_with_torch(seed):
    case = case_of(seed)
    print(case)
    kinds_of(case)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph_has_torchs_gradients(seed):
    case = case_of(seed, trains=True)
    print(case)
    kinds_of(case)


def test_a_seed_gives_the_same_graph_again():
    first = case_of(3)
    torch.manual_seed(1)
    again = case_of(3)
    assert str(first) == str(again) != str(case_of(4))
    torch.testing.assert_close(
        (first.calls, first.model().state_dict()), (again.calls, again.model().state_dict()), rtol=0, atol=0
    )
