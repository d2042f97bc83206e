import re
import runpy
from pathlib import Path

import pytest

import tilesim
from tilesim.compiler.passes import passes
from tilesim.compiler.settings import Settings

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.name, marks=[pytest.mark.long] * ("from_pretrained" in path.read_text()))
        for path in sorted((ROOT / "examples").glob("*.py"))
    ],
)
def test_example(path, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    assert "cycles" in capsys.readouterr().out.lower()


def test_the_python_in_the_readme_runs(capsys):
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        exec(block, {})
    assert "Fits on mk2" in capsys.readouterr().out


def test_the_docs_name_every_public_name_and_pass():
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [
        name
        for name in (*tilesim.__all__, *passes(Settings(tilesim.Target.load())))
        if not re.search(rf"`(tilesim\.)?{name}\b", docs)
    ] == []
