"""Which operands and intermediates torch rounds to half. Values span the whole range, so each rule shows."""

import pytest
import torch
import torch.nn.functional as F

from support import check, chip

COUNT = 256  # whole vectors, as torch rounds the rest of a tensor in more steps
_random = torch.Generator().manual_seed(0)
X, Y = (
    (10 ** torch.empty(COUNT).uniform_(-3, 4.6, generator=_random) * torch.tensor([1, -1]).repeat(128)).half()
    for _ in range(2)
)
NEAR_ONE = torch.linspace(0.5, 1.5, COUNT).half()
INTEGERS = torch.randint(1, 100_000, (COUNT,), generator=_random)
# No half holds any of these.
SCALARS = [torch.tensor(150_529), torch.tensor([2051]), torch.tensor(6.283185307), torch.tensor(100_000.3)]
NUMBERS = [6.283185307, 2051, 100_000.3, 1e-9]

EXACT = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "add_scaled": lambda x, y: torch.add(x, y, alpha=0.37),
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "div_trunc": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "remainder": lambda x, y: x % y,
    "less": lambda x, y: x < y,
}
CLOSE = {
    "atan2": torch.atan2,
    "hypot": torch.hypot,
    "logaddexp": torch.logaddexp,
    "addcdiv": lambda x, y: torch.addcdiv(x * 0, x, y),
}


@pytest.mark.parametrize("name", EXACT)
def test_either_operand_of_another_type(name):
    def model(x, *tensors):
        others = [*tensors, *NUMBERS]
        return [EXACT[name](x, y) for y in others] + [EXACT[name](y, x) for y in others]

    check(model, X, Y, INTEGERS, *SCALARS, tolerance=0)


@pytest.mark.parametrize("name", CLOSE)
def test_functions_round_their_operands_first(name):
    check(lambda x, *others: [CLOSE[name](x, y) for y in others], X, INTEGERS, *SCALARS, tolerance=1e-3)


def test_a_count_beyond_the_range_of_half_divides_unrounded():
    x = torch.full((3, 224, 224), 0.25).half()
    check(lambda x: (x.sum() / (x > 0).sum(), x.nanmean(), x.sum() // (x > 0).sum()), x, tolerance=0)


def test_numbers_in_remainders_and_powers():
    check(lambda x: (x.fmod(6.283185307), x // 6.283185307, F.softshrink(x, 0.3)), X, tolerance=0)
    check(lambda x, y: (x**20.3, 1.0001**y, x**3, x.xlogy(2.5)), NEAR_ONE, X, tolerance=1e-3)


@pytest.mark.parametrize("dtype", [torch.half, torch.float, torch.long])
def test_ldexp_has_no_power_that_overflows(dtype):
    exponents = torch.arange(COUNT) % 61 - 30
    check(
        lambda x, n: [x.ldexp(own) for own in (n, n * 5, n[50], n.half(), n.float())],
        X.to(dtype),
        exponents,
        tolerance=0,
    )


def test_searches_compare_as_half():
    check(lambda x, n: (torch.bucketize(x, n), torch.isin(n.half(), n)), X, INTEGERS.sort().values)


def test_a_product_is_scaled_before_it_is_rounded():
    x = torch.full((8, 8), 300).half()
    check(lambda x: [torch.addmm(x, x, x, alpha=1e-3, beta=beta) for beta in (0, 0.5)], x, tolerance=1e-3)


@pytest.mark.parametrize("shape", [(2,), (2, 2)])
def test_a_product_is_added_to_before_it_is_rounded(shape):
    x, addend = torch.full((2, 2), 45).half() + torch.eye(2).half(), torch.full(shape, -4096).half()
    check(lambda x, addend: [torch.addmm(addend, x, x, alpha=a) for a in (1, 1.5)], x, addend, tolerance=0)


@pytest.mark.parametrize("tiles", [1, 7])
def test_a_product_is_rounded_before_the_op_that_is_fused_into_it(tiles):
    x, w = torch.randint(-60, 60, (16, 8)).half(), torch.randint(-60, 60, (8, 16)).half()
    check(lambda x, w: ((x @ w) % 7, (x @ (w * 32)) / 64), x, w, options=chip(tiles), tolerance=0)


def test_attention_keeps_its_scores_in_float():
    def model(x, mask):
        return [F.scaled_dot_product_attention(x * size, x.flip(2) * size, x, mask) for size in (1, 6, 300)]

    mask = torch.zeros(9, 9).half().index_fill(0, torch.tensor(2), torch.finfo(torch.half).min)
    check(model, torch.randn(1, 2, 9, 8).half(), mask, tolerance=4e-3)


def test_evenly_spaced_integers_are_torchs_own():
    check(lambda x: x + torch.linspace(0, 7, 50, dtype=torch.long), torch.arange(50), tolerance=0)
