"""The optimizers on the tiles, against the same ones on the CPU."""

import copy
import io
from functools import partial

import pytest
import torch
from torch import nn

import tilesim
from support import chip
from tilesim import optim
from training_support import Trained, Twins, accumulating, batches, perceptron, step_on_cpu

OPTIMIZERS = {
    "torch sgd": partial(torch.optim.SGD, lr=0.1, weight_decay=0.1),
    "torch dampened": partial(torch.optim.SGD, lr=0.1, momentum=0.8, dampening=0.3, weight_decay=0.1),
    "torch nesterov": partial(torch.optim.SGD, lr=0.1, momentum=0.8, nesterov=True, maximize=True),
    "torch adam": partial(
        torch.optim.Adam, lr=torch.tensor(0.02), betas=(0.0, 0.9), eps=1e-4, weight_decay=0.1
    ),
    "torch decoupled": partial(
        torch.optim.Adam, lr=0.02, eps=1e-4, weight_decay=0.1, decoupled_weight_decay=True
    ),
    "torch adamw": partial(torch.optim.AdamW, lr=0.02, eps=1e-4, maximize=True),
    "torch rmsprop": partial(torch.optim.RMSprop, eps=1e-4, momentum=0.5, centered=True, weight_decay=0.1),
    "sgd": partial(optim.SGD, lr=0.1, momentum=0.8, dampening=0.3, loss_scaling=64),
    "clipped sgd": partial(optim.SGD, lr=0.1, max_grad_norm=0.3, loss_scaling=8),
    "combined sgd": partial(
        optim.SGD,
        lr=0.1,
        momentum=0.8,
        dampening=0.2,
        weight_decay=0.1,
        loss_scaling=4,
        velocity_scaling=16,
        use_combined_accum=True,
    ),
    "combined nesterov": partial(optim.SGD, lr=0.1, momentum=0.8, nesterov=True, use_combined_accum=True),
    "adam": partial(optim.Adam, lr=0.02, eps=1e-4, weight_decay=0.1, max_grad_norm=0.5),
    "adamw": partial(optim.AdamW, lr=0.02, eps=1e-4, loss_scaling=1024),
    "lamb": partial(optim.LAMB, lr=0.05, eps=1e-4, max_weight_norm=1.0),
    "uncorrected lamb": partial(optim.LAMB, lr=0.05, eps=1e-4, bias_correction=False),
    "rmsprop": partial(optim.RMSprop, lr=0.01, eps=1e-4),
    "tf rmsprop": partial(optim.RMSprop, lr=0.05, eps=1e-3, momentum=0.5, centered=True, use_tf_variant=True),
}


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_equal_the_cpus(name, parts):
    Twins(perceptron(), OPTIMIZERS[name], accumulating(parts)).train().check()


@pytest.mark.parametrize("name", ["sgd", "combined sgd", "torch rmsprop"])
def test_summed_and_running_accumulation(name):
    summed, running = accumulating(2), accumulating(3)
    summed.Training.accumulationAndReplicationReductionType(tilesim.ReductionType.Sum)
    running.Training.setMeanAccumulationAndReplicationReductionStrategy(tilesim.MeanReductionStrategy.Running)
    for options in (summed, running):
        Twins(perceptron(), OPTIMIZERS[name], options).train().check()


@pytest.mark.parametrize("kind", [torch.optim.AdamW, optim.LAMB, partial(torch.optim.SGD, momentum=0.5)])
def test_groups_and_a_scheduler_need_no_compile(kind):
    def grouped(parameters):
        first, *others = parameters
        return kind([{"params": [first], "lr": 0.05, "weight_decay": 0.0}, {"params": others}], lr=0.01)

    twins = Twins(perceptron(), grouped).train()
    profile = twins.executor.profile()
    schedules = [
        torch.optim.lr_scheduler.OneCycleLR(o, 0.05, 9) for o in (twins.optimizer, twins.twin_optimizer)
    ]
    for batch in batches():
        for optimizer in (twins.optimizer, twins.twin_optimizer):
            optimizer.param_groups[0]["weight_decay"] += 0.1
        twins.executor.setOptimizer(twins.optimizer)
        twins.train([batch])
        for schedule in schedules:
            schedule.step()
    assert twins.check(1e-4).executor.profile() is profile


@pytest.mark.parametrize("name", ["sgd", "combined sgd"])
def test_scales_may_change_in_mid_run(name):
    twins = Twins(perceptron(), OPTIMIZERS[name], accumulating(2)).train()
    twins.optimizer.loss_scaling, twins.optimizer.param_groups[0]["velocity_scaling"] = 3.0, 5.0
    twins.executor.setOptimizer(twins.optimizer)
    twins.train().check()


def test_a_new_optimizer_without_state_keeps_the_moments():
    twins = Twins(perceptron()).train()
    twins.executor.setOptimizer(torch.optim.AdamW(twins.model.parameters(), 0.005, eps=1e-4))
    twins.twin_optimizer.param_groups[0]["lr"] = 0.005
    twins.train().check()


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (optim.Adam, "another kind"),
        (partial(optim.SGD, momentum=0.9), "momentum"),
        (partial(optim.SGD, max_grad_norm=1.0), "max_grad_norm"),
        (partial(optim.SGD, accum_type=torch.half), "accum_type"),
    ],
)
def test_what_would_change_the_program_is_refused_until_destroy(other, cause):
    twins = Twins(perceptron(), partial(optim.SGD, lr=0.1)).train()
    with pytest.raises(ValueError, match=f"is already compiled.*{cause}"):
        twins.executor.setOptimizer(other(twins.model.parameters(), lr=0.01))
    twins.train().executor.destroy()
    twins.executor.setOptimizer(other(twins.model.parameters(), lr=0.01))
    twins.twin_optimizer = other(twins.twin.parameters(), lr=0.01)
    twins.train().check(1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (torch.optim.Adagrad, "Unsupported optimizer type Adagrad"),
        (partial(torch.optim.Adam, amsgrad=True), "amsgrad"),
        (partial(torch.optim.SGD, differentiable=True), "differentiable"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(make, message):
    model = perceptron()
    with pytest.raises(tilesim.Error, match=message):
        tilesim.trainingModel(model, chip(), make(model.parameters()))


def test_a_rate_that_is_no_number_changes_nothing():
    twins = Twins(perceptron()).train()
    twins.optimizer.param_groups[0]["lr"] = float("nan")
    with pytest.raises(tilesim.Error, match="lr must be a number"):
        twins.executor.setOptimizer(twins.optimizer)
    twins.train().check()


def test_python_code_of_an_optimizer_is_warned_of():
    class Own(torch.optim.SGD):
        pass

    model = perceptron()
    with pytest.warns(UserWarning, match="does not run Python optimizer code"):
        tilesim.trainingModel(model, chip(), Own(model.parameters()))


@pytest.mark.parametrize(
    "name", ["torch dampened", "torch adamw", "torch rmsprop", "sgd", "combined sgd", "lamb"]
)
@pytest.mark.parametrize("loads_first", [False, True])
def test_state_dict_equals_the_cpus_and_resumes_a_run(name, loads_first):
    twins, file = Twins(perceptron(), OPTIMIZERS[name]).train(), io.BytesIO()
    state = twins.optimizer.state_dict()
    torch.testing.assert_close(
        state["state"], twins.twin_optimizer.state_dict()["state"], rtol=1e-4, atol=1e-5
    )
    torch.save((twins.model.state_dict(), state), file)
    weights, state = torch.load(io.BytesIO(file.getvalue()))

    twins.model = perceptron()
    twins.model.load_state_dict(weights)
    optimizer = OPTIMIZERS[name](twins.model.parameters())
    if loads_first:
        optimizer.load_state_dict(state)
    twins.executor = tilesim.trainingModel(twins.model, chip(), optimizer)
    if not loads_first:
        twins.executor.compile(*batches()[0])
        optimizer.load_state_dict(state)
    twins.train().check()


def test_loading_an_earlier_state_takes_the_tiles_back():
    twins = Twins(perceptron())
    empty = copy.deepcopy(twins.optimizer.state_dict())
    twins.train()
    for optimizer in (twins.optimizer, twins.twin_optimizer):
        optimizer.load_state_dict(copy.deepcopy(empty))
    twins.train().check()


def test_training_passes_between_the_cpu_and_the_tiles():
    twins = Twins(perceptron())
    for _ in range(2):
        batch = batches()[0]
        step_on_cpu(twins.model, twins.optimizer, batch)
        step_on_cpu(twins.twin, twins.twin_optimizer, batch)
        twins.train().executor.destroy()
    twins.check()


def test_the_float_state_of_a_half_model_survives_loading():
    model, (x, labels) = perceptron().half(), batches()[0]
    optimizer = torch.optim.Adam(model.parameters())
    tilesim.trainingModel(model, chip(), optimizer)(x.half() / 100, labels)
    saved = copy.deepcopy(optimizer.state_dict())
    optimizer.load_state_dict(saved)
    torch.testing.assert_close(optimizer.state_dict()["state"], saved["state"], rtol=0, atol=0)
    assert saved["state"][0]["exp_avg_sq"].dtype == torch.float


def test_a_weight_steps_only_in_the_calls_that_use_it():
    model = Trained(lambda m, x, second: (m.b if second else m.a)(x), a=nn.Linear(5, 2), b=nn.Linear(5, 2))
    twins = Twins(model)
    for second in (False, False, True, False, True):
        x = torch.randn(4, 5)
        twins.executor(x, second)
        twins.twin_optimizer.zero_grad()
        with torch.enable_grad():
            twins.twin(x, second)[-1].backward()
        twins.twin_optimizer.step()
    twins.check()


def test_parameters_that_the_optimizer_lacks_stay_as_they_are():
    twins = Twins(perceptron(), lambda own: torch.optim.SGD(list(own)[2:], 0.1))
    with pytest.warns(UserWarning, match="lacks layers.0.weight and 1 more"):
        twins.train().check()


def test_an_optimizer_of_another_model_is_an_error():
    with pytest.raises(tilesim.Error, match="none of the optimizer's parameters"):
        tilesim.trainingModel(perceptron(), chip(), torch.optim.SGD(perceptron().parameters()))(*batches()[0])


@pytest.mark.filterwarnings("ignore:The loss depends on")
def test_a_tensor_of_the_optimizer_that_is_not_the_models_is_an_error():
    outer = torch.ones(2, requires_grad=True)
    model = Trained(lambda m, x: m.a(x) * outer, a=nn.Linear(5, 2))
    with pytest.raises(tilesim.Error, match="none of its parameters"):
        tilesim.trainingModel(model, chip(), torch.optim.SGD([*model.parameters(), outer]))(torch.ones(1, 5))


def test_a_frozen_velocity_survives_a_change_of_scale():
    twins = Twins(perceptron(), OPTIMIZERS["sgd"]).train()
    for is_trained in (False, True):
        for model in (twins.model, twins.twin):
            model.layers[0].requires_grad_(is_trained)
        twins.train().optimizer.loss_scaling = 1.0
        twins.executor.setOptimizer(twins.optimizer)
        twins.train()
    twins.check()


@pytest.mark.parametrize("name", ["torch adamw", "adamw"])
def test_a_step_on_the_cpu_and_a_copy_have_the_state(name):
    twins, batch = Twins(perceptron(), OPTIMIZERS[name]).train(), batches()[0]
    assert copy.deepcopy(twins.optimizer).state_dict()["state"][0]["step"] == 3
    twins.train()
    step_on_cpu(twins.model, twins.optimizer, batch)
    step_on_cpu(twins.twin, twins.twin_optimizer, batch)
    twins.executor.copyWeightsToDevice()
    twins.train().check()


@pytest.mark.parametrize("classes", [3, 4])
def test_a_new_layer_starts_without_moments(classes):
    twins = Twins(perceptron()).train()
    twins.executor.destroy()
    twins.model.layers[2] = nn.Linear(9, classes)
    twins.twin.layers[2] = copy.deepcopy(twins.model.layers[2])
    twins.executor.setOptimizer(OPTIMIZERS["torch adamw"](twins.model.parameters()))
    twins.twin_optimizer = OPTIMIZERS["torch adamw"](twins.twin.parameters())
    twins.train().check()


def test_step_hooks_are_warned_of():
    twins = Twins(perceptron())
    twins.optimizer.register_step_post_hook(lambda *_: None)
    with pytest.warns(UserWarning, match="step hooks do not run"):
        twins.train()
