"""A few of the graphs that `make random-graphs` draws."""

import pytest
import torch

from random_graphs.case import Model
from random_graphs.generator import case_of


@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph_agrees_with_torch(seed):
    case = case_of(seed)
    print(case)
    case.check()


@pytest.mark.parametrize("seed", range(15))
def test_a_random_graph_has_torchs_gradients(seed):
    case = case_of(seed, trains=True)
    print(case)
    case.check()


def test_a_seed_gives_the_same_graph_again():
    first = case_of(3)
    torch.manual_seed(1)
    again = case_of(3)
    assert str(first) == str(again) != str(case_of(4))
    torch.testing.assert_close(
        (first.calls, Model(first).state_dict()), (again.calls, Model(again).state_dict()), rtol=0, atol=0
    )
