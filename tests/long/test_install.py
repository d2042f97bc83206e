"""Each way of installing gives a package that works away from the checkout."""

import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize(
    ("route", "versions"),
    [("folder", "pinned"), *product(["wheel", "git"], ["pinned", "newest"])],
)
def test_install(route, versions, tmp_path):
    run("git", "clone", "-q", ROOT, "clone", cwd=tmp_path)
    source = {"folder": tmp_path / "clone", "git": f"git+file://{tmp_path}/clone"}.get(route)
    if route == "wheel":
        run(sys.executable, "-m", "build", "clone", cwd=tmp_path)  # by way of the sdist
        (source,) = (tmp_path / "clone" / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "fresh", cwd=tmp_path)
    pins = ["-c", ROOT / "requirements-dev.txt"] * (versions == "pinned")
    run("fresh/bin/pip", "install", "-q", *pins, source, cwd=tmp_path)
    run("rm", "-rf", "clone", cwd=tmp_path)
    assert "Outputs match" in run("fresh/bin/tilesim", "run", "cnn", cwd=tmp_path)
    assert "Fastest" in run("fresh/bin/tilesim", "sweep", "cnn", "--chips", "1,2", cwd=tmp_path)
    run("fresh/bin/tilesim", "estimate", "cnn", "--chips", "2", "--report", "out", cwd=tmp_path)
    assert (tmp_path / "out" / "pipeline.png").exists()
    print(
        run(
            "fresh/bin/python",
            "-c",
            "import popart, popdist.poptorch, poptorch, tilesim.optim, torch_glow, torch\n"
            "print(torch.__version__)",
            cwd=tmp_path,
        )
    )
    run("rm", "-rf", "fresh", cwd=tmp_path)  # with the newest torch, it takes gigabytes
