"""Special functions, integer arithmetic, empty tensors and strides, each in a line as in test_ops.py."""

import pytest
import torch
import torch.nn.functional as F
from torch import special

import tilesim
from support import check, chip

EDGES = [0, -0.0, 1, -1, 0.5, 2.5, -3.5, 30, -50, 1e-30, torch.inf, -torch.inf, torch.nan]
FLOATS = torch.cat([torch.tensor(EDGES), torch.linspace(-0.99, 0.99, 9), torch.logspace(-3, 1.9, 15)])
POSITIVE = torch.logspace(-2, 1.9, 25)
WHOLE = torch.tensor([3, -7, 1, -1, 2, 64, 2**40, -(2**33)])
CODES = torch.arange(2 * 4 * 5 * 6).view(2, 4, 5, 6) * 37 % 23 - 11


def each(names, home=torch):
    return lambda x: [getattr(home, name)(x) for name in names.split()]


def pairs(names, home=torch):
    return lambda x: [getattr(home, name)(x[:, None], x) for name in names.split()]


def write_by_strides(x):
    x = x.clone()
    x.as_strided((2, 2), (5, 2), 1).mul_(3)
    x.diagonal(1).add_(1)
    return x


OPS = {
    "trigonometry": (each("tan asin acos atan sinh cosh asinh acosh atanh exp2 angle"), FLOATS),
    "special": (each("erfc erfinv erfcx ndtri gammaln digamma i0e i1e spherical_bessel_j0", special), FLOATS),
    "bessel": (
        each("i0 i1 bessel_j0 bessel_y0 modified_bessel_k0 scaled_modified_bessel_k1", special),
        POSITIVE,
    ),
    "gamma": (lambda x: (*pairs("gammainc gammaincc zeta", special)(x), x.polygamma(2)), POSITIVE),
    "float_parts": (lambda x: (*x.frexp(), x.signbit(), x.round(decimals=1), x.round(decimals=-1)), FLOATS),
    "float_pairs": (pairs("atan2 hypot copysign fmax fmin nextafter fmod floor_divide"), FLOATS),
    "remainder": (lambda x: (x % 0.7, x % -2, 5 % x, x.div(0.3, rounding_mode="trunc")), FLOATS),
    "integer_pairs": (
        pairs("fmod remainder floor_divide gcd pow bitwise_left_shift bitwise_right_shift"),
        WHOLE,
    ),
    "integer_scalars": (
        lambda x: (
            x // 3,
            x % -5,
            x.div(2, rounding_mode="trunc"),
            x**5,
            x.lcm(x.flip(0) % 9),
            x >> 1,
            1 << x,
        ),
        WHOLE.int(),
    ),
    "integer_products": (
        lambda x: (x @ x.mT, x[0, 0] @ x[0, 0, 0], F.linear(x, x[0, 0], x[0, 0, :, 0])),
        CODES,
    ),
    "long_integer_product": (lambda x: x @ x.T, torch.arange(128 * 300).view(128, 300).to(torch.int8)),
    "integer_convolutions": (
        lambda x: (
            F.conv2d(x, x[:, :2, :2, :3], x[:, 0, 0, 0], (2, 1), 1, (1, 2), groups=2),
            F.conv_transpose2d(x[:, :2], x[:, :3, :2, :3], None, (2, 3), 1, 1, groups=2),
            F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        ),
        CODES,
    ),
    "added_products": (
        lambda c, a, b: (c.addbmm(a, b, beta=2), c[:, 0].addmv(a[0], b[0, :, 0])),
        (5, 4),
        (3, 5, 7),
        (3, 7, 4),
    ),
    "bilinear": (F.bilinear, (5, 3), (5, 4), (2, 3, 4), (2,)),
    "distances": (lambda x: [*(torch.cdist(x, x[:3], p) for p in (0, 1.5, torch.inf)), F.pdist(x)], (6, 9)),
    "empty_reductions": (
        lambda x: (x.sum(1), x.prod(), x.mean(1), x.any(1), x.median(), x.norm(dim=1)),
        (3, 0),
    ),
    "empty_products": (lambda x, c: (x @ x.T, c.addmm(x, x.T), F.linear(x, x, c[0])), (3, 0), (3, 3)),
    "empty_indices": (
        lambda x, none: (x.scatter(0, none, x), x.index_add(0, none, x[:0]), x.masked_scatter(x > 99, x[:0])),
        (3,),
        WHOLE[:0],
    ),
    "strides": (
        lambda x: (
            x.as_strided((3, 2), (1, 4), 2),
            x[1:].as_strided((2,), (5,)),
            (x.T + 1).as_strided((5,), (2,)),
        ),
        (3, 4),
    ),
    "strided_writes": (write_by_strides, (3, 4)),
    "diagonals": (lambda x: x.diagonal_scatter(x.diagonal(-1, 2, 0) * 2, -1, 2, 0), (3, 4, 5)),
}


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    function, *inputs = OPS[name]
    inputs = [x if isinstance(x, torch.Tensor) else torch.randn(x) for x in inputs]
    check(function, *inputs, options=chip(32), tolerance=2e-5)


def test_an_integer_divided_by_zero_is_an_error_that_names_the_op():
    executor = tilesim.inferenceModel(lambda x, y: x % y, chip())
    with pytest.raises(tilesim.Error, match=r"aten::remainder.*divided by zero"):
        executor(WHOLE, WHOLE - 1)
    assert torch.equal(executor(WHOLE + 5, WHOLE), (WHOLE + 5) % WHOLE)
    with pytest.raises(tilesim.Error, match="divided by zero"):
        tilesim.inferenceModel(lambda x: x // 0, chip())(WHOLE)


@pytest.mark.parametrize("x", [torch.ones(4, 4)[:, :2], torch.ones(9)[3:]], ids=["gaps", "offset"])
def test_storage_outside_an_input_is_refused(x):
    with pytest.raises(tilesim.Error, match=r"test_arithmetic.py:\d+ reads a tensor's storage"):
        tilesim.inferenceModel(lambda x: x.as_strided((3,), (1,), 1), chip())(x)


def test_a_failure_while_weights_are_loaded_is_our_error():
    class Positions(torch.nn.Embedding):
        def forward(self, x):
            return x + super().forward(torch.arange(len(x)))

    with pytest.raises(
        tilesim.Error, match=r"aten::embedding failed on weight while the weights were loaded"
    ):
        tilesim.inferenceModel(Positions(3, 2), chip())(torch.ones(4, 2))


def test_an_integer_product_takes_turns_on_a_small_chip():
    a, b = torch.randint(-9, 9, (6, 768)), torch.randint(-9, 9, (768, 48))
    check(torch.matmul, a, b, options=chip(2, tile_bytes=2**20))
