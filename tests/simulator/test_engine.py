import multiprocessing
import os
import signal
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch import nn

import tilesim
from support import check, chip, figures, program_of, small_cnn
from tilesim.simulator import _engine, tasks
from tilesim.simulator.counting.replica import Cycles, OpTime
from tilesim.simulator.counting.system import time_call
from tilesim.simulator.pages import SparePages
from tilesim.tiles.costs.vector import RATE_OF
from tilesim.tiles.numbers import FLOAT, LONG
from tilesim.tiles.program.steps import Repeat
from tilesim.tiles.program.vector_program import Instruction, VectorProgram
from tilesim.tiles.program.vertices import Map


@pytest.fixture(params=_engine.KERNEL_SETS)
def _kernels(request):
    _engine.use_kernels(request.param)


@pytest.mark.usefixtures("_kernels")
def test_every_set_of_kernels_equals_torch():
    model = nn.Sequential(nn.Conv2d(5, 27, 3), nn.Conv2d(27, 27, 3, groups=27), nn.Conv2d(27, 9, 1, groups=3))
    check(model, torch.randn(2, 5, 11, 9), options=chip(2))


@pytest.mark.usefixtures("_kernels")
@pytest.mark.parametrize("outputs", [1, 2, 3, 6, 7, 15, 31, 55])
def test_every_width_of_a_tile_of_sums_equals_torch(outputs):
    check(nn.Linear(37, outputs), torch.randn(9, 37), options=chip(1))
    check(nn.Conv2d(2 * 19, 2 * outputs, 2, groups=2), torch.randn(1, 2 * 19, 4, 5), options=chip(1))
    check(nn.Linear(37, outputs), torch.randn(1, 37), options=chip(1))


@pytest.mark.usefixtures("_kernels")
@pytest.mark.parametrize("dtype", [torch.float, torch.half])
@pytest.mark.parametrize(("groups", "inputs"), [(21, 1), (7, 3), (3, 9), (2, 35)])
def test_groups_with_one_output_equal_torch(groups, inputs, dtype):
    model = nn.Conv2d(groups * inputs, groups, 3, groups=groups).to(dtype)
    model.weight.copy_(torch.randint(-1, 2, model.weight.shape))
    model.bias.zero_()
    x, options = torch.randint(-2, 3, (1, groups * inputs, 5, 9)).to(dtype), chip(2)
    options.Precision.setPartialsType(dtype)
    assert torch.equal(tilesim.inferenceModel(model, options)(x), model(x))


@pytest.mark.parametrize("proportion", [0.6, 0.001], ids=["at once", "in a loop"])
def test_late_multicasts_leave_the_same_bytes_as_plain_ones(proportion, monkeypatch):
    model, x = small_cnn()

    def memory():
        executor = check(model, x, options=chip(24, proportion))
        steps = executor._device.copies[0]._tasks.of_step.values()
        is_late = any(isinstance(task, _engine.LateMulticast) for own in steps for task in own)
        return is_late, np.stack([executor.sram(tile) for tile in range(24)])

    is_late, late = memory()
    monkeypatch.setattr(tasks, "_late_multicasts", lambda steps: ())
    is_still_late, plain = memory()
    assert (is_late, is_still_late) == (True, False)
    np.testing.assert_array_equal(late, plain)


@pytest.mark.parametrize("proportion", [0.6, 0.001], ids=["at once", "in a loop"])
def test_tiles_that_run_by_cluster_leave_the_same_bytes_as_in_step(proportion, monkeypatch):
    model, x = nn.Sequential(nn.Linear(300, 200), nn.GELU(), nn.LayerNorm(200)).half(), torch.randn(20, 300)
    options = chip(190, proportion).randomSeed(1)
    options.Precision.enableStochasticRounding(True)

    def memory():
        executor = tilesim.inferenceModel(model, options)
        for _ in range(2):  # the second finds its routes cached
            executor(x.half())
        steps = executor._device.copies[0]._tasks.of_step.values()
        has_clusters = any(isinstance(task, _engine.Move) and task.follows for own in steps for task in own)
        return has_clusters, np.stack([executor.sram(tile) for tile in range(190)])

    has_clusters, clustered = memory()
    monkeypatch.setattr(tasks.Clusters, "runs", lambda *_: ())
    still_has_clusters, plain = memory()
    assert (has_clusters, still_has_clusters) == (True, False)
    np.testing.assert_array_equal(clustered, plain)


def test_all_sets_of_elementwise_kernels_give_the_same_bits():
    def model(x):
        return x.exp(), x.tanh(), x.erf(), x.sigmoid(), x.round(), x.floor(), x % 0.3, x.long() * 3

    x, results = torch.randn(1001) * 5, []
    for name in _engine.KERNEL_SETS:
        _engine.use_kernels(name)
        results.append(tilesim.inferenceModel(model, chip(2))(x))
        torch.testing.assert_close(results[-1], results[0], rtol=0, atol=0)


@pytest.mark.usefixtures("_kernels")
def test_every_half_converts_exactly_and_ties_round_to_even():
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.half)
    ordered = halves[halves.isfinite()].float().sort().values
    ties = (ordered[1:] + ordered[:-1]) / 2
    floats = torch.cat(
        [ties, ties.nextafter(ordered[1:]), torch.tensor([65519.9, 65520, 1e9, 1e-9, torch.nan])]
    )
    check(lambda h, f: (h.float(), f.half()), halves, floats, tolerance=0)


@pytest.mark.parametrize("length", [1, 2, 3, 5, 8, 13, 16, 31, 32, 33, 64, 65])
def test_runs_of_any_length_arrive_whole(length):
    x = torch.randint(0, 256, (5, 70), dtype=torch.uint8)
    check(lambda x: x[:, 3 : 3 + length] + 1, x, options=chip(1), tolerance=0)


@pytest.mark.parametrize("op", RATE_OF)
def test_every_priced_instruction_has_a_kernel(op):
    dtype = LONG if op in ("and", "or", "xor", "shift_left", "shift_right", "gcd") else FLOAT
    vertex = Map(VectorProgram((dtype,), (Instruction(op, dtype, (0, 0, 0)),)), (1,), 1, (None,))
    task = _engine.MapVertices(vertex, np.zeros((1, 2), np.int64), np.zeros(2, np.int64), 1)
    assert isinstance(task, _engine.Task)


def test_any_number_of_threads_gives_the_same_bits():
    model, x = small_cnn()
    executor, before, results = tilesim.inferenceModel(model, chip(61)), torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            results.append(executor(x))
    finally:
        torch.set_num_threads(before)
    assert all(torch.equal(result, results[0]) for result in results)


def test_a_forked_process_runs_on_its_own_copy_of_the_tiles():
    model, x = small_cnn()
    executor = check(model, x)
    expected = executor(x)

    def in_child():
        same = torch.equal(executor(x), expected)
        executor.sram(0)[:] = 0xFF
        os._exit(0 if same else 1)

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert torch.equal(executor(x), expected)


def test_ctrl_c_interrupts_the_engine_and_the_executor_still_works():
    model, x = nn.Linear(512, 512), torch.randn(512, 512)
    executor = check(model, x, options=chip(64))
    hours_of_work = [
        (task, 0) for own in executor._device.copies[0]._tasks.of_step.values() for task in own
    ] * 200_000
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        _engine.run(hours_of_work, 2)
    torch.testing.assert_close(executor(x), model(x), rtol=1e-4, atol=1e-4)


def test_host_streams_overlap_their_latency_and_share_the_wire():
    options = chip(clock_mhz=1000, host_latency_microseconds=2, host_gigabytes_per_second=4)
    program = program_of(lambda x, y: x[:100] + y[:100], torch.ones(1000), torch.ones(2000), options=options)
    times = time_call(program, {program.ops[0]: OpTime(Cycles(compute=500))})
    assert (times.inputs, times.outputs) == ([[(0, 3000)], [(0, 5000)]], [[(5500, 7600)]])
    assert times.total_cycles == 7600


def test_a_copy_inside_a_tile_needs_no_barrier():
    cycles = figures(lambda x: torch.cat([x, x]), torch.ones(100), options=chip(1))["cycles"]
    assert (cycles["sync"], cycles["exchange"], cycles["compute"]) == (0, 0, 288 + 800 // 8)


def test_a_broadcast_does_not_wait_for_its_few_senders():
    conv, scales = nn.Conv2d(64, 64, 1), torch.ones(8, 64, 1, 1)
    profile = figures(lambda x, s: conv(x) * s, torch.ones(8, 64, 56, 56), scales, options=chip(1472))
    scaling = profile["ops"][1]
    assert scaling["cycles_by_phase"]["exchange"] < 1.5 * (8 * 64 * 56 * 56 / 1472) + 157


@pytest.mark.parametrize("function", [torch.exp, torch.erf, torch.tanh])
def test_the_vector_activations_are_within_two_units_in_the_last_place(function):
    every_size = torch.randint(-(2**31), 2**31, (200_000,)).int().view(torch.float)
    edges = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, 88.72, 88.73, -103.9, -104.1, 1, 4])
    x = torch.cat([every_size, edges, torch.linspace(-105, 90, 200_000), torch.linspace(-5, 5, 200_000)])
    actual, expected = tilesim.inferenceModel(function, chip(16))(x), function(x.double()).float()
    assert torch.equal(actual.isnan(), x.isnan())
    assert torch.equal(actual.isinf(), expected.isinf())
    steps = (actual.view(torch.int).long() - expected.view(torch.int))[~x.isnan()]
    assert steps.abs().max() <= 2


def test_a_look_at_a_tile_shows_all_of_it_and_keeps_what_it_holds():
    model, x = small_cnn()
    executor = tilesim.inferenceModel(model, chip(5))
    before = executor(x)
    assert [len(executor.sram(tile)) for tile in range(5)] == [638976] * 5
    executor.sram(3)[-100_000:] = 255
    assert torch.equal(executor(x), before)


@pytest.mark.host_memory
def test_untouched_tiles_do_not_count_against_the_hosts_memory():
    if Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "2":
        pytest.skip("this kernel is set to count every mapping")
    tiles = 4 * (psutil.virtual_memory().total + psutil.swap_memory().total) // 2**30
    executor = check(torch.relu, torch.randn(64), options=chip(tiles, tile_bytes=2**30))
    last = executor.sram(tiles - 1)
    last[-1] = 7
    assert (len(last), executor.sram(tiles - 1)[-1]) == (2**30, 7)


@pytest.mark.usefixtures("_without_audit")
@pytest.mark.parametrize("unused", [1, 2**24], ids=["taken", "too many"])
def test_pages_that_were_asked_for_early_hold_the_tiles_if_they_suit(unused, monkeypatch):
    model, taken, take = nn.Linear(2048, 2100), [], SparePages.take
    model.unused = nn.Parameter(torch.empty(unused))
    monkeypatch.setattr(SparePages, "take", lambda *args: taken.append(take(*args)) or taken[-1])
    check(model, torch.randn(2, 2048), options=chip(64))
    assert [pages is not None for pages in taken] == [unused == 1]


def test_spare_pages_are_given_up_at_the_end():
    with SparePages(2**25) as spare:
        pass
    assert spare.take(2**25) is None


def test_a_step_that_a_file_holds_twice_runs_without_clusters(tmp_path):
    model, x = nn.Linear(300, 200), torch.randn(20, 300)
    executor = check(model, x, options=chip(190))
    (op,) = executor._current.executable.program.ops
    fetch, multiply, *rest = op.steps
    vars(op)["steps"] = (fetch, Repeat(1, (multiply,)), multiply, *rest)
    executor.save(tmp_path / "twice.tilesim")
    torch.testing.assert_close(tilesim.load(tmp_path / "twice.tilesim")(x), model(x))
