"""`verify`, and what it says."""

import inspect
import logging
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ...compiler.driver import Progress
from ...compiler.frontend import Arguments, TreeSpec, bind, parameters_of
from ...compiler.notes import random_origins
from ...compiler.request import CompileRequest
from ...compiler.settings import Batching, OutputPolicy
from ...reports.profile import Profile
from ...simulator.execution import RngState
from ...tiles.errors import Error
from ..compilation import compile_call, no_progress
from ..execution.device import Device, concatenated
from ..execution.executor import unwrapped
from ..options.options import Options
from ..options.settings import checked_options, settings_of
from .blame import UNKNOWN_CAUSE, Cause, Search
from .comparison import Tolerance, default_tolerance, difference, given_tolerance, largest_error
from .eager import call_on_cpu, leaving_alone

_SHOWN_OUTPUTS = 5

# pytest cuts a long repr, but shows what a failed test has logged. Elsewhere this is silent.
_logger = logging.getLogger("tilesim.verify")
_logger.addHandler(logging.NullHandler())


@dataclass(frozen=True, repr=False)
class Verification:
    ok: bool
    max_abs_error: float  # over all outputs
    first_mismatch: str | None  # a module's path, which is "" for the model's own forward
    profile: Profile
    _differences: tuple[str, ...] = field(default=(), compare=False)
    _cause: Cause | None = field(default=None, compare=False)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        """All in one short line, which is what a failed `assert` shows."""
        if self._cause is None:
            return f"Verification(ok={self.ok}, max_abs_error={self.max_abs_error}, first_mismatch=None)"
        origin = replace(self._cause.origin, source=os.path.basename(self._cause.origin.source))
        return f"<{self._differences[0]}{f'; first in {origin}' if origin.op else ''}>"

    def __str__(self) -> str:
        error, cause = f"largest error {self.max_abs_error:.3g}", self._cause
        if cause is None:
            return f"Outputs match CPU torch ({error})."
        layer, origin = self.first_mismatch or "the model's own forward", cause.origin
        lines = [
            f"Outputs differ from CPU torch ({error}).",
            *(f"  {x}" for x in self._differences[:_SHOWN_OUTPUTS]),
        ]
        if (more := len(self._differences) - _SHOWN_OUTPUTS) > 0:
            lines.append(f"  and {more} more")
        lines.append(
            f"The first layer to diverge is {layer}"
            + (f": {origin.op} at {origin.source}." if origin.op else ".")
        )
        if cause.fused_with:
            lines.append(f"It runs as one op with {', '.join(map(str, cause.fused_with))}.")
        if cause.is_miscaptured:
            lines.append(
                "The tiles compute what was captured, but the CPU does something else there. Python state "
                "and branches are fixed when a model is compiled, and torch's int8 kernels may saturate."
            )
        return "\n".join(lines)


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

    With `rtol` or `atol`, each float must be within `atol + rtol * abs(cpu)`. A model that has a parameter of
    that name gets the value instead.
    """
    model = unwrapped(model)
    given = {name: x for name, x in (("rtol", rtol), ("atol", atol)) if x is not inspect.Parameter.empty}
    kwargs |= {name: given.pop(name) for name in [*given] if name in parameters_of(model).parameters}
    tolerance = given_tolerance(given.get("rtol"), given.get("atol"))
    result = verify_call(model, bind(model, args, kwargs), options, tolerance, no_progress)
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
    options, arguments = checked_options(options), _cloned(arguments)
    settings = replace(settings_of(options), outputs=OutputPolicy(), cache_folder=None)
    compilation = compile_call(CompileRequest(model, arguments, settings), progress)
    if draws := random_origins(compilation.graphs["translate"]):
        raise Error(
            f"{draws[0]} draws random numbers, which differ from the CPU's, so the results cannot be "
            "compared. For dropout, call model.eval()."
        )
    progress("Running", 0, 1)
    device, changed = Device(compilation), _cloned(arguments)
    device.load_weights({})
    actual = [*device.call(changed, RngState(options.random_seed or 0)).tensors, *changed.tensors.values()]
    result, names, expected = _on_cpu(model, arguments, settings.batching)

    if other := _other_structure(compilation.captured.result, result):
        return Verification(False, math.inf, "", compilation.profile, (other,), UNKNOWN_CAUSE)
    tolerance = tolerance or default_tolerance(compilation.captured)
    pairs = list(zip(actual, expected, strict=True))
    error = max((largest_error(*pair) for pair in pairs), default=0.0)
    wrong = {number: text for number, pair in enumerate(pairs) if (text := difference(*pair, tolerance))}
    if not wrong:
        return Verification(True, error, None, compilation.profile)
    progress("Looking for the first wrong op", 0, 1)
    cause = Search(model, compilation, arguments, tolerance, min(wrong)).cause()
    texts = tuple(f"{names[number]}: {text}" for number, text in wrong.items())
    return Verification(False, error, cause.origin.module, compilation.profile, texts, cause)


def _other_structure(actual: TreeSpec, expected: TreeSpec) -> str | None:
    ours, theirs = actual.paths("output"), expected.paths("output")
    if len(ours) != len(theirs):
        return f"the tiles give {len(ours)} tensors, CPU {len(theirs)}"
    return next((f"the tiles give {a}, CPU {b}" for a, b in zip(ours, theirs, strict=True) if a != b), None)


def _cloned(arguments: Arguments) -> Arguments:
    return arguments.map(lambda x: x.detach().clone())


def _on_cpu(
    model: Callable[..., Any], arguments: Arguments, batching: Batching
) -> tuple[TreeSpec, list[str], list[torch.Tensor]]:
    """The outputs, and then the inputs as the call leaves them. Each replica has buffers of its own."""
    changed, results = _cloned(arguments), {}
    for replica in range(batching.replicas):
        with leaving_alone(model):
            for iteration in range(batching.iterations):
                # Replicas may share a micro-batch, which each must find unchanged.
                own = _cloned(arguments.micro_batch(*batching.part(iteration, replica)))
                result, tensors = call_on_cpu(model, own)
                results[iteration, replica] = {name: x.clone() for name, x in tensors.items()}
                for name, x in changed.micro_batch(*batching.part(iteration, replica)).tensors.items():
                    x.copy_(own.tensors[name])
    outputs = zip(*(results[turn].values() for turn in sorted(results)), strict=True)
    names = [*results[0, 0], *(f"argument {name}" for name in changed.tensors)]
    return result, names, [*map(concatenated, outputs), *changed.tensors.values()]
