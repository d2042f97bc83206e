"""`verify`, and its comparison of a call that does not train."""

import inspect
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ...compiler.driver import Progress
from ...compiler.frontend import Arguments, TreeSpec, bind, parameters_of
from ...compiler.notes import random_origins
from ...compiler.request import CompileRequest
from ...compiler.settings import Batching, OutputPolicy
from ...simulator.execution import RngState
from ...tiles.errors import Error
from ..compilation import compile_call, no_progress
from ..execution.device import Device, concatenated, spare_pages
from ..execution.executor import unwrapped
from ..options.options import Options
from ..options.settings import checked_options, settings_of
from ..trainers import trainer_of
from .blame import UNKNOWN_CAUSE, Search
from .comparison import (
    Tolerance,
    default_tolerance,
    difference,
    given_tolerance,
    largest_error,
    other_structure,
)
from .eager import call_on_cpu, leaving_alone
from .result import Verification
from .training import verify_step

__all__ = ["Verification", "verify", "verify_call"]

# pytest cuts a long repr, but shows what a failed test has logged. Elsewhere this is silent.
_logger = logging.getLogger("tilesim.verify")
_logger.addHandler(logging.NullHandler())


def verify(
    model: Callable[..., Any],
    /,
    *args: Any,
    options: Options | None = None,
    rtol: Any = inspect.Parameter.empty,
    atol: Any = inspect.Parameter.empty,
    **kwargs: Any,
) -> Verification:
    """Run a call on the simulator and on the CPU. The model and the arguments are left as they were.

    Of a training executor, the outputs and gradients of one step are compared, and nothing is trained.
    With `rtol` or `atol`, each float must be within `atol + rtol * abs(cpu)`. A model that has a parameter of
    that name gets the value instead.
    """
    trainer, model = trainer_of(model, options), unwrapped(model)
    given = {name: x for name, x in (("rtol", rtol), ("atol", atol)) if x is not inspect.Parameter.empty}
    kwargs |= {name: given.pop(name) for name in [*given] if name in parameters_of(model).parameters}
    tolerance = given_tolerance(given.get("rtol"), given.get("atol"))
    arguments = bind(model, args, kwargs)
    if trainer:
        result = verify_step(trainer, trainer.compiled(arguments), arguments, tolerance, no_progress)
    else:
        result = verify_call(model, arguments, options, tolerance, no_progress)
    if not result:
        _logger.warning("%s", result)
    return result


def verify_call(
    model: Callable[..., Any],
    arguments: Arguments,
    options: Options | None,
    tolerance: Tolerance | None,
    progress: Progress,
) -> Verification:
    options, arguments = checked_options(options), arguments.cloned()
    settings = replace(settings_of(options), outputs=OutputPolicy(), cache_folder=None)
    with spare_pages(model) as spare:
        compilation = compile_call(CompileRequest(model, arguments, settings), progress)
        if draws := random_origins(compilation.graphs["translate"]):
            raise Error(
                f"{draws[0]} draws random numbers, which differ from the CPU's, so the results cannot be "
                "compared. For dropout, call model.eval()."
            )
        progress("Running", 0, 1)
        device, changed = Device(compilation, spare), arguments.cloned()
        device.load_weights({})
    actual = [*device.call(changed, RngState(options.random_seed or 0)).tensors, *changed.tensors.values()]
    result, names, expected = _on_cpu(model, arguments, settings.batching)

    if other := other_structure(compilation.captured.result.paths("output"), result.paths("output")):
        return Verification(False, math.inf, "", compilation.profile, (other,), UNKNOWN_CAUSE)
    tolerance = tolerance or default_tolerance(compilation.captured, settings)
    pairs = list(zip(actual, expected, strict=True))
    error = max((largest_error(*pair) for pair in pairs), default=0.0)
    wrong = {number: text for number, pair in enumerate(pairs) if (text := difference(*pair, tolerance))}
    if not wrong:
        return Verification(True, error, None, compilation.profile)
    progress("Looking for the first wrong op", 0, 1)
    cause = Search(model, compilation, arguments, tolerance, min(wrong)).cause()
    texts = tuple(f"{names[number]}: {text}" for number, text in wrong.items())
    return Verification(False, error, cause.origin.module, compilation.profile, texts, cause)


def _on_cpu(
    model: Callable[..., Any], arguments: Arguments, batching: Batching
) -> tuple[TreeSpec, list[str], list[torch.Tensor]]:
    """The outputs, and then the inputs as the call leaves them. Each replica has buffers of its own."""
    changed, results = arguments.cloned(), {}
    for replica in range(batching.replicas):
        with leaving_alone(model):
            for iteration in range(batching.iterations):
                # Replicas may share a micro-batch, which each must find unchanged.
                own = arguments.micro_batch(*batching.part(iteration, replica)).cloned()
                result, tensors = call_on_cpu(model, own)
                results[iteration, replica] = {name: x.clone() for name, x in tensors.items()}
                for name, x in changed.micro_batch(*batching.part(iteration, replica)).tensors.items():
                    x.copy_(own.tensors[name])
    outputs = zip(*(results[turn].values() for turn in sorted(results)), strict=True)
    names = [*results[0, 0], *(f"argument {name}" for name in changed.tensors)]
    return result, names, [*map(concatenated, outputs), *changed.tensors.values()]
