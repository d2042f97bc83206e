"""The user's model shows what the tiles have trained, and no training is lost."""

import _thread
import copy
import gc
import io
import pickle
import signal

import pytest
import torch
from torch import nn

import tilesim
from support import chip
from tilesim.simulator.chip import Chips
from training_support import Twins, accumulating, batches, perceptron, step_on_cpu, with_batch_norm


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


READS = {
    "forward": lambda m: m.eval()(torch.ones(2, 5)),
    "state_dict": lambda m: m.state_dict(),
    "list": lambda m: torch.tensor(m.layers[3].bias.tolist()),
    "data": lambda m: m.layers[0].weight.data,
    "buffer": lambda m: m.layers[1].running_var + 0,
    "in a list": lambda m: torch.cat([x.flatten() for x in m.parameters()]),
    "as a keyword": lambda m: torch.add(torch.ones(()), other=m.layers[3].bias),
    "copy": lambda m: copy.deepcopy(m).state_dict(),
    "pickle": lambda m: saved_and_loaded(m).state_dict(),
    "converted": lambda m: m.double().state_dict(),
    "script": lambda m: torch.jit.script(m.layers).eval()(torch.ones(2, 5)),
    "compile": lambda m: torch.compile(m.layers.eval(), backend="eager")(torch.ones(2, 5)),
}


@pytest.mark.parametrize("name", READS)
def test_any_read_shows_the_trained_weights(name):
    twins = Twins(with_batch_norm()).train()
    torch.testing.assert_close(READS[name](twins.model), READS[name](twins.twin), rtol=1e-4, atol=1e-4)
    assert {type(x) for x in twins.model.parameters()} == {nn.Parameter}


def test_weights_are_fetched_once_and_only_for_their_values():
    twins, copies = Twins(perceptron()), []
    real = twins.executor.copyWeightsToHost
    twins.executor.copyWeightsToHost = lambda: copies.append(real())
    twins.train().optimizer.zero_grad()
    assert [(x.shape, x.grad, x.requires_grad) for x in twins.train().model.parameters()][-1] == (
        (3,),
        None,
        True,
    )
    assert not copies
    assert str(twins.model.layers[0].bias).startswith("Parameter containing")
    twins.check()
    assert len(copies) == 1


def test_a_copy_holds_plain_parameters():
    model = Twins(perceptron()).train().model
    assert {type(x) for x in copy.deepcopy(model).parameters()} == {nn.Parameter}


def test_training_outlives_its_executor():
    twins = Twins(perceptron()).train()
    del twins.executor
    gc.collect()
    assert twins.check().optimizer.state_dict()["state"][0]["step"] == 3


def test_new_shapes_modes_and_destroy_lose_nothing():
    twins = Twins(with_batch_norm()).train().train(batches(size=6)).train()
    for model in (twins.model, twins.twin):
        model.layers[0].requires_grad_(False)
        model.layers[1].eval()
    twins.train().executor.destroy()
    for model in (twins.model, twins.twin):
        model.train().requires_grad_(True)
    twins.train().check(1e-4)


def test_a_script_is_refused():
    model = perceptron()
    model.layers = torch.jit.script(model.layers)
    with pytest.raises(tilesim.Error, match="cannot be trained"):
        tilesim.trainingModel(model, chip())(*batches()[0])


def test_inference_executors_follow():
    twins, x = Twins(with_batch_norm()), torch.randn(3, 5)
    whole, part = (tilesim.inferenceModel(m, chip()) for m in (twins.model, twins.model.layers[3]))
    for _ in range(2):
        twins.model.eval()
        torch.testing.assert_close(part(torch.ones(9)), twins.twin.layers[3](torch.ones(9)))
        torch.testing.assert_close(whole(x), twins.twin.eval()(x), rtol=1e-4, atol=1e-4)
        twins.model.train(), twins.twin.train()
        twins.train()


def test_two_trainers_take_turns_with_one_optimizer():
    twins = Twins(perceptron())
    for executor in [twins.executor, tilesim.trainingModel(twins.model, chip(3), twins.optimizer)] * 2:
        twins.executor = executor
        twins.train()
    twins.check()


def test_an_edit_on_the_host_needs_a_copy_and_says_so():
    twins = Twins(perceptron()).train()
    twins.model.layers[0].bias.zero_()
    with pytest.warns(UserWarning, match="layers.0.bias was changed on the host"):
        twins.train().check()
    for model in (twins.model, twins.twin):
        model.layers[0].bias.zero_()
    twins.executor.copyWeightsToDevice()
    twins.train().check()


def test_discarding_unread_training_is_warned_of():
    model = perceptron()
    before, executor = copy.deepcopy(model.state_dict()), tilesim.trainingModel(model, chip())
    executor(*batches()[0])
    with pytest.warns(UserWarning, match="discards the training"):
        executor.copyWeightsToDevice()
    executor.copyWeightsToHost()
    torch.testing.assert_close(model.state_dict(), before)


def test_an_error_keeps_the_steps_before_it():
    twins = Twins(perceptron(), options=accumulating(2).deviceIterations(3))
    x, labels = batches(size=12)[0]
    labels[11] = 7
    with pytest.raises(IndexError) as raised:
        twins.executor(x, labels)
    assert "2 whole steps" in raised.value.__notes__[0]
    labels[11] = 0
    twins.executor(x, labels)
    for start in (0, 4, 0, 4, 8):
        step_on_cpu(twins.twin, twins.twin_optimizer, (x[start : start + 4], labels[start : start + 4]), 2)
    twins.check()


def test_ctrl_c_waits_for_the_end_of_the_step(monkeypatch):
    twins, real = Twins(perceptron(), options=accumulating(2).deviceIterations(3)), Chips.run
    (x, labels), handler = batches(size=12)[0], signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupted(*args):
        monkeypatch.undo()
        _thread.interrupt_main()
        real(*args)

    monkeypatch.setattr(Chips, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        twins.executor(x, labels)
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    step_on_cpu(twins.twin, twins.twin_optimizer, (x[:4], labels[:4]), 2)
    twins.check()


@pytest.mark.parametrize("parts", [1, 2])
def test_a_saved_executable_continues_identically(tmp_path, parts):
    model = with_batch_norm()
    model.layers.insert(2, nn.Dropout(0.3))
    optimizer, data = torch.optim.AdamW(model.parameters(), 0.02), batches(size=8)
    executor = tilesim.trainingModel(model, accumulating(parts), optimizer)
    executor(*data[0])
    executor.save(tmp_path / "run")
    others = [tilesim.load(tmp_path / "run"), copy.deepcopy(executor)]
    others += [pickle.loads(pickle.dumps(others[0]))]
    for batch in data:
        expected = executor(*batch)
        torch.testing.assert_close([other(*batch) for other in others], [expected] * 3, rtol=0, atol=0)
    for other in others:
        torch.testing.assert_close(dict(other.state_dict()), dict(model.state_dict()), rtol=0, atol=0)


def test_a_loaded_executor_takes_a_new_rate_and_survives_destroy(tmp_path):
    twins = Twins(perceptron()).train()
    twins.executor.save(tmp_path / "run")
    twins.executor = tilesim.load(tmp_path / "run")
    twins.executor.setOptimizer(torch.optim.AdamW(perceptron().parameters(), 0.001, eps=1e-4))
    twins.twin_optimizer.param_groups[0]["lr"] = 0.001
    twins.train().executor.destroy()
    twins.model.load_state_dict(twins.train().executor.state_dict())
    twins.check()


def test_the_callers_grad_mode_does_not_matter():
    twins, data = Twins(perceptron()), batches()
    for batch in data:
        with torch.inference_mode():
            twins.executor(*(x.clone() for x in batch))
        step_on_cpu(twins.twin, twins.twin_optimizer, batch)
    twins.check()


def test_an_older_trainer_hands_out_no_old_weights(tmp_path):
    twins = Twins(perceptron()).train()
    older, twins.executor = twins.executor, tilesim.trainingModel(twins.model, chip(), twins.optimizer)
    twins.train()
    older.save(tmp_path / "run")
    twins.train()
    older.copyWeightsToHost()
    twins.check()
    assert tilesim.load(tmp_path / "run")._loaded().read_states()["optimizer:group0:steps"][0][0] == 6


def test_an_edit_is_warned_of_before_a_new_shape_too():
    twins = Twins(perceptron()).train()
    twins.model.layers[0].bias.zero_()
    with pytest.warns(UserWarning, match="was changed on the host"):
        twins.train(batches(size=6)).check()


def test_inference_follows_weights_that_the_trainer_is_given():
    twins, best, x = Twins(perceptron()).train(), perceptron(), torch.ones(1, 5)
    validator = tilesim.inferenceModel(twins.model, chip())
    validator(x)
    twins.model.load_state_dict(best.state_dict())
    twins.executor.copyWeightsToDevice()
    torch.testing.assert_close(validator(x), best(x))
