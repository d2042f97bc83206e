"""Maps the top-level folders into one package, and builds the engine."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

LAYERS = ["tiles", "compiler", "simulator", "reports", "runtime"]
IMPORT_NAMES = find_packages("api")

folders = {name: f"api/{name}" for name in IMPORT_NAMES if "." not in name}
folders |= {f"tilesim.{layer}": layer for layer in LAYERS}
subpackages = [f"tilesim.{layer}.{name}" for layer in LAYERS for name in find_packages(layer)]

is_sanitized = os.environ.get("TILESIM_ASAN") == "1"
sanitizer = ["-fsanitize=address", "-fno-omit-frame-pointer", "-O1", "-g1"] if is_sanitized else []
# The first two let loops with sqrt and comparisons use vectors. The last fuses no add unasked.
arithmetic = ["-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
engine = Extension(
    "tilesim.simulator._engine",
    ["simulator/_engine.pyx"],
    include_dirs=["simulator"],
    depends=sorted(map(str, Path("simulator/engine").iterdir())),
    extra_compile_args=["-O3", *arithmetic, "-g0", *sanitizer],
    extra_link_args=sanitizer,
)
checked = os.environ.get("TILESIM_BOUNDS_CHECKS") == "1"
directives = {
    "language_level": 3,
    "boundscheck": checked,
    "initializedcheck": checked,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
}

setup(
    packages=sorted({*IMPORT_NAMES, *folders, *subpackages}),
    package_dir=folders,
    package_data={
        "": ["py.typed"],
        "tilesim.tiles": ["presets/*.toml"],
        "tilesim.reports": ["templates/*.html", "templates/scripts/*.js", "templates/styles/*.css"],
        "tilesim.simulator": ["*.pyi"],
    },
    include_package_data=False,
    ext_modules=cythonize([engine], compiler_directives=directives),
)
