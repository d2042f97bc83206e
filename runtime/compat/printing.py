"""Prints a model with its blocks."""

import textwrap

import torch

from ...compiler.frontend import opening_of


def module_repr(m: torch.nn.Module) -> str:
    """Like `repr`, with the mark of `BeginBlock` before each module that has one."""
    opening = opening_of(m)
    mark = f"BeginBlock(user_id={opening.name}, ipu_id={opening.chip}) " if opening else ""
    children = {name: child for name, child in m._modules.items() if child is not None}
    if not any(opening_of(inner) for child in children.values() for inner in child.modules()):
        return mark + repr(m)
    lines = [*m.extra_repr().splitlines(), *(f"({name}): {module_repr(x)}" for name, x in children.items())]
    body = textwrap.indent("\n".join(lines), "  ")
    return f"{mark}{type(m).__name__}(\n{body}\n)"
