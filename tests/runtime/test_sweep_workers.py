"""Sweeps on real processes and on a real cluster, of which some are killed."""

import asyncio
import json
import os
import pickle
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch

import tilesim
from tilesim.runtime.sweeps import cluster
from tilesim.runtime.sweeps.graphs import Graphs
from tilesim.runtime.sweeps.journal import Journal

X = torch.zeros(2, 32)

# It has no guard, and the capture of one batch waits for the test.
SCRIPT = """
import sys, torch, tilesim

print("started")
layer = torch.nn.Linear(32, 8)
model = lambda x: (len(x) == 3 and sys.stdin.read(), layer(x))[1]
vary = {"batch": [2, 3], "tiles": [2, 4]}
print(tilesim.sweep(model, torch.zeros(2, 32), vary=vary, directory="out", workers=int(sys.argv[1])))
"""


class Fatal:
    """Kills the worker that receives it, as running out of memory would."""

    def __reduce__(self):
        return signal.raise_signal, (signal.SIGKILL,)


def wait_for(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("It never happened.")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.long
def test_a_killed_script_leaves_no_workers_and_resumes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    journal, command = tmp_path / "out" / "journal.jsonl", [sys.executable, "-u", "script.py"]
    with subprocess.Popen(
        [*command, "1"], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as script:
        try:
            wait_for(lambda: journal.exists() and journal.read_text().count("\n") == 3)
            children = psutil.Process(script.pid).children()
        finally:
            script.kill()
        assert children
        wait_for(lambda: all(map(has_ended, children)))
        assert script.stdout.read() == b"started\n"

    result = subprocess.run(
        [*command, "0"], cwd=tmp_path, input="", capture_output=True, text=True, check=True
    )
    assert "Fastest that fits: batch=3" in result.stdout
    assert [line.split()[0] for line in result.stderr.splitlines()] == ["Resuming:", "[3/4]", "[4/4]"]
    points = [json.loads(line)["point"] for line in journal.read_text().splitlines()[1:]]
    assert points == [{"batch": batch, "tiles": tiles} for batch in (2, 3) for tiles in (2, 4)]


def test_a_point_that_kills_its_worker_fails_alone(monkeypatch):
    packed, deaths = Graphs.packed_settings, {2: 99, 4: 1}

    def settings(self, point):
        tiles = point.values["tiles"]
        deaths[tiles] = deaths.get(tiles, 0) - 1
        return Fatal() if deaths[tiles] >= 0 else packed(self, point)

    monkeypatch.setattr(Graphs, "packed_settings", settings)
    rows = tilesim.sweep(torch.relu, X, vary={"tiles": [2, 4]}, workers=2).rows
    assert "worker process died" in rows[0]["error"]
    assert rows[1]["fits"]


@pytest.fixture
def local_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    # By default, a local cluster gives up on a worker that takes 15 seconds to restart.
    patient = pytest.importorskip("dask").config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with (
        patient,
        distributed.LocalCluster(
            n_workers=0,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path),
        ) as started,
    ):
        yield started


@pytest.mark.long
def test_a_cluster_loses_a_worker_midway(local_cluster, monkeypatch):
    local_cluster.scale(2)
    local_cluster.wait_for_workers(2)
    add, killed = Journal.add, []

    def add_and_kill(self, key, outcome):
        add(self, key, outcome)
        busy = [worker.name for worker in local_cluster.scheduler.workers.values() if worker.processing]
        if busy and not killed:
            killed.append(local_cluster.workers[busy[0]].pid)
            os.kill(killed[0], signal.SIGKILL)

    layer, vary = torch.nn.Linear(32, 8), {"tiles": range(1, 17)}
    expected = tilesim.sweep(lambda x: layer(x), X, vary=vary, workers=0).rows
    monkeypatch.setattr(Journal, "add", add_and_kill)
    result = tilesim.sweep(lambda x: layer(x), X, vary=vary, scheduler=local_cluster.scheduler_address)
    assert killed
    assert result.rows == expected


@pytest.mark.long
@pytest.mark.parametrize("allowed_failures", [3, 0])
def test_a_deadly_point_costs_a_cluster_two_workers(local_cluster, monkeypatch, allowed_failures):
    scheduler, packed = local_cluster.scheduler, Graphs.packed_settings
    scheduler.allowed_failures = allowed_failures
    local_cluster.scale(1)
    monkeypatch.setattr(
        Graphs,
        "packed_settings",
        lambda self, point: pickle.dumps(Fatal()) if point.values["tiles"] == 3 else packed(self, point),
    )
    rows = tilesim.sweep(torch.relu, X, vary={"tiles": range(1, 7)}, scheduler=scheduler.address).rows
    assert "worker process died" in rows.pop(2)["error"]
    assert [row["error"] for row in rows] == [None] * 5
    assert [event["action"] for _, event in scheduler.get_events("all")].count("remove-worker") == 2
    assert scheduler.allowed_failures == allowed_failures
    wait_for(lambda: not any("evaluate" in key for key in list(scheduler.task_metadata)))


@pytest.mark.long
def test_a_result_that_was_lost_with_its_worker_is_computed_again(local_cluster, monkeypatch):
    local_cluster.scale(1)
    scheduler, killed = local_cluster.scheduler, []
    gather = scheduler.handlers["gather"]

    async def kill_and_gather(keys, serializers=None):
        if not killed:
            killed.append(local_cluster.workers[0].pid)
            os.kill(killed[0], signal.SIGKILL)
            while any(scheduler.tasks[key].state == "memory" for key in keys):
                await asyncio.sleep(0.01)
        return await gather(keys, serializers)

    monkeypatch.setitem(scheduler.handlers, "gather", kill_and_gather)
    rows = tilesim.sweep(torch.relu, X, vary={"tiles": 4}, scheduler=scheduler.address).rows
    assert killed
    assert [row["error"] for row in rows] == [None]


@pytest.mark.long
def test_a_graph_that_was_lost_with_a_worker_is_sent_again(local_cluster, monkeypatch):
    """The scheduler blames every task that the dead worker was given."""
    local_cluster.scheduler.allowed_failures = 0
    local_cluster.scale(1)
    with local_cluster.get_client() as client:
        submit, deaths = client.submit, [signal.SIGKILL]

        def submit_deadly_once(function, *args, **how):
            if function is bytes and deaths:
                return submit(signal.raise_signal, deaths.pop(), **how)
            return submit(function, *args, **how)

        monkeypatch.setattr(client, "submit", submit_deadly_once)
        rows = tilesim.sweep(torch.relu, X, vary={"tiles": [2, 4]}, scheduler=client).rows
    assert (deaths, [row["error"] for row in rows]) == ([], [None, None])


def test_points_that_the_cluster_drops_end_the_sweep(local_cluster, monkeypatch):
    with local_cluster.get_client() as client:
        monkeypatch.setattr(cluster.Cluster, "check", lambda self: client.cancel([*self._graphs.values()]))
        with pytest.raises(tilesim.Error, match="dropped"):
            tilesim.sweep(torch.relu, X, vary={"tiles": 4}, scheduler=client)


def test_a_cluster_without_workers_is_not_awaited_forever(local_cluster, monkeypatch):
    monkeypatch.setattr(cluster, "_SECONDS_WITHOUT_WORKERS", 0)
    with local_cluster.get_client() as client:
        with pytest.raises(tilesim.Error, match="no workers"):
            tilesim.sweep(torch.relu, X, vary={"tiles": 4}, scheduler=client)
        assert client.status == "running"
        wait_for(lambda: not any(task.who_wants for task in list(local_cluster.scheduler.tasks.values())))
