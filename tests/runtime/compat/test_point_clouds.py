import math
from itertools import pairwise

import pytest
import torch

import poptorch
from support import check, chip


def farthest(points, first, count):
    chosen = [first]
    while len(chosen) < count:
        chosen.append(int(torch.cdist(points, points[chosen]).amin(1).argmax()))
    return chosen


@pytest.mark.parametrize("random_start", [False, True])
@pytest.mark.parametrize(
    ("ptr", "ratio"), [([0, 12], 0.5), ([0, 7, 8, 12], 0.6), ([0, 3, 12], 1.0), ([0, 5, 12], 0.1)]
)
def test_farthest_point_sampling(ptr, ratio, random_start):
    points = torch.randn(12, 3)
    executor = poptorch.inferenceModel(lambda x: poptorch.fps(x, ptr, ratio, random_start), chip())
    counts = [math.ceil(ratio * (end - start)) for start, end in pairwise(ptr)]
    for (start, end), found in zip(pairwise(ptr), executor(points).split(counts), strict=True):
        own = (found - start).tolist()
        assert own == farthest(points[start:end], own[0] if random_start else 0, len(own))


def test_nearest():
    x, y = torch.randn(9, 2), torch.randn(5, 2)
    assert torch.equal(check(poptorch.nearest, x, y)(x, y), torch.cdist(x, y).argmin(1))
    expected = torch.cat([torch.cdist(x[:4], y[:2]).argmin(1), 2 + torch.cdist(x[4:], y[2:]).argmin(1)])
    inputs = x, y, torch.tensor([0] * 4 + [1] * 5)
    executor = check(lambda *args: poptorch.nearest(*args, [0, 0, 1, 1, 1]), *inputs)
    assert torch.equal(executor(*inputs), expected)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: poptorch.fps(x, [0, 3]), "rises from 0 to 4"),
        (lambda x: poptorch.fps(x, [0, 4], 1.5), "ratio"),
        (lambda x: poptorch.nearest(x, x.T), "coordinates"),
        (lambda x: poptorch.nearest(x, x, [0]), "batch_x"),
    ],
)
def test_wrong_arguments(use, message):
    with pytest.raises(poptorch.Error, match=message):
        use(torch.ones(4, 2))
