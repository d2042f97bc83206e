"""Writes docs/ops.md from the table of translations, the decompositions and the recorded verdicts."""

import json
import textwrap
from collections import defaultdict
from pathlib import Path

import torch

from tilesim.compiler.frontend.recorder.decompositions import decompositions, is_composite, overload
from tilesim.compiler.translate import TRANSLATIONS

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"
_TEMPLATE = Path(__file__).with_name("ops_template.md")
_RESULTS = Path(__file__).with_name("results.json")

# The core ops that need neither a translation nor a decomposition, or that can have none.
EXCEPTIONS = {
    "Known while compiling": "arange sym_is_contiguous sym_numel sym_size sym_storage_offset sym_stride",
    "Refused where inputs or weights decide a shape or a Python number": "_local_scalar_dense nonzero",
    "Refused: the tiles have no Fourier transforms": "_fft_c2r _fft_r2c",
}


def core_ops():
    names = (
        name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if "aten::" in name
    )
    scripted = (schema for schema in torch._C._jit_get_all_schemas() if schema.name.startswith("aten::sym_"))
    names = {*names, *(f"{s.name.removeprefix('aten::')}.{s.overload_name}" for s in scripted)}
    return [op for op in map(overload, sorted(names)) if torch.Tag.core in op.tags]


def is_covered(op):
    """Capture replaces an op that writes to its arguments by one that does not."""
    name = op.overloadpacket.__name__
    pure = [f"{name.rstrip('_')}.default", f"{name}_functional.default"] if op._schema.is_mutable else []
    decomposed = {known.__name__ for known in decompositions()}
    forms = (op.__name__, *pure)
    is_rewritten = torch.Tag.inplace_view in op.tags or ("::sym_" not in op.name() and is_composite(op))
    return is_rewritten or any(form in TRANSLATIONS or form in decomposed for form in forms)


def _code(names):
    return " ".join(f"`{name}`" for name in sorted(set(names)))


def _family(translation):
    """The module that defines it, seen through partials."""
    return getattr(translation, "func", translation).__module__.rpartition(".")[2]


def page():
    results, families, core = json.loads(_RESULTS.read_text()), defaultdict(list), set(core_ops())
    for name, translation in TRANSLATIONS.items():
        if "::" not in name:
            families[_family(translation)].append(name.partition(".")[0])
    figures = []
    for dtype, run in results.items():
        counts = [len(names.split()) for names in run["entries"].values()]
        figures.append(f"| {' | '.join(map(str, [dtype, sum(counts), *counts, run['tolerance']]))} |")
    main = results["float32"]
    refused = {name: set(run["entries"]["refused"].split()) for name, run in results.items()}
    only_forward = _code(refused["float32 gradients"] - refused["float32"])
    return _TEMPLATE.read_text().format(
        **main,
        figures="\n".join(figures),
        refused=textwrap.fill(_code(refused["float32"]), 116),
        without_gradients=textwrap.fill(
            f"These run, but their gradients are refused: {only_forward}."
            if only_forward
            else "Every other entry that has a gradient in torch has one on the tiles.",
            116,
        ),
        core=len(core),
        covered=sum(map(is_covered, core)),
        exceptions="\n".join(f"| {_code(names.split())} | {why} |" for why, names in EXCEPTIONS.items()),
        translated="\n".join(f"| {family} | {_code(families[family])} |" for family in sorted(families)),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
