"""Captures a sweep's graphs in the caller's process, so that no worker needs the model or its weights."""

import copy
import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ...compiler.frontend.arguments import Arguments
from ...compiler.frontend.capture import Captured, capture
from ...compiler.frontend.module_state import name_of, owner_of
from ...tiles.errors import Error
from ..options.config import config_of
from ..options.options import Options
from ..saving.digest import compiler_digest, graph_digest
from ..setup import Setup
from ..stages.placing import marks_of, ops_of
from .blueprint import blueprint_of
from .fingerprint import fingerprint
from .grid import Point


class Variant(NamedTuple):
    """The points of one variant share a graph."""

    batch: int
    dtype: torch.dtype | None  # to convert to, if that changes anything


class Graphs:
    def __init__(
        self, model: Callable[..., Any], arguments: Arguments, options: Options, sets_batch: bool
    ) -> None:
        self._options = options.clone().setTarget(options.target)
        config = config_of(options)
        parts = config.micro_batches
        if sets_batch and not any(x.dim() for x in arguments.tensors.values()):
            raise Error("No input has an axis that could be the batch. Leave batch out of the sweep.")
        # Where each point has its own batch, the inputs are only an example, and need not divide.
        is_example = sets_batch and arguments.samples % parts
        micro_batch = arguments if is_example else arguments.micro_batch(0, parts)
        self._base = Setup(model, micro_batch, config)
        tensors = (*_held(owner_of(model)).values(), *arguments.tensors.values())
        self._float_types = {x.dtype for x in tensors if x.is_floating_point()}
        self._captured = capture(model, micro_batch)

    def identity(self) -> dict[str, str]:
        """All that shapes the figures, besides a point's own values. The values of weights do not."""
        base, captured = self._base, self._captured
        config = replace(
            base.config, report_folder=None, cache_folder=None, allows_overflow=False, ignored=()
        )
        return {
            "inputs": fingerprint(base.arguments.signature[1]),
            "model": fingerprint(
                name_of(base.model),
                graph_digest(captured.graph),
                _annotations(captured, owner_of(base.model)),
            ),
            "options": fingerprint(config),
            "tilesim": fingerprint(compiler_digest()),
        }

    def variant(self, point: Point) -> Variant:
        dtype = getattr(torch, point.values["precision"]) if "precision" in point.values else None
        batch = point.values.get("batch", self._base.arguments.samples)
        return Variant(batch, None if self._float_types <= {dtype} else dtype)

    def packed_graph(self, variant: Variant) -> bytes:
        setup, captured = self._base, self._captured
        if variant.batch != setup.arguments.samples:
            setup = setup.with_batch(variant.batch)
        if variant.dtype is not None:
            setup, captured = _captured_as(variant.dtype, setup)
        elif setup is not self._base:
            captured = capture(setup.model, setup.arguments)
        return pickle.dumps(blueprint_of(owner_of(setup.model), captured, setup.arguments))

    def packed_settings(self, point: Point) -> bytes:
        return pickle.dumps(config_of(point.options(self._options)))


def _annotations(captured: Captured, owner: torch.nn.Module) -> tuple[Any, ...]:
    """What decides the stages and the overlap of host transfers, without source lines, which may move."""
    marks = marks_of(captured, owner)
    ops = [(node.origins[0].module, marks.get(node)) for node in ops_of(captured.graph)]
    blocks = [(module, mark and (mark.name, mark.chip)) for module, mark in ops]
    return blocks, captured.overlaps.inputs, captured.overlaps.outputs


def _held(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


class _Capturing(torch.nn.Module):
    """Lets `functional_call` stand other tensors in for those of a model while it is captured."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.owner, self._setup = owner_of(setup.model), setup

    def forward(self) -> Captured:
        return capture(self._setup.model, self._setup.arguments)


def _captured_as(dtype: torch.dtype, setup: Setup) -> tuple[Setup, Captured]:
    def blank(x: torch.Tensor) -> torch.Tensor:
        if not x.is_floating_point():
            return x
        empty = torch.empty_like(x, dtype=dtype)
        return torch.nn.Parameter(empty, requires_grad=False) if isinstance(x, torch.nn.Parameter) else empty

    setup = replace(setup, arguments=setup.arguments.map(blank))
    if isinstance(setup.model, torch.jit.ScriptModule):
        return setup, capture(copy.deepcopy(setup.model).to(dtype), setup.arguments)
    # `with_dtype` copies the model, but a copy of a function would still name the original's modules.
    capturing = _Capturing(setup)
    blanks = {name: blank(x) for name, x in _held(capturing).items()}
    return setup, torch.func.functional_call(capturing, blanks, ())
