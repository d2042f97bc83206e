"""The steps on the CPU are the reference for the tiles, so they are held to torch and to worked numbers."""

import pytest
import torch
from torch import nn

import poptorch
import tilesim
from tilesim import optim


def trained(make, before_step=lambda model, optimizer: None, dtype=torch.float32):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3)).to(dtype)
    optimizer = make([{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 0.003}])
    for _ in range(10):
        optimizer.zero_grad()
        (model(torch.randn(4, 5).to(dtype)) - 1).square().mean().backward()
        before_step(model, optimizer)
        optimizer.step()
    return list(model.parameters())


def stepped(make, weight, *gradients):
    parameter = nn.Parameter(torch.tensor(weight))
    optimizer = make([parameter])
    for gradient in gradients:
        parameter.grad = torch.tensor(gradient)
        optimizer.step()
    return parameter.tolist()


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize(
    ("kind", "shared", "extra"),
    [
        ("SGD", {"weight_decay": 0.1}, {"loss_scaling": 64}),
        ("SGD", {"dampening": 0.5}, {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}, {"loss_scaling": 64}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}, {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}, {"use_combined_accum": True, "velocity_scaling": 8}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}, {"use_combined_accum": True}),
        ("Adam", {}, {}),
        ("Adam", {"weight_decay": 0.1, "betas": (0.5, 0.9), "eps": 1e-3}, {"loss_scaling": 64}),
        ("AdamW", {}, {}),
        ("AdamW", {"weight_decay": 0.5}, {}),
        ("RMSprop", {}, {}),
        ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "alpha": 0.9}, {}),
    ],
)
def test_steps_equal_those_of_torch(kind, shared, extra, maximize):
    shared = {"lr": 0.01, "maximize": maximize, **shared}
    ours = trained(lambda groups: getattr(optim, kind)(groups, **shared, **extra))
    torch.testing.assert_close(ours, trained(lambda groups: getattr(torch.optim, kind)(groups, **shared)))


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW"])
@pytest.mark.parametrize("limit", [0.1, 100])
def test_one_norm_clips_all_groups(kind, limit):
    theirs = trained(
        lambda groups: getattr(torch.optim, kind)(groups, lr=0.05),
        lambda model, _: nn.utils.clip_grad_norm_(model.parameters(), limit),
    )
    ours = trained(lambda groups: getattr(optim, kind)(groups, lr=0.05, max_grad_norm=limit))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("combined", [False, True])
def test_sgd_dampens_the_first_step(combined):
    def make(params):
        return optim.SGD(params, 1, momentum=0.5, dampening=0.75, use_combined_accum=combined)

    assert stepped(make, [10.0], [4.0], [8.0]) == [10 - 1 - 2.5]


@pytest.mark.parametrize("combined", [False, True])
def test_a_new_momentum_acts_at_once(combined):
    weight = nn.Parameter(torch.zeros(()))
    weight.grad = torch.ones(())
    optimizer = optim.SGD([weight], 1, momentum=0.5, use_combined_accum=combined)
    optimizer.step()
    optimizer.param_groups[0]["momentum"] = 0
    optimizer.step()
    assert weight.item() == -2


def test_tensorflows_rmsprop():
    weight = nn.Parameter(torch.zeros(()))
    optimizer = optim.RMSprop([weight], lr=1, alpha=0.5, eps=4, momentum=0.5, use_tf_variant=True)
    weight.grad = torch.tensor(3.0)
    optimizer.step()
    assert weight.item() == -1  # 3 / sqrt((1 + 9) / 2 + 4)
    weight.grad.zero_()
    optimizer.param_groups[0]["lr"] = 100
    optimizer.step()
    assert weight.item() == -1.5


@pytest.mark.parametrize(
    ("weight", "arguments", "expected"),
    [
        ([3.0, 4.0], {}, [2.5, 4]),
        ([3.0, 4.0], {"max_weight_norm": 2}, [2.8, 4]),
        ([0.0, 0.0], {}, [-0.1, 0]),
        ([0.0, 0.0], {"bias_correction": False, "betas": (0.75, 0.75)}, [-0.05, 0]),
        ([0.0, 4.0], {"weight_decay": 1 / 3}, [-0.24, 3.68]),
    ],
)
def test_lamb(weight, arguments, expected):
    arguments = {"lr": 0.1, "weight_decay": 0, **arguments}
    assert stepped(lambda p: optim.LAMB(p, **arguments), weight, [7.0, 0.0]) == pytest.approx(expected)


def test_adamw_keeps_its_bias_correction():
    with pytest.warns(UserWarning, match="changes nothing"):
        ours = trained(lambda groups: optim.AdamW(groups, bias_correction=False))
    torch.testing.assert_close(ours, trained(torch.optim.AdamW))


def test_half_weights_are_updated_in_float():
    ours = [weight.float() for weight in trained(optim.Adam, dtype=torch.half)]
    assert all(weight.isfinite().all() for weight in ours)  # in half, eps would vanish
    torch.testing.assert_close(ours, trained(torch.optim.Adam), atol=3e-3, rtol=0)


@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
def test_a_scheduler_drives_rate_and_momentum(kind):
    def run(package):
        weight = nn.Parameter(torch.ones(3))
        optimizer = getattr(package, kind)([weight], lr=0.1)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
        for _ in range(9):
            optimizer.zero_grad()
            optimizer.step(lambda: weight.square().sum().backward())
            scheduler.step()
        return weight

    torch.testing.assert_close(run(optim), run(torch.optim))


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW", "RMSprop", "LAMB"])
def test_classes_and_defaults(kind):
    ours = getattr(poptorch.optim, kind)
    assert ours is getattr(tilesim.optim, kind)
    assert ours.__bases__ == (optim.Optimizer, getattr(torch.optim, kind, torch.optim.Optimizer))
    optimizer = ours([nn.Parameter(torch.ones(1))], lr=0.5)
    optimizer.add_param_group({"params": nn.Parameter(torch.ones(1)), "weight_decay": None})
    assert all(None not in group.values() for group in optimizer.param_groups)
    variables = optimizer.variable_attrs
    assert (variables.isConstant("lr"), variables.isConstant("loss_scaling")) == (False, True)
    variables.markAsConstant("lr")
    variables.markAsVariable("loss_scaling")
    assert (variables.isConstant("lr"), variables.isConstant("loss_scaling")) == (True, False)
    with pytest.raises(AssertionError, match="Unknown attribute 'rate'"):
        variables.isConstant("rate")


@pytest.mark.parametrize(
    ("kind", "arguments", "error", "message"),
    [
        ("Adam", {"amsgrad": True}, ValueError, "amsgrad"),
        ("SGD", {"differentiable": True}, ValueError, "differentiable"),
        ("SGD", {"nesterov": True}, ValueError, "Nesterov"),
        ("SGD", {"lr": -1}, ValueError, "Invalid learning rate"),
        ("SGD", {"lr": "1e-3"}, ValueError, "must be a number"),
        ("SGD", {"loss_scaling": 0}, ValueError, "loss_scaling"),
        ("AdamW", {"max_grad_norm": 0}, ValueError, "max_grad_norm"),
        ("LAMB", {"betas": (0.9, 1)}, ValueError, "index 1"),
        ("LAMB", {"accum_type": torch.float64}, AssertionError, "accum_type"),
    ],
)
def test_wrong_arguments(kind, arguments, error, message):
    with pytest.raises(error, match=message) as caught:
        getattr(optim, kind)([nn.Parameter(torch.ones(1))], **{"lr": 0.1, **arguments})
    assert isinstance(caught.value, tilesim.Error)


def test_groups_are_checked_too():
    first, second = nn.Linear(1, 1).parameters()
    with pytest.raises(ValueError, match="centered"):
        optim.RMSprop([{"params": first}, {"params": second, "centered": True}])
    with pytest.raises(ValueError, match="amsgrad"):
        optim.Adam([first]).add_param_group({"params": second, "amsgrad": True})
    with pytest.warns(UserWarning, match="velocity_scaling is ignored"):
        optim.SGD([{"params": first, "velocity_scaling": 2}], 0.1)
