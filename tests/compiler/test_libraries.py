"""An error inside an installed library also names the user's line, and the ways around it work."""

import runpy

import pytest
import torch
from torch import nn

import tilesim
from support import check, chip, line_of

LIBRARY = """
import torch

def inverse(x):
    return torch.linalg.inv(x)

def positives(x):
    return x[x > 0]

def largest(x):
    return x / x.max().item()

def own_op(x):
    return torch.ops.test_libraries.traced(x)

def wrapper(name):
    return lambda x: globals()[name](x)
"""


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x * 2) + 1


@pytest.fixture
def wrapper(tmp_path):
    (path := tmp_path / "site-packages" / "library.py").parent.mkdir()
    path.write_text(LIBRARY)
    return runpy.run_path(str(path))["wrapper"]


@pytest.mark.parametrize("name", ["inverse", "positives", "largest"])
def test_the_error_names_both_lines_and_the_ways_around(name, wrapper):
    with pytest.raises(tilesim.Error) as caught:
        tilesim.estimate(Net(wrapper(name)), torch.eye(3), options=chip())
    for part in ("library.py:", f"(called from {line_of(Net, 'x * 2')})", "tilesim.CPU(", "torch.compile("):
        assert part in str(caught.value)


def test_the_ways_around_work(wrapper):
    x, inverse = torch.eye(3), wrapper("inverse")
    check(Net(tilesim.CPU(lambda x: torch.linalg.inv_ex(x).inverse, "inverse")), x)
    compiled = torch.compile(Net(torch.compiler.disable(inverse)), backend="tilesim", options=chip())
    torch.testing.assert_close(compiled(x), Net(inverse)(x))


def test_so_does_an_op_that_runs_only_on_real_values():
    @torch.library.custom_op("test_libraries::opaque", mutates_args=())
    def opaque(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(x.numpy() + 1)

    library = torch.library.Library("test_libraries", "FRAGMENT")
    library.define("plain(Tensor x) -> Tensor")
    library.impl("plain", lambda x: torch.from_numpy(x.numpy() + 1), "CPU")
    for name, op in {"opaque": opaque, "plain": torch.ops.test_libraries.plain}.items():
        with pytest.raises(tilesim.UnsupportedOpError, match=r"tilesim\.CPU\(") as caught:
            tilesim.estimate(Net(op), torch.eye(3), options=chip())
        assert f"test_libraries::{name} at {line_of(Net, 'x * 2')}" in str(caught.value)


def test_so_does_such_an_op_in_a_trace(wrapper):
    library = torch.library.Library("test_libraries", "FRAGMENT")
    library.define("traced(Tensor x) -> Tensor")
    library.impl("traced", lambda x: torch.from_numpy(x.numpy() + 1), "CPU")
    with pytest.raises(tilesim.UnsupportedOpError, match=r"tilesim\.CPU\(") as caught:
        tilesim.estimate(torch.jit.trace(Net(wrapper("own_op")), torch.eye(3)), torch.eye(3), options=chip())
    assert f"(called from {line_of(Net, 'x * 2')})" in str(caught.value)


@pytest.mark.parametrize("route", ["compiled", "traced"])
def test_a_replayed_op_keeps_the_users_line(route, wrapper):
    model, x = Net(wrapper("inverse")), torch.eye(3)
    if route == "compiled":
        run = torch.compile(model, backend="tilesim", options=chip())
    else:
        run = tilesim.inferenceModel(torch.jit.trace(model, x), chip())
    with pytest.raises(tilesim.UnsupportedOpError) as caught:
        run(x)
    assert f"(called from {line_of(Net, 'x * 2')})" in str(caught.value)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_compressed_sparse_weight_is_refused():
    layer = nn.Linear(3, 3)
    layer.weight = nn.Parameter(torch.eye(3).to_sparse_csr())
    with pytest.raises(tilesim.Error, match="no sparse tensors such as weight"):
        tilesim.estimate(layer, torch.eye(3))
