import torch
from torch import nn

import tilesim
from support import chip, small_cnn
from tilesim.runtime.device import Device


def test_a_match_leaves_the_model_and_its_input_alone():
    model, x = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(3)), torch.randn(4, 3)
    before = x.clone()
    result = tilesim.verify(model, x, options=chip())
    assert (result.ok, result.first_mismatch, result.profile.fits) == (True, None, True)
    assert result.max_abs_error < 1e-5
    assert torch.equal(x, before)
    assert model[1].num_batches_tracked == 0


def test_a_fault_on_the_tiles_is_traced_to_its_layer(monkeypatch):
    write = Device._write

    def faulty_write(device, copy, tensor, replica):
        write(device, copy, tensor * 1.5 if copy.region.buffer.name == "4.weight" else tensor, replica)

    monkeypatch.setattr(Device, "_write", faulty_write)
    result = tilesim.verify(*small_cnn(), options=chip())
    assert (result.ok, result.first_mismatch) == (False, "4")
    assert result.max_abs_error > 1e-3
    assert "first layer to diverge is 4" in str(result)


def test_a_layer_that_behaves_otherwise_when_captured_is_named():
    class TwoFaced(nn.Module):
        def forward(self, x):
            return x * (2 if torch.compiler.is_exporting() else 3)

    result = tilesim.verify(
        nn.Sequential(nn.Linear(3, 3), TwoFaced(), nn.Tanh()), torch.randn(2, 3), options=chip()
    )
    assert (result.ok, result.first_mismatch) == (False, "1")


def test_nans_must_agree():
    assert tilesim.verify(torch.log, torch.tensor([-1.0, 0, 1]), options=chip()).max_abs_error == 0
