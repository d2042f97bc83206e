import json
import os
import random
import re
import resource
import struct
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from torch import nn

import poptorch
import tilesim
from formats.mutations import of_executable
from support import chip, small_cnn
from tilesim.compiler import digest, driver
from tilesim.runtime.saving import container

Pair = namedtuple("Pair", "left right")


class Everything(nn.Module):
    """Has each kind of step, vertex and buffer."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList([nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(3, 2, 1)])
        self.weight = nn.Parameter(torch.randn(54, 5))
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x, extra, gain=2):
        with tilesim.MultiConv():
            y = torch.cat([conv(x).relu() for conv in self.convs], 1)
        y = nn.functional.max_pool2d(y, 2).flatten(1)
        y = tilesim.serializedMatMul(y, self.weight, tilesim.MatMulSerializationMode.ReducingDim, 2)
        order = y.cumsum(1).argsort(1)

        def step(a):
            return tilesim.cond(a[0, 0] > 0, lambda: a.gather(1, order), [], torch.neg, [a])

        y = tilesim.ipu_print_tensor(tilesim.for_loop(2, step, [y.scatter_add(1, order, y)])[0])
        return {
            "scores": Pair((y * gain).softmax(1), y.argmax(1)),
            "seen": [extra["n"].add_(self.count.add_(1)), None],
        }


def call(executor):
    return executor(torch.ones(2, 3, 6, 6), extra={"n": torch.ones(1), "tag": "a"})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "new folder" / "model.tilesim"
    executor = tilesim.inferenceModel(Everything(), chip(5, tile_bytes=32768))
    call(executor)
    executor.save(path)
    return path, executor


def test_a_loaded_executor_goes_on_where_the_saved_one_was(saved):
    path, executor = saved
    loaded = tilesim.load(path)
    assert (loaded.profile().to_dict(), loaded.graph()) == (executor.profile().to_dict(), executor.graph())
    torch.testing.assert_close(call(loaded), call(executor), rtol=0, atol=0)
    loaded.save(path.with_name("again"))
    assert call(tilesim.load(path.with_name("again")))["seen"][0] == call(loaded)["seen"][0] == 4
    assert sorted(file.name for file in path.parent.iterdir()) == ["again", "model.tilesim"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((torch.ones(1, 3, 6, 6), {"tag": "a", "n": torch.ones(1)}), "Shape mismatch for x"),
        ((torch.ones(2, 3, 6, 6), {"tag": "a", "n": torch.ones(1)}, 3), "Value mismatch for gain"),
    ],
)
def test_other_arguments_are_refused(saved, args, message):
    with pytest.raises(tilesim.Error, match=f"{message}.*model.tilesim was compiled for other"):
        tilesim.load(saved[0])(*args)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "not a tilesim executable"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:-40] + b"\xff" + data[-39:], "checksum"),
        (
            lambda data: container.with_checksum(data[:8] + struct.pack("<I", 99) + data[12:-32]),
            "has format 99",
        ),
    ],
)
def test_a_spoilt_file_is_named(saved, tmp_path, spoil, message):
    (tmp_path / "bad.tilesim").write_bytes(spoil(saved[0].read_bytes()))
    with pytest.raises(tilesim.Error, match=f"bad.tilesim: .*{message}"):
        tilesim.load(tmp_path / "bad.tilesim")


def fuzz(path, count, seed):
    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(
            resource.RLIMIT_DATA, (6 * 2**30, 6 * 2**30)
        )  # a fault must not take the host down
    torch.set_num_threads(1)
    data, rng, outcomes = Path(path).read_bytes(), random.Random(seed), {"refused": 0, "ran": 0}
    for _ in range(count):
        Path("fuzzed.tilesim").write_bytes(of_executable(data, rng)[0])
        try:
            call(tilesim.load("fuzzed.tilesim"))
            outcomes["ran"] += 1
        except tilesim.Error as error:
            # A changed program can be sound, and yet compute a bad index, or flags that differ at a branch.
            is_known = re.search(r"fuzzed\.tilesim|The tiles disagree", str(error))
            outcomes["refused"] += bool(is_known) or isinstance(error, IndexError)
        except TypeError as error:
            # Or it can have other parameters.
            outcomes["refused"] += bool(
                re.search("unexpected keyword|missing a|too many|multiple values", str(error))
            )
    # getrusage would give the peak of the parent, which a child inherits.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps({**outcomes, "peak_kib": int(peak[1])}))


@pytest.mark.hypothesis
@pytest.mark.host_memory
@pytest.mark.parametrize("per_example", [6, pytest.param(24, marks=pytest.mark.long)])
def test_no_mutation_crashes_the_loader_or_the_engine(saved, tmp_path, per_example):
    count = settings().max_examples * per_example
    code = f"import test_saving as tests; tests.fuzz({str(saved[0])!r}, {count}, {count})"
    path = [*sys.path, str(Path(__file__).parent)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(path), "TILESIM_CHECK": "0"}
    printed = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        check=True,
        timeout=count,
    )
    outcomes = json.loads(printed.stdout)
    assert outcomes["refused"] + outcomes["ran"] == count
    assert outcomes["refused"] > count / 2 > outcomes["ran"] > 0
    assert outcomes["peak_kib"] < 2**20


def test_poptorch_exports_offline_and_loads_with_or_without_the_model(tmp_path):
    model, x = small_cnn()
    offline = poptorch.inferenceModel(model, poptorch.Options().useOfflineIpuTarget().deviceIterations(2))
    offline.compileAndExport(tmp_path, x)
    offline.save(tmp_path / "bare", export_model=False)
    loaded = poptorch.load(tmp_path / "model.poptorch", lambda options: options.logCycleCount(True))
    torch.testing.assert_close(loaded(x), model(x), rtol=1e-4, atol=1e-4)
    assert loaded.cycleCount() == offline.profile().to_dict()["cycles"]["total"]
    with pytest.raises(AssertionError, match="export_model=False"):
        poptorch.load(tmp_path / "bare")

    retrained, _ = small_cnn()
    executor = poptorch.inferenceModel(retrained, poptorch.Options().deviceIterations(2))
    executor.loadExecutable(tmp_path / "bare")
    assert executor.isCompiled()
    torch.testing.assert_close(executor(x), retrained(x), rtol=1e-4, atol=1e-4)
    with pytest.raises(poptorch.Error, match="another model"):
        poptorch.inferenceModel(model[:2], poptorch.Options().deviceIterations(2)).loadExecutable(
            tmp_path / "bare"
        )


def test_the_cache_skips_planning_and_keeps_apart_what_differs(tmp_path, monkeypatch):
    builds, build = [], driver.plan
    monkeypatch.setattr(driver, "plan", lambda *args: builds.append(1) or build(*args))

    def is_planned(options, layer=None, rows=4):
        layer, x, before = layer or nn.Linear(8, 8), torch.randn(rows, 8), len(builds)
        executor = tilesim.inferenceModel(layer, options.enableExecutableCaching(tmp_path / "cache"))
        torch.testing.assert_close(executor(x), layer(x))
        return len(builds) > before

    assert [is_planned(chip()), is_planned(chip())] == [True, False]
    assert all(
        map(is_planned, [chip(8), chip(proportion=0.5), chip(sync_cycles=1), chip().deviceIterations(2)])
    )
    assert is_planned(chip(), rows=6)
    assert is_planned(chip(), nn.Sequential(nn.Linear(8, 8)))
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    with pytest.warns(UserWarning, match="compiled again"):
        assert is_planned(chip())
    assert not is_planned(chip())


def test_two_processes_share_a_cache(tmp_path):
    code = (
        "import torch, tilesim; layer, x = torch.nn.Linear(8, 8), torch.randn(4, 8);"
        "y = tilesim.inferenceModel(layer, tilesim.Options().enableExecutableCaching('.'))(x);"
        "torch.testing.assert_close(y, layer(x))"
    )
    processes = [
        subprocess.Popen([sys.executable, "-W", "error::UserWarning:__main__", "-c", code], cwd=tmp_path)
        for _ in range(2)
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(list(tmp_path.iterdir())) == 1


def small_poptorch(model):
    return poptorch.inferenceModel(model, poptorch.Options().setTarget(chip().target))


OFFSET = torch.arange(3.0).double()


class Defaults(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.full((3,), 2.0).double())

    def forward(self, x, gain=2.0, offset=OFFSET):
        return x * self.weight * gain + offset


@pytest.mark.filterwarnings("ignore:The tiles have no")
def test_a_loaded_executor_keeps_defaults_and_wide_types_and_survives_destroy(tmp_path):
    x = torch.ones(3).double()
    small_poptorch(Defaults()).compileAndExport(tmp_path, x, gain=2.0)
    assert tilesim.load(tmp_path)(x).tolist() == [4, 5, 6]
    loaded = poptorch.load(tmp_path)
    loaded.destroy()
    assert loaded(x).tolist() == [4, 5, 6]
    with pytest.raises(tilesim.Error, match="compiled for 1 device iterations"):
        poptorch.load(tmp_path, lambda options: options.deviceIterations(2))


def test_load_executable_for_a_call_with_objects(tmp_path):
    def model(pair, dtype):
        return (pair.left - pair.right).to(dtype)

    arguments = Pair(torch.full((2,), 3.0), torch.ones(2)), torch.float16
    small_poptorch(model).compileAndExport(tmp_path, *arguments, export_model=False)
    executor, other = small_poptorch(model), small_poptorch(lambda pair, dtype: pair.left)
    executor.loadExecutable(tmp_path)
    assert executor(*arguments).tolist() == [2, 2]
    other.loadExecutable(tmp_path)
    with pytest.raises(tilesim.Error, match="compiled from another model"):
        other(*arguments)


@pytest.fixture
def bare(tmp_path):
    model, x = small_cnn()
    poptorch.inferenceModel(model, chip()).compileAndExport(tmp_path / "bare", x, export_model=False)
    return tmp_path / "bare"


@pytest.mark.filterwarnings("error")
def test_a_file_without_weights_outlives_a_change_to_the_passes(bare, monkeypatch):
    usual = driver.passes
    monkeypatch.setattr(
        driver, "passes", lambda settings: usual(settings) | {"fuse_elementwise": lambda x: x}
    )
    monkeypatch.setattr(digest, "compiler_digest", lambda: "a later release")
    monkeypatch.setattr(driver, "plan", None)
    model, x = small_cnn()
    executor = poptorch.inferenceModel(model, chip())
    executor.loadExecutable(bare)
    torch.testing.assert_close(executor(x), model(x), rtol=1e-4, atol=1e-4)


def test_a_file_cannot_name_an_op_that_the_model_lacks(bare):
    document, arrays = container.unpack(bare.read_bytes())
    parts = document["objects"][document["executable"]][1]["recipes"]["parts"]
    next(part for part in parts if isinstance(part, list))[0] = "from_file.default"
    bare.write_bytes(container.pack(document, arrays))
    with pytest.raises(tilesim.Error, match="another model"):
        poptorch.inferenceModel(small_cnn()[0], chip()).loadExecutable(bare)
