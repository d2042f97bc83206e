"""The modules that run a case's lines."""

import math
import zlib
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F

import tilesim

INPUTS, BUFFERS = ("a", "b", "c"), ("s", "t")


class Model(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        self.system, self.weight_kinds = case.system, []
        for name, value in zip(BUFFERS, case.buffers, strict=True):
            self.register_buffer(name, value.clone())
        for kind in case.weight_kinds:
            self.weight(*kind)
        self.code = compile("\n".join(case.lines), "<random graph>", "exec")
        self.result = compile(f"[{', '.join(case.results + case.endings)}]", "<random graph>", "eval")

    def weight(self, dtype, *shape):
        """A parameter, made when it is first asked for. Lines that ask for the same kind share it."""
        name = "_".join([str(dtype).removeprefix("torch."), *map(str, shape)])
        if name not in self._parameters:
            values = _weight_values(shape, zlib.crc32(name.encode()), self.system).to(dtype)
            self.register_parameter(name, torch.nn.Parameter(values, dtype.is_floating_point))
            self.weight_kinds.append((dtype, *shape))
        return getattr(self, name)

    def variables(self, *inputs):
        names = {"torch": torch, "F": F, "tilesim": tilesim, "self": self}
        names |= zip(INPUTS, inputs, strict=True)
        exec(self.code, names)
        return names

    def outputs(self, names):
        return eval(self.result, names)

    def forward(self, a, b, c):
        return self.outputs(self.variables(a, b, c))


class TrainedModel(Model):
    """Each float input has a parameter added, which gets its gradient."""

    def __init__(self, case):
        super().__init__(case)
        self.least = torch.nn.Parameter(torch.ones(1))  # so that there is a gradient
        self.offsets = torch.nn.ParameterList(
            torch.ones_like(x, dtype=x.dtype if x.is_floating_point() else torch.float)
            for x in next(case.micro_batches(case.calls[0]))
        )

    def variables(self, *inputs):
        pairs = zip(inputs, self.offsets, strict=True)
        return super().variables(*(x + offset if x.is_floating_point() else x for x, offset in pairs))

    def loss(self, results, gain):
        terms = [(y * _factors(y.shape)).sum() for y in results]
        return tilesim.identity_loss(sum(terms, self.least) * gain, "sum")

    def forward(self, a, b, c, gain):
        results = super().forward(a, b, c)
        self.loss(results, gain)
        return results


@cache
def _factors(shape):
    """Neighbouring elements count differently in the loss."""
    return torch.from_numpy(np.arange(shape.numel(), dtype=np.float32) % 7 - 2).view(shape)


def _weight_values(shape, seed, system):
    """Sparse enough for sums to stay small, and such that `setWeightType` rounds none of them."""
    generator, depth = torch.Generator().manual_seed(seed), math.prod(shape[1:])
    rows = torch.randint(-3, 4, (shape[0], depth), generator=generator).float()
    rows *= torch.rand(rows.shape, generator=generator) < 8 / depth
    if system.weight_type and len(shape) > 1:
        has_groups = system.weight_type == "int4" and depth // math.gcd(depth, system.group) % 16 == 0
        largest = rows[:, ::16] if has_groups else rows[:, :1]
        signs = torch.randint(2, largest.shape, generator=generator) * 2 - 1
        largest.copy_(signs * (7 if has_groups else 127 / 4))
    return rows.view(shape)
