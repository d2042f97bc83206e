"""Data flows one way, so each folder may import only those before it."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "tiles": set(),
    "compiler": {"tiles"},
    "simulator": {"tiles", "simpy"},
    "reports": {"tiles", "simulator"},
    "runtime": {"tiles", "compiler", "simulator", "reports", "torch", "simpy"},
    "api": {"runtime", "reports", "tiles"},
}
WATCHED = {*MAY_IMPORT, "torch", "simpy"}


def imports(path):
    """The layers and libraries that a file imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            yield (*path.relative_to(ROOT).parts[: -node.level], node.module or "")[0].split(".")[0]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for name in [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]:
                assert "api" in path.relative_to(ROOT).parts or not name.startswith("tilesim"), path
                yield name.removeprefix("tilesim.").split(".")[0]


def parts_imported(path, package):
    """The modules and subpackages of a package that a file in it imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            folder = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            targets = [folder / alias.name for alias in node.names]
            yield from (x.relative_to(package).parts[0] for x in targets if x.is_relative_to(package))


@pytest.mark.parametrize("package", [*MAY_IMPORT, "compiler/frontend"])
def test_no_parts_of_a_package_import_each_other(package):
    needs = defaultdict(set)
    for path in (ROOT / package).rglob("*.py"):
        part = path.relative_to(ROOT / package).with_suffix("").parts[0]
        needs[part] |= set(parts_imported(path, ROOT / package)) - {part}
    assert set(TopologicalSorter(needs).static_order()) >= needs.keys()


def test_the_front_end_has_one_interface():
    for path in (path for layer in ("compiler", "runtime") for path in (ROOT / layer).rglob("*.py")):
        assert not re.search(r"from \S*frontend\.(?!torch_private)", path.read_text()), path


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports(layer):
    for path in (ROOT / layer).rglob("*.py"):
        allowed = {
            layer,
            *MAY_IMPORT[layer],
            *(["torch"] if "frontend" in path.relative_to(ROOT).parts else []),
        }
        assert set(imports(path)) & WATCHED <= allowed, path


def test_the_optimizers_need_only_torch_and_the_errors():
    for path in (ROOT / "runtime" / "optim").glob("*.py"):
        assert set(re.findall(r"^from (\.\.\S*)", path.read_text(), re.MULTILINE)) <= {"...tiles.errors"}, (
            path
        )


@pytest.mark.parametrize("name", ["poptorch", "popart", "popdist", "torch_glow"])
def test_an_import_name_only_exports(name):
    assert (ROOT / "api" / name / "py.typed").exists()
    for path in (ROOT / "api" / name).glob("*.py"):
        assert {type(node) for node in ast.parse(path.read_text()).body} <= {
            ast.Expr,
            ast.ImportFrom,
            ast.Assign,
        }, path
