"""Data flows one way, so each folder may import only those before it."""

import ast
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


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports(layer):
    for path in (ROOT / layer).rglob("*.py"):
        allowed = {
            layer,
            *MAY_IMPORT[layer],
            *(["torch"] if "frontend" in path.relative_to(ROOT).parts else []),
        }
        assert set(imports(path)) & WATCHED <= allowed, path
