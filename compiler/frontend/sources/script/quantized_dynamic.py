"""Dynamic quantization: layers that take and give floats, and quantize each input by its own range."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...calls.quantized import choose_qparams, fma, integer_linear
from ...recorder.cells import CELLS
from ...recorder.current import current_recording
from ...recorder.recurrent import recurrent, refuse_packed
from ...torch_private import on_real_tensors
from .packed_weights import Layer, unpacked
from .quantized_math import RefusalError, centred_sums, fbgemm_codes

_LAST_CODE = 255


def _linear(x: Tensor, layer: Layer, reduces_range: bool) -> Tensor:
    if x.dtype != torch.float:
        raise RuntimeError(f"a dynamically quantized layer takes float32, not {x.dtype}")
    if layer.weights.is_floating_point():
        return F.linear(x, layer.weights.float(), layer.bias)
    if not x.numel():
        return x.new_empty(*x.shape[:-1], len(layer.weights))
    last = _LAST_CODE // 2 if reduces_range else _LAST_CODE
    scale, zero_point = choose_qparams(x.amin(), x.amax(), 0, last, True)
    codes = fbgemm_codes(x, scale.reciprocal(), zero_point).clamp(0, _LAST_CODE).byte()
    sums = centred_sums(partial(integer_linear, codes), zero_point.int(), layer).float()
    units = scale * layer.scales
    return sums * units if layer.bias is None else fma(sums, units, layer.bias)


def _packed_linear(x: Tensor, packed: Any, reduces_range: bool = False) -> Tensor:
    with on_real_tensors():
        layer = unpacked(packed)
    return _linear(x, layer, reduces_range)


def _recurrent(
    name: str, x: Tensor, first: Any, cells: Any, has_biases: Any, *rest: Any
) -> tuple[Tensor, ...]:
    """As in torch, a layer's whole input sequence has one range, and each step's state has its own."""
    if not isinstance(has_biases, bool):
        refuse_packed()
    weights = []
    with on_real_tensors():
        for cell in cells:
            state = None if isinstance(cell, Tensor) else cell.__getstate__()[0]
            if state is None or state[0] not in ("quantized_dynamic", "quantized_fp16"):
                raise RefusalError("Its weights are in an old format. Quantize the float model again.")
            *_, flags, packed = state
            weights += [partial(_linear, layer=unpacked(own), reduces_range=any(flags)) for own in packed]
    recording = current_recording()
    assert recording is not None
    return recurrent(
        CELLS[name], recording, x, first, weights, False, *rest[:5], linear=lambda x, layer, _: layer(x)
    )


def _cell(name: str, x: Tensor, state: Any, of_input: Any, of_state: Any, *_biases: Tensor) -> Any:
    """The biases are among the packed weights too."""
    states = [state] if isinstance(state, Tensor) else state
    new, _ = CELLS[name].step(
        _packed_linear(x, of_input, True), _packed_linear(states[0], of_state, True), *states
    )
    return new[0] if isinstance(state, Tensor) else tuple(new)


DYNAMIC_OPS: dict[str, Callable[..., Any]] = {
    **{f"quantized::linear_dynamic{end}": _packed_linear for end in ("", "_fp16")},
    **{
        f"quantized::linear_relu_dynamic{end}": lambda *args: _packed_linear(*args).relu()
        for end in ("", "_fp16")
    },
    **{f"aten::quantized_{name}": partial(_recurrent, name) for name in ("lstm", "gru")},
    **{f"quantized::quantized_{name}_cell_dynamic": partial(_cell, name) for name in CELLS},
}
