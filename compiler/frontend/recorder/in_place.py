"""Finds the pure op behind one that writes to its arguments: `add` for `add_` and `add.out`."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from ..torch_private import OpOverload


def is_written(parameter: Any) -> bool:
    return bool(parameter.alias_info and parameter.alias_info.is_write)


def by_name(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All of an op's arguments in the order of its schema, defaults included."""
    return {
        parameter.name: args[n] if n < len(args) else kwargs.get(parameter.name, parameter.default_value)
        for n, parameter in enumerate(op._schema.arguments)
    }


@cache
def pure_form(op: OpOverload) -> OpOverload | None:
    """Its last results are the new values of what `op` writes to."""
    name = re.sub(r"^__i(?=\w+shift)|(?<!_)_$", lambda found: found[0][:-1], op.overloadpacket.__name__)
    ours = [_typed(parameter) for parameter in op._schema.arguments if not parameter.is_out]
    packets = (getattr(torch.ops.aten, name + suffix, None) for suffix in ("_functional", ""))
    for packet in filter(None, packets if op.namespace == "aten" else ()):
        for pure in (getattr(packet, variant) for variant in packet.overloads()):
            theirs = pure._schema.arguments
            # A factory also takes the type and the device, which `out` has.
            shared = [_typed(p) for p in theirs if not p.kwarg_only or _typed(p) in ours]
            if shared == ours and not pure._schema.is_mutable:
                return pure  # type: ignore[no-any-return]
    return None


def _typed(parameter: Any) -> tuple[str, str]:
    return parameter.name if parameter.kwarg_only else "", str(parameter.type)
