"""Threads and forks. Timeouts here only turn a deadlock into a failure, or give a wrong order its chance."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import tilesim
from support import chip, small_cnn, stack

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork", "ignore:This DataLoader will create")
DEADLOCK_SECONDS = 300
CHANCE_SECONDS = 0.3


def at_once(*functions):
    start = threading.Barrier(len(functions))

    def run(function):
        start.wait(DEADLOCK_SECONDS)
        return function()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(run, functions, timeout=DEADLOCK_SECONDS))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x * 2, self.calls.add_(1).clone()


class Pause:
    """Holds the first thread that calls it after `arm`, for long enough that another could barge in."""

    def __init__(self):
        self.reached, self._is_armed = threading.Event(), False

    def arm(self):
        self._is_armed = True

    def __call__(self, x):
        if self._is_armed and not self.reached.is_set():
            self.reached.set()
            threading.Event().wait(CHANCE_SECONDS)
        return x + 1

    def then(self, function):
        assert self.reached.wait(DEADLOCK_SECONDS)
        return function()


class Pausing(nn.Module):
    def __init__(self, pause):
        super().__init__()
        self.layer, self.pause = nn.Linear(4, 4), pause

    def forward(self, x):
        return self.pause(self.layer(x))


@pytest.mark.parametrize("is_shared", [False, True], ids=["two models", "one model"])
def test_two_executors_compile_and_run_in_two_threads(is_shared):
    model, image = small_cnn()
    other, x = (model, image * 2) if is_shared else (stack(2), torch.randn(2, 32))

    def work(model, x):
        executor = tilesim.inferenceModel(model, chip())
        return [executor(x[:batch]) for batch in (1, 2, 1, 2)], executor.profile().to_dict()["cycles"]

    alone = [work(model, image), work(other, x)]
    together = at_once(lambda: work(model, image), lambda: work(other, x))
    assert [cycles for _, cycles in together] == [cycles for _, cycles in alone]
    torch.testing.assert_close([y for y, _ in together], [y for y, _ in alone], rtol=0, atol=0)
    torch.testing.assert_close(together[0][0][-1], model(image))


def test_weights_are_loaded_while_another_thread_captures_their_model():
    pause, x = Pause(), torch.randn(2, 4)
    model = Pausing(pause)
    first, second = (tilesim.inferenceModel(model, chip()) for _ in range(2))
    first(x)
    pause.arm()
    at_once(lambda: second(x), lambda: pause.then(first.copyWeightsToDevice))
    torch.testing.assert_close((first(x), second(x)), (model(x), model(x)))


def test_one_executor_serves_two_threads_call_by_call():
    executor = tilesim.inferenceModel(Counting(), chip())

    def work(size):
        inputs = [torch.randn(size) for _ in range(25)]
        doubled, counts = zip(*map(executor, inputs), strict=True)
        torch.testing.assert_close(list(doubled), [x * 2 for x in inputs])
        return [int(count) for count in counts]

    # Each shape has its own program, so the buffer is handed back and forth.
    first, second = at_once(lambda: work(5), lambda: work(9))
    assert sorted(first + second) == list(range(1, 51))


class Features(torch.utils.data.Dataset):
    def __init__(self, model, inputs, executor):
        self.model, self.inputs, self.executor = model, inputs, executor

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        self.executor = self.executor or tilesim.inferenceModel(self.model, chip())
        return self.executor(self.inputs[index])


def loaded(dataset):
    settings = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": DEADLOCK_SECONDS}
    return list(DataLoader(dataset, batch_size=None, **settings))


@pytest.mark.parametrize("made", ["before the fork", "in the worker"])
def test_a_data_loaders_workers_call_an_executor(made):
    model, inputs = stack(2), torch.randn(6, 3, 32)
    executor, threads = tilesim.inferenceModel(model, chip()), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        before = executor(inputs[0])
        results = loaded(Features(model, inputs, executor if made == "before the fork" else None))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(torch.stack(results), model(inputs))
    assert torch.equal(executor(inputs[0]), before)


def test_each_worker_has_its_own_buffers():
    executor, inputs = tilesim.inferenceModel(Counting(), chip()), torch.ones(4, 3)
    executor(inputs[0])
    assert [int(count) for _, count in loaded(Features(None, inputs, executor))] == [2, 2, 3, 3]
    assert executor(inputs[0])[1] == 2


@pytest.mark.parametrize("during", ["a capture", "a run"])
def test_a_fork_while_another_thread_is_at_work(during):
    pause, x = Pause(), torch.randn(2, 4)
    model = Pausing(pause if during == "a capture" else tilesim.CPU(pause, "pause"))
    executor, expected = tilesim.inferenceModel(model, chip()), model(x)
    if during == "a run":
        executor.compile(x)
    pause.arm()

    def in_child():
        torch.set_num_threads(1)
        torch.testing.assert_close(executor(x), expected)
        torch.testing.assert_close(tilesim.inferenceModel(model, chip())(x), expected)

    child = multiprocessing.get_context("fork").Process(target=in_child)
    results = []
    thread = threading.Thread(target=lambda: results.append(executor(x)))
    thread.start()
    pause.then(child.start)
    thread.join(DEADLOCK_SECONDS)
    child.join(DEADLOCK_SECONDS)
    child.kill()
    assert child.exitcode == 0
    torch.testing.assert_close(results, [expected])
