"""Each op in a line: a function, and the shapes of its inputs or the inputs themselves."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import check, chip, with_statistics

IMAGE = (2, 6, 7, 9)
SPECIAL = torch.tensor([0, -0.0, 1, -1, 0.5, 2.5, -3.5, 30, -100, 1e-30, torch.inf, -torch.inf, torch.nan])
WHOLE = torch.tensor([[3, -7, 0], [2**40, 3, -(2**33)]])
FLAGS = torch.tensor([[True, False, True], [False, False, False]])


def assign(x, y):
    x = x.clone()
    x[:, 1] = 5
    x[1, ::2] = y[0, ::2]
    x[..., 1:8:3] *= 2
    return x


def each(names, home=torch):
    return lambda x: [getattr(home, name)(x) for name in names.split()]


OPS = {
    "unary": (
        each("neg abs floor ceil round trunc exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal"),
        SPECIAL,
    ),
    "unary2": (each("sin cos erf tanh sigmoid square sign isnan isinf logical_not"), SPECIAL),
    "activations": (
        each("relu relu6 hardtanh hardsigmoid leaky_relu elu selu celu softplus softsign", F),
        SPECIAL,
    ),
    "activations2": (each("silu gelu mish hardswish logsigmoid tanhshrink softshrink hardshrink", F), IMAGE),
    "gelu_tanh": (lambda x: F.gelu(x, approximate="tanh"), IMAGE),
    "threshold": (lambda x: (F.threshold(x, 0.1, 7), F.glu(x, 1)), IMAGE),
    "prelu": (F.prelu, IMAGE, (6,)),
    "broadcast": (
        lambda x, y, z: (x + y, x * z, y / z, torch.sub(z, x, alpha=3), 2 - x),
        IMAGE,
        (6, 1, 9),
        (),
    ),
    "outer": (lambda x, y: x * y, (37, 1), (1, 53)),
    "extremes": (
        lambda x: (x.maximum(x.flip(0)), x.minimum(x.flip(0)), x.clamp(min=0.5), x.clamp(2, 1)),
        SPECIAL,
    ),
    "clamp_tensor": (lambda x, y: x.clamp(y, y + 1), IMAGE, (9,)),
    "power": (lambda x: [*(x**n for n in (0, 1, 2, 3, -1, 0.5, -0.5, 1.7, -2)), 2**x, x**x], SPECIAL),
    "compare": (lambda x: [x > 0, x <= x.flip(0), x == x, x != 1, torch.where(x < 1, x, 2.0)], SPECIAL),
    "masked_fill": (lambda x: x.masked_fill(x < 0, -torch.inf), IMAGE),
    "integers": (
        lambda x: (x * 3 + 1, x.abs(), x.clamp(-5, 5), x / 2, x > 2.5, x.sum(0), x.amin(), ~x & 6),
        WHOLE,
    ),
    "wrapping": (
        lambda x: (x.to(torch.uint8) * 100 + 7, x.int() - 1, (x.to(torch.int8) * 50).float()),
        WHOLE,
    ),
    "narrow_scalars": (
        lambda x: (x > 300, x > torch.tensor(300), x.clamp(-5, 252)),
        torch.arange(256).byte(),
    ),
    "half_by_scalar": (
        lambda x: (x * 2**-10 * torch.tensor(2.0**20), x / (x.float().sum() * 1024)),
        torch.arange(64).half(),
    ),
    "bools": (
        lambda x: (~x, x & x[0], x ^ x[1], x + x, x.sum(), x.any(1), x.all(), x.float().mean(), x * 2),
        FLAGS,
    ),
    "casts": (lambda x: (x.half(), (x * 9).int(), x.bool(), (x * 9).long() * 0.5), IMAGE),
    "uint8_image": (lambda x: x.permute(2, 0, 1) / 255, torch.arange(60, dtype=torch.uint8).view(4, 5, 3)),
    "sums": (
        lambda x: (x.sum(), x.sum((0, 2)), x.mean(-1, keepdim=True), x.mean(), x.prod(1), x.norm(dim=1)),
        IMAGE,
    ),
    "norms": (lambda x: [x.norm(order, (1, 3)) for order in (0, 1, 3, torch.inf, -torch.inf)], IMAGE),
    "long_sum": (lambda x: (x + 1).mean(), (100_003,)),
    "max": (lambda x: (x.max(), x.amin((1, 3)), *x.max(1), *x.min(-1, True), x.argmax(), x.argmin(2)), IMAGE),
    "argmax_ties": (lambda x: (x.argmax(), x[:-1].argmin(), (x * 0 + 1)[:5].argmax(), x.amax()), SPECIAL),
    "moments": (
        lambda x: (x.var(), x.std(1), *torch.var_mean(x, (0, 2), correction=0), x.logsumexp(1)),
        IMAGE,
    ),
    "softmax": (lambda x: (x.softmax(1), (x * 100).log_softmax(-1), F.normalize(x)), IMAGE),
    "scalar": (lambda x: (x.sum(), x.softmax(0), x[None] + 1, x.argmax()), ()),
    "views": (
        lambda x: (x.flatten(1), x.mT, x[1, 2:, ::2, -3:], x[:, None].squeeze(1), x.flip(1, 2), x),
        IMAGE,
    ),
    "splits": (lambda x: (*x.chunk(4, -1), *x.unbind(0), *x.split([1, 5], 1)), IMAGE),
    "repeats": (
        lambda x: (x.repeat(2, 1, 2, 1, 3), x[:1].expand(3, -1, -1, -1), x.repeat_interleave(2, 1)),
        IMAGE,
    ),
    "windows": (lambda x: (x.unfold(2, 3, 2), x.diagonal(1, 3, 1), x.diagonal(-2)), IMAGE),
    "shuffles": (lambda x: (F.channel_shuffle(x, 3), F.pixel_shuffle(x[:, :4], 2)), IMAGE),
    "cat": (
        lambda x, y: (torch.cat([x, y, x[:, :0], x.half()], 1), torch.stack([x, x + 1], -1)),
        IMAGE,
        (2, 1, 7, 9),
    ),
    "pads": (
        lambda x: [F.pad(x, (2, 1, 0, 3), mode) for mode in ("constant", "reflect", "replicate", "circular")],
        IMAGE,
    ),
    "crops": (lambda x: (F.pad(x, (-2, 1, 3, -1), value=4), F.pad(x, (-2, 1, 3, -1), "reflect")), IMAGE),
    "upsample": (lambda x: F.interpolate(x, scale_factor=(2, 3)), IMAGE),
    "assign": (assign, IMAGE, IMAGE),
    "fills": (
        lambda x: (torch.zeros_like(x), x + torch.ones(9), x * torch.arange(9), x.new_full((2,), 3)),
        IMAGE,
    ),
    "empty": (lambda x: (x[:0] + 1, x + 1), IMAGE),
    "many_axes": (lambda x: x.permute(*range(11, -1, -1)) + x, (2,) * 12),
    "vectors": (lambda m, v: (m @ v, v @ m.T, v @ v, F.linear(m, v), F.linear(v, m)), (5, 11), (11,)),
    "addmm": (lambda c, a, b: (c.addmm(a, b), c.addmm(a, b, beta=0.5, alpha=2)), (1, 4), (5, 11), (11, 4)),
    "einsum": (lambda a, b: torch.einsum("bhqd,bhkd->bhqk", a, b), IMAGE, IMAGE),
    "same_padding": (lambda x, w: F.conv2d(x, w, padding="same"), IMAGE, (3, 6, 2, 4)),
    "unbatched": (lambda x, w: F.avg_pool2d(F.max_pool2d(F.conv2d(x[0], w), 2, 1), 2), IMAGE, (3, 6, 2, 4)),
    "dilated_pool": (lambda x: F.max_pool2d(x - 9, 2, 1, 1, (2, 3)), IMAGE),
    "oversized_pool": (
        lambda x: [pool(x, 1280, ceil_mode=True) for pool in (F.avg_pool2d, F.max_pool2d)],
        IMAGE,
    ),
    "pool_divisor": (lambda x: (F.avg_pool2d(x, 3, divisor_override=2), F.avg_pool2d(x, (7, 9))), IMAGE),
    "adaptive_up": (lambda x: (F.adaptive_avg_pool2d(x, (10, 1)), F.adaptive_avg_pool2d(x, (7, 9))), IMAGE),
    "response_norm": (lambda x: (F.local_response_norm(x, 3), F.lp_pool2d(x, 2, 2)), IMAGE),
    "norm_inputs": (lambda x, m, v: F.batch_norm(x, m, v.exp()), IMAGE, (6,), (6,)),
}

LAYERS = {
    "batch_norm": lambda: nn.BatchNorm2d(6),
    "plain_batch_norm": lambda: nn.BatchNorm2d(6, affine=False),
    "batch_statistics": lambda: nn.BatchNorm2d(6, track_running_stats=False),
    "instance_norm": lambda: nn.InstanceNorm2d(6, affine=True),
    "group_norm": lambda: nn.GroupNorm(3, 6),
    "layer_norm": lambda: nn.LayerNorm((7, 9)),
    "dropout": lambda: nn.Sequential(nn.Dropout(), nn.Dropout2d()),
    "reflected_conv": lambda: nn.Conv2d(6, 4, 3, padding=1, padding_mode="reflect"),
    "channels_last": lambda: nn.Sequential(nn.Conv2d(6, 4, 3), nn.AdaptiveAvgPool2d(1)).to(
        memory_format=torch.channels_last
    ),
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(6, 4, 3)),
}


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    function, *inputs = OPS[name]
    check(function, *(x if isinstance(x, torch.Tensor) else torch.randn(x) for x in inputs), tolerance=2e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    check(with_statistics(LAYERS[name]()), torch.randn(IMAGE), tolerance=2e-5)


@pytest.mark.parametrize("name", ["activations2", "broadcast", "sums", "softmax", "pads", "pool_divisor"])
def test_op_in_half(name):
    function, *shapes = OPS[name]
    check(function, *(torch.randn(shape).half() for shape in shapes), tolerance=4e-3)


@pytest.mark.parametrize("tiles", [1, 7])
def test_a_product_ignores_what_earlier_ops_left_in_the_padding_of_its_operand(tiles):
    # Padding holds zeros before the reciprocal, and infinities after it.
    x, weights = torch.rand(3, 5).half() + 1, torch.rand(5, 5).half() + 1
    check(lambda x, w: (x @ w).reciprocal() @ w, x, weights, options=chip(tiles), tolerance=4e-3)
