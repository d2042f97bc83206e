"""`verify` on a training executor."""

import copy
import warnings
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tilesim
from support import chip
from tilesim.runtime.execution.device import Device
from tilesim.runtime.verification import anchored
from training_support import Deep, accumulating, batch, trainer

pytestmark = pytest.mark.usefixtures("_without_audit")


def around(*layers):
    model = Deep(2)
    model.layers.insert(2, nn.Sequential(*layers))
    return model


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_it_leaves_a_run_as_it_was():
    """The bias before the batch norm has a gradient that is all rounding."""
    model, (x, target) = around(nn.Linear(32, 32), nn.BatchNorm1d(32)), batch(32)
    options = accumulating(2).deviceIterations(2)
    checked, plain = (trainer(copy.deepcopy(model), options, loss_scaling=64) for _ in range(2))
    checked(x, target), plain(x, target)
    checked.model.layers[0].bias.grad = gradient = torch.ones(32)
    result = tilesim.verify(checked, x, target)
    assert (result.ok, result.first_mismatch) == (True, None), result
    assert "8 gradients match" in str(result)
    assert result.profile.to_dict() == checked.profile().to_dict()
    assert [own.grad is gradient for own in checked.model.parameters() if own.grad is not None] == [True]
    with warnings.catch_warnings(action="error"):
        assert checked(x, target) == plain(x, target)
    torch.testing.assert_close(checked.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_a_wrong_backward_pass_is_traced_to_the_first_layer_that_it_reaches():
    class TwoFaced(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(
            lambda _, gradient: gradient * (1.01 if type(gradient) is torch.Tensor else 1)
        )

    result = tilesim.verify(trainer(around(nn.Linear(32, 32), Calling(TwoFaced.apply))), *batch(4))
    assert (result.ok, result.first_mismatch) == (False, "layers.2.0")
    assert "in the backward pass is layers.2.0" in str(result)
    assert "layers.0.weight" in str(result)
    assert "layers.3" not in str(result)


@pytest.mark.parametrize("dtype", [torch.float, torch.half])
def test_a_fault_on_the_tiles_shows_through_loss_scaling(dtype, monkeypatch):
    executor, inputs = trainer(Deep(2).to(dtype), loss_scaling=512), [x.to(dtype) for x in batch(8)]
    result = tilesim.verify(executor, *inputs)
    assert result.ok
    assert result.max_abs_error < (1e-6 if dtype == torch.float else 2e-3)
    write = Device._write

    def faulty_write(device, copy, tensor, replica):
        write(device, copy, tensor * 1.1 if "loss_scaling" in copy.region.buffer.name else tensor, replica)

    monkeypatch.setattr(Device, "_write", faulty_write)
    assert tilesim.verify(executor, *inputs).first_mismatch == "layers.2"
    assert tilesim.verify(executor, *inputs, rtol=0.2, atol=1e-3)


def test_dropout_is_off_for_the_check_and_other_draws_are_refused():
    executor = trainer(around(nn.Dropout()))
    result = tilesim.verify(executor, *batch(4))
    assert result.ok
    assert "Dropout was off on both sides" in str(result)
    assert executor.model.layers[2][0].training
    with pytest.raises(tilesim.Error, match=r"layers\.2\.0 draws random numbers also in eval mode"):
        tilesim.verify(trainer(around(Calling(lambda x: x + torch.rand_like(x)))), *batch(4))


def test_it_starts_from_the_final_loss_and_skips_what_is_not_trained():
    class Marked(Deep):
        def forward(self, x, target):
            y = checkpoint(self.layers[2:], self.layers[:2](x), use_reentrant=True)
            tilesim.identity_loss(3 * nn.functional.l1_loss(y, target) + y.square().mean(), "none")
            return y

    model = Marked(2)
    model.layers[2].bias.requires_grad = False
    assert "3 gradients match" in str(tilesim.verify(trainer(model), *batch(4)))


def test_a_step_that_just_fits_is_checked_although_its_gradients_do_not(monkeypatch):
    model, inputs = Deep(8, 64), batch(1, 64)
    peak = (
        trainer(model, chip(2), torch.optim.SGD)
        .estimate(*inputs)
        .to_dict()["memory"]["fullest_tile"]["bytes"]
    )
    executor = trainer(model, chip(2, tile_bytes=peak + 8 * 1024 - peak % 1024), torch.optim.SGD)
    monkeypatch.setattr(anchored, "priced", repriced := Mock(wraps=anchored.priced))
    assert tilesim.verify(executor, *inputs)
    assert repriced.called
    with pytest.raises(tilesim.OutOfMemoryError):
        tilesim.verify(executor, *batch(512, 64))
    with pytest.raises(tilesim.Error, match="its own options"):
        tilesim.verify(executor, *inputs, options=chip())
