"""A long-lived process does not grow."""

import gc
import linecache
import re
import weakref
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

import tilesim
from support import chip, small_cnn


def resident_kib():
    gc.collect()
    return int(re.search(r"VmRSS:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def growth_kib(work, warm_up, count):
    for number in range(warm_up):
        work(number)
    before = resident_kib()
    for number in range(warm_up, warm_up + count):
        work(number)
    return resident_kib() - before


@pytest.mark.host_memory
def test_a_thousand_calls():
    model, x = small_cnn()
    executor = tilesim.inferenceModel(model, chip())
    assert growth_kib(lambda _: executor(x), 50, 1000) < 512


def test_an_executor_takes_its_model_and_its_tiles_with_it():
    model, x = small_cnn()
    executor = tilesim.inferenceModel(model, chip())
    executor(x)
    held = [weakref.ref(part) for part in (model, model[0].weight, x, executor.sram(0).base)]
    del model, x, executor
    gc.collect()
    assert [part() for part in held] == [None] * 4


def test_a_compile_leaves_nothing_in_torchs_caches():
    def generated_sources():
        return [name for name in linecache.cache if "eval_with_key" in name]

    before = generated_sources(), len(FakeTensorMode.cache)
    tilesim.estimate(nn.Linear(3, 5), torch.ones(3), options=chip())
    assert (generated_sources(), len(FakeTensorMode.cache)) == before


@pytest.mark.long
@pytest.mark.host_memory
@pytest.mark.parametrize("is_one_executor", [False, True], ids=["new models", "new shapes"])
def test_a_hundred_compiles(is_one_executor):
    def new_executor():
        layers = nn.Conv2d(3, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, 256)
        return tilesim.inferenceModel(nn.Sequential(*layers), chip(64))

    def work(number):
        (kept or new_executor())(torch.randn(1, 3, 3 + number % 17, 3 + number // 17))
        gc.collect()

    kept = new_executor() if is_one_executor else None
    # The bounded caches fill during the first ones. One program that stayed would hold 256 KiB of weights.
    growth = growth_kib(work, 60, 100)
    print(f"{growth} KiB")
    assert growth < 4096
