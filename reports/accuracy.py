"""How far to trust a profile: which cycles published figures back, and whether the verdict is close."""

from collections import Counter
from collections.abc import Iterator

from .evidence import BY_KIND, MEMORY_MARGIN
from .ops import CHIP_PHASES, role, row_by_step, rows, runs_in_call
from .text import Data, group_size, listing

_LISTED_CHANGES = 4


def is_close(peak_bytes: int, tile_bytes: int) -> bool:
    return abs(peak_bytes - tile_bytes) <= MEMORY_MARGIN * tile_bytes


def accuracy_section(data: Data) -> Data:
    """By steps, so that each cycle counts once, and the side of a branch that is not timed not at all."""
    found, in_call = rows(data), Counter[str]()
    for step, owner in zip(data["steps"], row_by_step(data)[1:-1], strict=True):
        assert owner is not None
        op = found[owner].op
        in_call[_kind(op)] += sum(step[phase] for phase in CHIP_PHASES) * runs_in_call(data, op)
    cycles = Counter({kind: own // data["iterations"] for kind, own in in_call.items()})
    kinds = [
        {"kind": kind, "cycles": own, "evidence": BY_KIND[kind]._asdict() if kind in BY_KIND else None}
        for kind, own in cycles.most_common()
        if own
    ]
    backed = sum(own for kind, own in cycles.items() if kind in BY_KIND)
    return {"backed_share": backed / (cycles.total() or 1), "kinds": kinds, "memory_margin": MEMORY_MARGIN}


def _kind(op: Data) -> str:
    """Every published contraction is of half or float, and no figure times an optimizer by itself."""
    if role(op) == "update" and op["kind"] != "collective":
        return "optimizer"
    if op["kind"] not in ("conv", "matmul", "multiconv"):
        return str(op["kind"])
    types = " ".join(own["plan"].get("dtype", "") for own in op.get("members", [op]))
    return ("integer_" if "int" in types else "float8_" if "float8" in types else "") + str(op["kind"])


def percent(share: float) -> str:
    """Never rounded to none or all."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def kind_rows(data: Data) -> list[Data]:
    """For text and page. Empty for a profile from before this was recorded."""
    kinds = data["accuracy"]["kinds"] if data.get("accuracy") else []
    total = sum(own["cycles"] for own in kinds) or 1
    return [
        {**own, "name": own["kind"].replace("_", " "), "share": percent(own["cycles"] / total)}
        for own in kinds
    ]


def accuracy_text(data: Data) -> str:
    if not (kinds := kind_rows(data)):
        return ""
    errors = [f"{own['name']} {own['evidence']['median_error']:.0%}" for own in kinds if own["evidence"]]
    others = [own["name"] for own in kinds if not own["evidence"]]
    share = percent(data["accuracy"]["backed_share"])
    text = f"{share} of the on-chip cycles are in op kinds with published figures"
    text += f" (median error: {', '.join(errors)})." if errors else "."
    text += f" Without figures: {', '.join(others)}." if others else ""
    return " ".join(filter(None, [text, training_note(data), changed_target_note(data)]))


def unvalidated_notes(data: Data) -> Iterator[str]:
    if group_size(data) > 1:
        yield "Tensor parallelism is not validated: no published measurement backs its figures."
    if data.get("generation"):
        yield "Of generation, only a decode step of GPT-2 XL has been compared with published figures."
    if data["offchip"]["bytes"]:
        yield "The latency of off-chip memory is not validated: no published measurement backs it."


def training_note(data: Data) -> str:
    """Empty for inference."""
    if not data.get("training"):
        return ""
    return (
        "The figures are of single layers, most of them timed together with their gradients. Of whole "
        "training steps, those of ResNet-50, BERT and GPT-2 have been compared."
    )


def changed_target_note(data: Data) -> str:
    """Empty for a preset."""
    if not (names := list(data["target"].get("changes", ()))):
        return ""
    preset = data["target"].get("preset") or "its preset"
    return f"No figures cover this chip's changes to {preset}: {listing(names, _LISTED_CHANGES)}."


def close_note(data: Data) -> str:
    """Empty unless the verdict is close."""
    if not data.get("close_to_limit"):
        return ""
    return (
        f"It is close: the fullest tile is within {data['accuracy']['memory_margin']:.0%} of the limit, the "
        f"known error of this estimate. On a real chip the model may {'not fit' if data['fits'] else 'fit'}."
    )
