import inspect
import re
import runpy
from pathlib import Path

import pytest

import popart
import popdist
import poptorch
import tilesim
import torch_glow
from tilesim.compiler.passes import passes
from tilesim.compiler.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = [page for page in PAGES if page.stem not in ("README", "architecture", "speed")]


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.name, marks=[pytest.mark.long] * ("transformers" in path.read_text()))
        for path in sorted((ROOT / "examples").glob("*.py"))
    ],
)
def test_example(path, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(path)])
    variables = runpy.run_path(str(path), run_name="__main__")
    if path.stem == "train_digits":
        assert variables["accuracy"] > 0.95
        assert variables["losses"][:20] == pytest.approx(variables["twin_losses"][:20], rel=1e-2)
    if path.stem == "decoder_study":
        needs = [row["offchip_gigabytes_per_second"] for row in variables["enough"].values()]
        assert (len(needs), needs) == (4, sorted(needs, reverse=True))
    assert "cycles" in capsys.readouterr().out.lower()


def python_on(page):
    return "".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.usefixtures("_without_audit")
@pytest.mark.parametrize(
    "page",
    [
        # The long ones download models, or start worker processes.
        pytest.param(
            page, id=page.name, marks=[pytest.mark.long] * (page.stem in ("language", "models", "sweeps"))
        )
        for page in PAGES
        if python_on(page).startswith("import ")  # the others show excerpts
    ],
)
def test_the_python_on_a_page_runs(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    exec(python_on(page), {})
    assert re.search("Fits on|Fastest that fits", capsys.readouterr().out)


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_a_page_opens_with_an_example_and_ends_with_its_limits(page):
    text = page.read_text()
    assert "```" in "".join(text.splitlines()[:10])
    assert re.findall(r"^## (.*)", text, re.MULTILINE)[-1] == "Limits"


def test_the_docs_name_every_public_name_and_pass():
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [
        name
        for name in (
            *tilesim.__all__,
            *poptorch.__all__,
            *popart.__all__,
            *popdist.__all__,
            *torch_glow.__all__,
            *passes(Settings(tilesim.Target.load())),
        )
        if name[0] != "_" and not re.search(rf"`(tilesim\.|poptorch\.|popdist\.)?{name}\b", docs)
    ] == []


def test_the_signatures_in_the_docs_have_the_real_keywords():
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    for name, listed in re.findall(r"^\| `(\w+)\(([\w\s,=*.\"]*)\)", docs, re.MULTILINE):
        if name in tilesim.__all__ and not re.search(r", \d", listed):  # a call with numbers is an example
            documented = set(re.findall(r"(?:^|, )\**(\w+)", listed))
            assert documented <= set(inspect.signature(getattr(tilesim, name)).parameters), name


def test_every_link_in_the_docs_leads_somewhere():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {file}#{anchor}"
