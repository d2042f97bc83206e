"""Captures a sweep's graphs in the caller's process, so that no worker needs the model or its weights."""

import copyreg
import io
import pickle
import pkgutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import torch

from ...compiler.digest import compiler_digest, graph_digest
from ...compiler.frontend import Arguments, CapturedModel, capture, owner_of
from ...compiler.ir.training import Optimizer
from ...compiler.request import CompileRequest
from ...compiler.settings import Batching, Generation, Settings
from ...tiles.errors import Error
from ..generation import NEW_TOKENS, PROMPT_TOKENS, Shapes, expected_generation, request_for, settings_for
from ..options.options import Options
from ..options.settings import settings_of
from .fingerprint import fingerprint
from .grid import Point


class Variant(NamedTuple):
    """The points of one variant share a graph."""

    batch: int
    dtype: torch.dtype | None  # to convert to, if that changes anything


class Graphs:
    def __init__(
        self,
        model: Callable[..., Any],
        arguments: Arguments,
        options: Options,
        sets_batch: bool,
        optimizer: Optimizer | None = None,
    ) -> None:
        """With an optimizer, those of a training step."""
        self._options, self._optimizer = options.clone().setTarget(options.target), optimizer
        settings = settings_of(options, None, optimizer)
        parts = settings.batching.micro_batches
        if sets_batch and not any(x.dim() for x in arguments.batched.values()):
            raise Error("No input has an axis that could be the batch. Leave batch out of the sweep.")
        # Where each point has its own batch, the inputs are only an example, and need not divide.
        is_example = sets_batch and arguments.samples % parts
        micro_batch = arguments if is_example else arguments.micro_batch(0, parts)
        self._settings, self._captured = settings, capture(model, micro_batch, trains=optimizer is not None)
        alone = replace(settings, batching=Batching())
        self._base = CompileRequest(model, micro_batch, alone, self._captured)
        owner = owner_of(model)
        tensors = (*owner.parameters(), *owner.buffers(), *arguments.tensors.values())
        self._float_types = {x.dtype for x in tensors if x.is_floating_point()}

    def identity(self) -> dict[str, str]:
        """All that shapes the figures, besides a point's own values. The values of weights do not."""
        return _identity(self._base.arguments.signature[1], self._captured, self._settings)

    def variant(self, point: Point) -> Variant:
        batch = point.values.get("batch", self._base.arguments.samples)
        return Variant(batch, point.float_type(self._float_types))

    def packed_graph(self, variant: Variant) -> bytes:
        request = self._base
        if variant.batch != request.arguments.samples:
            request = request.with_batch(variant.batch)
        if variant.dtype is not None:
            request = request.with_float_type(variant.dtype)
        return _packed(request.capture())

    def packed_settings(self, point: Point) -> bytes:
        optimizer = self._optimizer and point.optimizer(self._optimizer)
        return pickle.dumps(settings_of(point.options(self._options), None, optimizer))


class GenerationGraphs:
    """The same for a language model, whose inputs follow from each point."""

    def __init__(self, model: Any, options: Options) -> None:
        self._model, self._options = model, options.clone().setTarget(options.target)
        self._float_types = {x.dtype for x in model.parameters() if x.is_floating_point()}

    def identity(self) -> dict[str, str]:
        settings = settings_of(self._options)
        captured = request_for(
            self._model, expected_generation(self._model, False, 1, 1, 1)[0], settings
        ).capture()
        return _identity("generation", captured, settings)

    def _expected(self, point: Point) -> tuple[Shapes, Generation]:
        defaults = {"weight_streaming": self._options.weight_streaming, "batch": 1}
        defaults |= {"prompt_tokens": PROMPT_TOKENS, "new_tokens": NEW_TOKENS}
        return expected_generation(self._model, *(point.values.get(*pair) for pair in defaults.items()))

    def variant(self, point: Point) -> tuple[Shapes, torch.dtype | None]:
        return self._expected(point)[0], point.float_type(self._float_types)

    def packed_graph(self, variant: tuple[Shapes, torch.dtype | None]) -> bytes:
        request = request_for(self._model, variant[0], settings_of(self._options))
        return _packed((request.with_float_type(variant[1]) if variant[1] else request).capture())

    def packed_settings(self, point: Point) -> bytes:
        return pickle.dumps(settings_for(settings_of(point.options(self._options)), self._expected(point)[1]))


AnyGraphs: TypeAlias = Graphs | GenerationGraphs


def _packed(captured: CapturedModel) -> bytes:
    """Pickle would name a memory format by the first module that has imported torch, maybe the user's."""
    pickler = pickle.Pickler(file := io.BytesIO())
    by_name: dict[type, Any] = {torch.memory_format: lambda own: (pkgutil.resolve_name, (str(own),))}
    pickler.dispatch_table = {**copyreg.dispatch_table, **by_name}
    pickler.dump(captured.without_model())
    return file.getvalue()


def _identity(inputs: Any, captured: CapturedModel, settings: Settings) -> dict[str, str]:
    return {
        "inputs": fingerprint(inputs),
        "model": fingerprint(captured.name, graph_digest(captured.graph), _annotations(captured)),
        "options": fingerprint(settings.for_program()),
        "tilesim": fingerprint(compiler_digest()),
    }


def _annotations(captured: CapturedModel) -> tuple[Any, ...]:
    """What decides the stages and the overlap of host transfers, without source lines, which may move."""
    ops = [(node.origins[0].module, captured.blocks.get(node)) for node in captured.graph.ops()]
    blocks = [(module, mark and (mark.name, mark.chip)) for module, mark in ops]
    return blocks, captured.overlaps.inputs, captured.overlaps.outputs
