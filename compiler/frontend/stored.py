"""Replays a program that torch exported earlier, so that its ops keep their first origins."""

import re
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.fx._pytree import tree_flatten_spec
from torch.utils._pytree import tree_unflatten

from .frames import NO_LINE, stored_callers, stored_line
from .origins import CALLERS_KEY, ORIGIN_KEY

_FRAME = re.compile(r'File "(.+)", line (\d+)')


def _frames(node: fx.Node) -> list[tuple[str, str]]:
    return _FRAME.findall(node.meta.get("stack_trace") or "")[::-1]


def source_of(node: fx.Node) -> str | None:
    return stored_line(_frames(node))


def callers_of(node: fx.Node) -> tuple[str, ...]:
    return stored_callers(_frames(node))


def _origin(node: fx.Node) -> tuple[str, str, str]:
    assert isinstance(node.target, torch._ops.OpOverload)
    paths = ["", *(path for path, _ in node.meta.get("nn_module_stack", {}).values())]
    return node.target._schema.name, source_of(node) or NO_LINE, paths[-1]


def as_module(program: ExportedProgram) -> torch.nn.Module:
    module: Any = program.module()
    for node in module.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload):
            notes = {ORIGIN_KEY: _origin(node), CALLERS_KEY: callers_of(node)}
            node.meta["custom"] = {**node.meta.get("custom", {}), **notes}

    def forward(*args: Any, **kwargs: Any) -> Any:
        # Only an interpreter passes a node's annotations on to the next export.
        replay = fx.Interpreter(module)
        replay.extra_traceback = False
        inputs = tree_flatten_spec((args, kwargs), program.call_spec.in_spec)
        return tree_unflatten(replay.run(*inputs, enable_io_processing=False), program.call_spec.out_spec)

    module.forward = forward
    return module  # type: ignore[no-any-return]
