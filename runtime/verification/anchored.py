"""One training step on tiles of its own, with every gradient anchored."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import torch

from ...compiler.driver import Progress
from ...compiler.ir.training import GRADIENT
from ...compiler.request import CompileRequest
from ...compiler.settings import OutputPolicy
from ...simulator.execution import RngState
from ...tiles.numbers import round_up
from ..compilation import CompiledFromModel, compile_call
from ..compiled import priced
from ..execution.device import Device, States


def with_gradients(request: CompileRequest, progress: Progress) -> tuple[CompiledFromModel, list[str]]:
    """With the names of the weights that it trains, in the order of the backward pass."""
    captured, training = request.capture(), request.settings.training
    assert captured.backward
    assert training
    graph, names = captured.graph, captured.backward.weights
    positions = {node: number for number, node in enumerate(graph.nodes)}
    gradients = dict(zip(names, graph.outputs[-len(names) :], strict=True))
    trained = {name for group in training.optimizer.groups for name in group.names}
    weights = sorted(trained & gradients.keys(), key=lambda name: (positions[gradients[name]], name))
    anchored = replace(request, captured=captured).with_settings(
        outputs=OutputPolicy(),
        anchors={name: (GRADIENT + name, OutputPolicy(None, is_summed=True)) for name in weights},
        cache_folder=None,
        report_folder=None,
    )
    with warnings.catch_warnings(action="ignore"):  # the executor's own program has given them
        return _with_room(compile_call(anchored, progress)), weights


def _with_room(compiled: CompiledFromModel) -> CompiledFromModel:
    """Anchored gradients all stay until the end. So the same plans and addresses may need larger tiles."""
    if compiled.profile.fits:
        return compiled
    program, peak = compiled.executable.program, compiled.profile.to_dict()["memory"]["fullest_tile"]["bytes"]
    program = replace(program, target=program.target.replace(tile_bytes=int(round_up(peak, 2**14))))
    executable = replace(compiled.executable, program=program)
    return replace(compiled, executable=executable, profile=priced(executable, None)[1])


def step_on_tiles(
    compiled: CompiledFromModel, request: CompileRequest, weights: Sequence[str], states: States, seed: int
) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The outputs, and the sum of each weight's gradients, times the loss scale."""
    device = Device(compiled)
    device.load_weights(states)
    outcome = device.call(request.arguments.cloned(), RngState(seed))
    shapes = [output.shape for output in compiled.executable.outputs[-len(weights) :]]
    by_replica = (
        outcome.anchors[name].reshape(-1, *shape) for name, shape in zip(weights, shapes, strict=True)
    )
    return outcome.tensors, [x.float().sum(0) for x in by_replica]
