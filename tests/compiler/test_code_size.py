"""What keeps the code of a training step small. Each case is also compared with the CPU."""

import numpy as np
import pytest
import torch
from torch import nn

from support import check, chip, program_of
from tilesim.simulator.counting.traffic import TrafficCounts
from tilesim.tiles.program.steps import Compute, Exchange, Repeat
from training_support import Trained, Twins, accumulating, check_gradients, ops_of


def leaves(steps):
    for step in steps:
        yield from leaves(step.body) if isinstance(step, Repeat) else [step]


def transfers(program):
    """The role of each one's destination, and its traffic."""
    counts = TrafficCounts(program.target)
    return [
        (transfer.destination.buffer.name.rpartition(":")[2], counts.on_chip(transfer))
        for op in program.ops
        for step in leaves(op.steps)
        if isinstance(step, Exchange)
        for transfer in step.transfers
    ]


def senders(program, role):
    """For each transfer in that role, the most tiles that one tile hears from."""
    return [int(traffic.received_messages.max()) for own, traffic in transfers(program) if own == role]


@pytest.mark.parametrize("proportion", [0.6, 0.02])
def test_a_transposed_operand_is_laid_out_among_its_readers(proportion):
    def model(x, w):
        return x @ w.sin().T

    inputs, options = (torch.randn(2000, 100), torch.randn(90, 100)), chip(256, proportion)
    check(model, *inputs, options=options, tolerance=1e-3)
    program = program_of(model, *inputs, options=options)
    assert senders(program, "relayout of weights")
    assert max(senders(program, "weights")) <= 24


@pytest.mark.parametrize("tiles", [211, 256])
def test_a_deep_sum_takes_two_stages(tiles):
    inputs = torch.randn(24, 16_384), torch.randn(16_384, 16)
    executor = check(torch.matmul, *inputs, options=chip(tiles), tolerance=1e-3)
    (op,) = ops_of(executor, kind="matmul")
    depth = op["plan"]["split"]["inputs"]
    first, second = senders(program_of(torch.matmul, *inputs, options=chip(tiles)), "gathered")
    assert depth > 50
    assert max(first, second) < 2 * depth**0.5
    assert op["plan"]["predicted"]["cycles"] == pytest.approx(op["cycles"], rel=0.1)


@pytest.mark.parametrize("total", [torch.sum, torch.amax])
def test_a_total_starts_where_its_elements_are(total):
    def model(x, w):
        return total((x @ w).sigmoid() - 2)

    inputs = torch.randn(203, 16), torch.randn(16, 150)
    check(model, *inputs, options=chip(64))
    assert senders(program_of(model, *inputs, options=chip(64)), "input")[0] == 0


def test_reductions_share_a_copy_only_if_they_pad_it_alike():
    def model(x, second):
        y = x.sin() - 2
        return y - y.sum(0) - second(y, 0)

    def fetches(second):
        def own(x):
            return model(x, second)

        x = torch.randn(1009, 48)
        check(own, x, options=chip(64), tolerance=1e-3)
        moved = transfers(program_of(own, x, options=chip(64)))
        return sum(np.sum(t.received_bytes + t.copied_bytes) >= x.nbytes for _, t in moved)

    assert (fetches(torch.mean), fetches(torch.amax)) == (1, 2)


def normalising(*widths):
    norms = nn.ModuleList(map(nn.BatchNorm1d, widths))
    model = Trained(
        lambda m, *xs: torch.cat([n(x)[:2] for n, x in zip(m.norms, xs, strict=True)], 1), norms=norms
    )
    return check_gradients(model, *(torch.randn(500, n) for n in widths), options=chip(64), tolerance=1e-3)


def test_the_sums_and_the_small_ops_of_a_norm_share_their_steps():
    model = Trained(lambda m, x: m.norm(x)[:2], norm=nn.BatchNorm1d(48))
    twins = Twins(model, options=accumulating(2, chip(64))).train([(torch.randn(1000, 48),)]).check(1e-3)
    program = twins.executor._compiled().executable.program
    shared = {
        op.kind for op in program.ops for step in op.steps if isinstance(step, Compute) and len(step.sets) > 1
    }
    assert shared == {"reduce", "elementwise"}


def test_the_weights_of_unlike_norms_lie_apart():
    program = normalising(64, 96, 128, 192)._compiled().executable.program
    weights = [copy.region.buffer for copy in program.weights if copy.region.buffer.category == "weight"]
    assert len({int(buffer.tiles[0]) for buffer in weights if buffer.name.endswith("weight")}) > 2
