"""Objects among arguments and results, and what `forward` does to them."""

import copy
from collections import OrderedDict, deque
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import poptorch
import tilesim
from support import chip


class Bag:
    def __init__(self, **values):
        vars(self).update(values)


class Slotted:
    __slots__ = ("__hidden", "unset", "value")

    def __init__(self, value):
        self.value, self.__hidden = value, value + 1

    def step(self):
        self.value, self.__hidden = self.__hidden, self.value * self.__hidden
        return self.value


@dataclass
class Derived:
    value: torch.Tensor

    def __post_init__(self):
        self.double = self.value * 2


def contents(value):
    """As plain data that can be compared."""
    if isinstance(value, Bag | Slotted | Derived):
        return [hash(type(value)), contents(value.__reduce_ex__(2)[2])]
    if isinstance(value, dict):
        return [[hash(key), contents(item)] for key, item in value.items()]
    return [contents(item) for item in value] if isinstance(value, list | tuple | deque | set) else value


def _grows(x, state):
    state.layers.append(Bag(h=x * 2 + sum(layer.h for layer in state.layers)))
    state.layers[0].h = state.layers[0].h + 1
    state.count += 1
    return state.layers[-1].h * state.count


def _swaps(x, state):
    state["a"], state["b"] = state["b"], state["a"].add_(x)
    state.move_to_end(next(iter(state)))
    return state.pop("once", x) * 2


CHANGES = [
    (_grows, lambda: Bag(layers=[], count=0)),
    (_swaps, lambda: OrderedDict(a=torch.ones(3), b=torch.zeros(3), once=torch.ones(3))),
    (lambda x, state: x + state.step(), lambda: Slotted(torch.ones(3))),
    (lambda x, state: state.append(x + state[0]) or state[0] * 2, lambda: deque([torch.ones(3)], maxlen=2)),
    (lambda x, state: state.seen.add(len(state.seen)) or x * len(state.seen), lambda: Bag(seen=set())),
    (lambda x, state: setattr(state, "h", x * 2 + getattr(state, "h", 0)), Bag),
    (lambda x, state: x * vars(state).pop("double", 3), lambda: Derived(torch.ones(3))),
]


@pytest.mark.parametrize(("model", "make"), CHANGES)
def test_arguments_end_up_as_on_the_cpu(model, make):
    executor = tilesim.inferenceModel(model, chip())
    for _ in range(2):  # the second round reuses the programs, on other objects
        ours, theirs = make(), make()
        for x in torch.randn(2, 3):
            torch.testing.assert_close(executor(x, ours), model(x, theirs))
            torch.testing.assert_close(contents(ours), contents(theirs))


def test_identities_are_those_of_the_cpu():
    def model(x, state):
        state.last = Bag(h=x + 1, notes=Bag(seen=[]))
        return state, state.inner, state.last, state.last.h

    executor, results = tilesim.inferenceModel(model, chip()), []
    for _ in range(2):
        kept, inner = torch.ones(2), Bag(h=torch.ones(2))
        state = Bag(kept=kept, inner=inner)
        results.append(executor(torch.ones(2), state))
        expected = (state, inner, state.last, state.last.h, kept)
        assert all(a is b for a, b in zip((*results[-1], state.kept), expected, strict=True))
    assert results[0][2].notes.seen is not results[1][2].notes.seen


def test_settings_keep_their_identity():
    fast, slow, settings = Bag(), Bag(), Bag(gain=2)
    executor = tilesim.inferenceModel(lambda x, mode: (x * (2 if mode is fast else 3), settings), chip())
    assert [executor(torch.ones(1), mode)[0] for mode in (fast, slow)] == [2, 3]
    assert executor(torch.ones(1), fast)[1] is settings


@pytest.mark.long
def test_only_a_run_changes_the_arguments(tmp_path):
    state, x = Bag(layers=[], count=0), torch.ones(3)
    tilesim.estimate(_grows, x, state, options=chip())
    assert tilesim.verify(_grows, x, state, options=chip())
    for _ in range(2):
        executor = tilesim.inferenceModel(_grows, chip().enableExecutableCaching(tmp_path))
        executor.compile(x, state)
    assert vars(state) == {"layers": [], "count": 0}
    assert executor(x, state).tolist() == state.layers[0].h.tolist() == [3, 3, 3]


def test_poptorch_changes_them_too():
    executor, state = poptorch.inferenceModel(lambda s: s.step() * 1, chip()), Slotted(torch.ones(1))
    assert [executor(state).item() for _ in range(3)] == [2, 2, 4]


def test_what_cannot_be_honoured_is_refused():
    def model(a, b):
        a.inner.h = a.inner.h + 1
        return b.inner.h * 2

    executor = tilesim.inferenceModel(model, chip())
    state = Bag(inner=Bag(h=torch.ones(2)))
    executor(state, copy.deepcopy(state))
    for other in (state, copy.copy(state)):
        with pytest.raises(tilesim.Error, match=r"test_objects.py:\d+ changes a.inner, and b.* same object"):
            executor(state, other)
    with pytest.raises(tilesim.Error, match="device iterations"):
        tilesim.inferenceModel(model, chip().deviceIterations(2))(state, copy.deepcopy(state))
    with pytest.raises(tilesim.Error, match=r"a.inner is a ndarray"):
        executor(Bag(inner=np.ones(2)), state)
    with pytest.raises(tilesim.Error, match=r"a.step is a method"):
        executor(Bag(step=Slotted(torch.ones(1)).step, inner=Bag(h=torch.ones(2), f=None)), state)
    state.inner.parent = state
    with pytest.raises(tilesim.Error, match=r"a.inner.parent leads back to a\b"):
        executor(state, None)


def test_saving_gives_dicts_or_an_error(tmp_path):
    x, path = torch.ones(3), tmp_path / "saved"
    executor = tilesim.inferenceModel(lambda bag: Bag(h=bag.h * 2), chip())
    executor(Bag(h=x))
    executor.save(path)
    torch.testing.assert_close(tilesim.load(path)(Bag(h=x)), {"h": x * 2})
    executor = tilesim.inferenceModel(_grows, chip())
    executor(x, Bag(layers=[], count=0))
    with pytest.raises(tilesim.Error, match="changes its argument state"):
        executor.save(path)
