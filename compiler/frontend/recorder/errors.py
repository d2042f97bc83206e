"""What a capture says when it cannot follow the model."""

import contextlib
import re
import sys
import traceback
from collections.abc import Iterator

from ....tiles.errors import Error
from ..frames import current_line, failing_line

IN_FORWARD = "Raised by the model while tilesim captured it."
_ABOUT_FAKES = re.compile(
    r"Fake ?Tensor|not allocated|data pointer|[Mm]eta tensor|is read-only|vmap: .*\.item\(\)"
)
_OBSERVERS = re.compile(r"torch.?ao.quantization.(pt2e.)?observer\.py$")


class NeedsTraceError(Error):
    """There are no fake quantized tensors. A model that has one is captured again, through a trace."""

    def __init__(self, line: str) -> None:
        super().__init__(f"{line} uses a quantized tensor where tilesim cannot follow. Trace the model.")


def _is_in_observer() -> bool:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(map(_OBSERVERS.search, files))


def data_dependence_error(line: str) -> Error:
    if _is_in_observer():
        return Error(
            f"{line} runs a quantization observer that reads a tensor's values in Python. Calibrate the "
            "model on the CPU, and then convert it, or call model.apply(disable_observer). Only "
            "FusedMovingAvgObsFakeQuantize can observe on the tiles."
        )
    return Error(
        f"{line} needs a tensor's values in Python (an `if`, `.item()`, `int()`, or a shape that depends "
        "on data), but values are not known while compiling. Keep the computation in tensors of a fixed "
        "shape, with torch.where, torch.cond or tilesim.dynamic_slice, or pass the value as a plain argument."
        ' The host can run a part with fixed shapes through tilesim.CPU(function, "name"), and any part '
        'under torch.compile(model, backend="tilesim").'
    )


@contextlib.contextmanager
def in_forward() -> Iterator[None]:
    """The model's own faults pass with a note. Those that come only from capturing it become ours."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, Error) and _ABOUT_FAKES.search(str(error)):
            reason = str(error).strip().partition("\n")[0]
            raise Error(
                f"tilesim cannot capture the model at {failing_line(error) or current_line()}: {reason}\n"
                "Its tensors have no values while it is compiled. Compute with torch's ops alone."
            ) from None
        error.add_note(IN_FORWARD)
        raise


def is_from_forward(error: Exception) -> bool:
    return IN_FORWARD in getattr(error, "__notes__", ())
