"""Records the vertices that users write. Their Python stays outside the graph, which has a name and costs."""

from collections.abc import Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor

from ....tiles.limits import MOST_TILES
from ....tiles.numbers import ceil_div
from ...ir.ops import Custom
from ..kernel import RENAMED, RowKernel
from .control import tensor_of
from .recording import Recording


def recorded_kernel(
    recording: Recording, kernel: RowKernel, operands: Sequence[Tensor], width: int, dtype: torch.dtype
) -> Tensor:
    """The cost function is asked now for every share that a tile of any chip may get."""
    names = (kernel.name + f"{RENAMED}{number}" * (number > 1) for number in count(1))
    name = next(name for name in names if recording.kernels.setdefault(name, kernel) is kernel)
    rows, first_width = operands[kernel.is_gradient].shape  # a gradient has the result's first
    shares = np.unique(ceil_div(rows, np.arange(1, min(rows, MOST_TILES) + 1))).tolist()
    op = Custom(name, tuple((share, kernel.cycles(share, first_width)) for share in shares))
    with recording.naming(f"tilesim::{kernel.name}"):
        return tensor_of(recording, op, [recording.memory.read(x) for x in operands], ((rows, width), dtype))
