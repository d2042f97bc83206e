"""The product works with the lowest versions that pyproject.toml declares."""

import json
import shutil
import subprocess
import sys
import tomllib
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]

# A deadly point shows that the scheduler still takes what a sweep asks of it.
ON_A_CLUSTER = """
import pickle, signal, dask, distributed, torch, tilesim
from tilesim.runtime.sweeps.graphs import Graphs

class Fatal:
    def __reduce__(self):
        return signal.raise_signal, (signal.SIGKILL,)

if __name__ == "__main__":
    packed = Graphs.packed_settings
    fatal = pickle.dumps(Fatal())
    Graphs.packed_settings = lambda self, point: fatal if point.values["tiles"] == 2 else packed(self, point)
    dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})  # or a slow restart is given up
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=quiet
    ) as cluster:
        vary, address = {"tiles": [2, 4]}, cluster.scheduler_address
        dead, alive = tilesim.sweep(torch.relu, torch.ones(8), vary=vary, scheduler=address).rows
        actions = [event["action"] for _, event in cluster.scheduler.get_events("all")]
        print("died" in dead["error"], alive["fits"], actions.count("remove-worker"))
"""
LEAK_LIMIT = """
from tilesim.runtime.sweeps.pools import _ENVIRONMENT
import loky

def limit():
    return loky.process_executor._MAX_MEMORY_LEAK_SIZE

with loky.ProcessPoolExecutor(1, env=_ENVIRONMENT) as executor:
    print(executor.submit(limit).result() == float(_ENVIRONMENT["LOKY_MAX_MEMORY_LEAK_SIZE"]))
"""
TINY_MODEL = """
import transformers as hf

sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
hf.RobertaModel(hf.RobertaConfig(vocab_size=20, max_position_embeddings=12, **sizes)).save_pretrained("tiny")
"""


def at_floors(requirements):
    for requirement in map(Requirement, requirements):
        (floor,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
        yield f"{requirement.name}=={floor}"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """What the declared packages need in turn comes at its newest, as it does for users."""
    folder = tmp_path_factory.mktemp("floors")
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = declared["project"]
    wanted = chain(
        declared["build-system"]["requires"],
        project["dependencies"],
        *project["optional-dependencies"].values(),
    )
    leftovers = shutil.ignore_patterns(".*", "build", "*.egg-info", "*.so", "_engine.c")
    shutil.copytree(ROOT, folder / "source", ignore=leftovers)
    install = [folder / "venv/bin/pip", "install", "-q"]
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    subprocess.run([*install, *at_floors(wanted)], check=True)
    subprocess.run([*install, "--no-build-isolation", "--no-deps", folder / "source"], check=True)
    yield folder / "venv"
    shutil.rmtree(folder)  # it takes gigabytes


@pytest.fixture
def run(environment, tmp_path):
    def command(program, *args, code=0):
        line = [environment / "bin" / program, *args]
        result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, input="y\n")
        assert result.returncode == code, result.stderr
        assert program != "tilesim" or ("Traceback" not in result.stderr and "Warning" not in result.stderr)
        return result.stdout + result.stderr * bool(code)

    return command


@pytest.mark.parametrize("command", ["", "run", "estimate", "compile", "sweep", "report", "diff", "targets"])
def test_help(run, command):
    assert "Usage" in run("tilesim", *command.split(), "--help")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Usage"),
        ("walk", "No such command"),
        ("run", "Missing argument"),
        ("diff a", "Missing argument"),
        ("run cnn --batch 0", "Invalid value"),
        ("run cnn --dtype int4", "Invalid value"),
        ("sweep cnn --bach 1", "No such option"),
        ("targets mk9", "Unknown target"),
    ],
)
def test_bad_usage(run, line, message):
    assert message in run("tilesim", *line.split(), code=2)


def test_run(run):
    assert "Outputs match" in run("tilesim", "run", "cnn", "--dtype", "FLOAT16", "--chips", "2")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_target_file(run, tmp_path, encoding):
    (tmp_path / "own.toml").write_text('name = "café€"', encoding=encoding)
    assert "café€" in run("tilesim", "targets", "own.toml")


def test_reports(run, tmp_path):
    assert "Fits" in run("tilesim", "estimate", "cnn", "--chips", "2", "--report", "out")
    assert (tmp_path / "out" / "pipeline.png").exists()
    assert "Fits" in run("tilesim", "report", "out", "-o", "again")
    run("tilesim", "diff", "out", "again", "--html", "diff.html")
    assert "Layer by layer" in (tmp_path / "diff.html").read_text(encoding="utf-8")


def test_a_local_sweep(run, tmp_path):
    assert "Fastest" in run("tilesim", "sweep", "cnn", "--chips", "1,2", "--workers", "1", "-o", "out")
    assert (tmp_path / "out" / "pareto.png").exists()
    assert run("python", "-c", LEAK_LIMIT) == "True\n"


def test_a_sweep_on_a_cluster(run, tmp_path):
    (tmp_path / "script.py").write_text(ON_A_CLUSTER)
    assert run("python", "script.py") == "True True 2\n"


def test_a_hub_model(run, tmp_path):
    run("python", "-c", TINY_MODEL)
    assert "Outputs match" in run("tilesim", "run", "hf:tiny")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "tiny" / "config.json").write_text(json.dumps(config))
    assert "never runs" in run("tilesim", "run", "hf:tiny", code=2)
