"""Saving, loading and copying an optimizer, as an executor and a user see it."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn

import tilesim
from tilesim import optim


def made(kind=optim.Adam, dtype=torch.float32, steps=0, bound=True, **arguments):
    torch.manual_seed(0)
    model = nn.Linear(3, 2).to(dtype)
    optimizer = kind(model.parameters(), **{"lr": 0.1, **arguments})
    if bound:
        bind(model, optimizer)
    train(model, optimizer, steps)
    return model, optimizer


def bind(model, optimizer):
    optimizer._bind({parameter: name for name, parameter in model.named_parameters()})


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(3, dtype=model.bias.dtype)).square().sum().backward()
        optimizer.step()


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.half])
@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (optim.SGD, {"momentum": 0.9, "loss_scaling": 3}),
        (optim.SGD, {"momentum": 0.9, "use_combined_accum": True, "velocity_scaling": 3, "weight_decay": 1}),
        (optim.AdamW, {"first_order_momentum_accum_type": torch.half, "max_grad_norm": 0.1}),
        (optim.LAMB, {"bias_correction": False}),
        (optim.RMSprop, {"momentum": 0.5, "centered": True, "use_tf_variant": True}),
    ],
)
def test_a_loaded_run_continues_identically(kind, arguments, dtype, bound):
    model, optimizer = made(kind, dtype, steps=3, **arguments)
    file = io.BytesIO()
    torch.save([model.state_dict(), optimizer.state_dict()], file)
    file.seek(0)
    other_model, other = made(kind, dtype, bound=bound, lr=7)
    for owner, saved in zip([other_model, other], torch.load(file), strict=True):
        owner.load_state_dict(saved)
    bind(other_model, other)
    torch.testing.assert_close(other.state_dict()["state"], optimizer.state_dict()["state"], rtol=0, atol=0)
    train(model, optimizer, 3)
    train(other_model, other, 3)
    assert torch.equal(model.weight, other_model.weight)


def test_popart_names():
    saved = made(bound=False)[1].state_dict()
    assert (saved["ipu_state"], saved["ipu_param"]) == (None, None)
    saved = made(weight_decay=0.25)[1].state_dict()
    prefixes = ("Accl1", "Accl2", "Step")
    assert set(saved["ipu_state"]) == {f"{x}___{name}" for x in prefixes for name in ("weight", "bias")}
    assert saved["ipu_param"]["weightDecay___specific___bias"] == 0.25
    saved = made(optim.SGD, lr=0.5, loss_scaling=4, weight_decay=0.5)[1].state_dict()
    assert saved["ipu_state"] == {}
    assert saved["ipu_param"]["lossScaling_FLOAT"] == 4
    assert saved["ipu_param"]["scaledLearningRate0___specific___bias"] == 0.125
    assert saved["ipu_param"]["weightDecayScaleFactor0___specific___bias"] == 0.75


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize(
    ("arguments", "key", "scale"),
    [({}, "Accl1___bias", 4), ({"use_combined_accum": True, "velocity_scaling": 8}, "Accl___bias", 8)],
)
def test_scaled_entries_win_over_state(arguments, key, scale, bound):
    model, optimizer = made(optim.SGD, steps=2, momentum=0.9, loss_scaling=4, **arguments)
    saved = optimizer.state_dict()
    assert torch.equal(saved["ipu_state"][key], scale * optimizer.state[model.bias]["momentum_buffer"])
    saved["ipu_state"][key].fill_(scale)

    model, optimizer = made(optim.SGD, bound=bound)
    seen = []
    optimizer.register_load_state_dict_post_hook(
        lambda o: seen.append(o.state[model.bias]["momentum_buffer"])
    )
    optimizer.load_state_dict(saved)
    optimizer.loss_scaling = 1024
    bind(model, optimizer)
    assert seen[-1].tolist() == [1, 1]


def test_missing_entries_keep_the_values_on_the_device():
    model, optimizer = made(steps=2)
    saved = {**optimizer.state_dict(), "state": {}}
    del saved["ipu_state"]["Accl1___bias"]
    saved["ipu_state"]["lossScaleUpdateFactor"] = torch.tensor(0.5)
    train(model, optimizer, 1)
    with optimizer.register_state_dict_pre_hook(lambda o: o.state[model.bias].update(exp_avg=torch.ones(2))):
        optimizer.load_state_dict(saved)
    assert optimizer.state[model.bias]["exp_avg"].tolist() == [1, 1]
    assert optimizer.state[model.bias]["step"] == 2
    assert optimizer.state["loss_scale_factor"] == 0.5
    assert optimizer.state_dict()["ipu_state"]["lossScaleUpdateFactor"] == 0.5


def test_a_wrong_state_changes_nothing():
    model, optimizer = made(steps=2)
    misshapen = made(lr=9)[1].state_dict()
    misshapen["ipu_state"]["Accl2___bias"] = torch.ones(5)
    for saved, error, message in [
        (torch.optim.Adam(model.parameters()).state_dict(), RuntimeError, "Only IPU optimizer states"),
        (made(optim.SGD)[1].state_dict(), RuntimeError, "another kind"),
        (optim.Adam([model.bias]).state_dict(), ValueError, r"sizes \[1\]"),
        (misshapen, ValueError, r"Accl2___bias has the shape \(5,\)"),
    ]:
        with pytest.raises(error, match=message) as caught:
            optimizer.load_state_dict(saved)
        assert isinstance(caught.value, tilesim.Error)
        assert (optimizer.param_groups[0]["lr"], optimizer.state[model.weight]["step"]) == (0.1, 2)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_latest_state_and_all_attributes(duplicate):
    model, optimizer = made(steps=1, loss_scaling=8, accum_type=torch.half)
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    optimizer.register_state_dict_pre_hook(lambda o: o.state[model.bias].update(step=torch.tensor(5.0)))
    other = duplicate(optimizer)
    assert (other.loss_scaling, other.accum_type) == (8, torch.half)
    assert other.state_dict()["ipu_state"]["Step___bias"] == 5
    other.variable_attrs.markAsConstant("lr")
    assert not optimizer.variable_attrs.isConstant("lr")
    assert other.step.__self__ is other
