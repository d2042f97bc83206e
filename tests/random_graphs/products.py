"""Convolutions and matmuls on the CPU, as the reference needs them."""

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

_PRODUCTS = (F.linear, F.conv1d, F.conv2d, torch.Tensor.matmul)


class InexactError(ValueError):
    """A value could be rounded, so torch's result is not the only right one."""


class ExactProducts(TorchFunctionMode):
    """Rounds operands as `enableFloat8` does, and refuses a sum whose result could depend on its order."""

    def __init__(self, float8):
        super().__init__()
        self._float8 = float8

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in _PRODUCTS and args[0].is_floating_point():
            operands, rest = args[:2], args[2:]
            if self._float8:
                operands = [self._rounded(x) for x in operands]
            whole = [_in_whole_numbers(x) for x in operands]
            largest = function(*whole, *(None if torch.is_tensor(x) else x for x in rest)).max()
            sums = [args[0].dtype, *[torch.half] * bool(self._float8)]
            if not largest * max(torch.finfo(dtype).eps for dtype in sums) <= 2:
                raise InexactError
            args = (*operands, *rest)
        return function(*args, **kwargs or {})

    def _rounded(self, x):
        """Which operands count as weights is the compiler's choice, so both scales must agree on others."""
        dtype = self._float8["dtype"]
        largest = torch.finfo(dtype).max
        first, second = (
            (x.float() / scale).clamp(-largest, largest).to(dtype).float() * scale
            for scale in (2.0 ** self._float8[f"{kind}_exponent"] for kind in ("activation", "weight"))
        )
        if not torch.equal(first, second):
            raise InexactError
        return first.to(x.dtype)


def _in_whole_numbers(x):
    x = x.detach().double().abs()
    for _ in range(8):
        if not x.frac().any():
            return x
        x = x * 2
    raise InexactError
