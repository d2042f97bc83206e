"""Plant a bug in the rules of liveness, which allocator and overlap check share. The audit must see it."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import tilesim
from support import chip, program_of, sharded, small_cnn, stack
from tilesim.compiler import allocation
from tilesim.simulator.audit import audit
from tilesim.simulator.chip import Chips, Seeds
from tilesim.tiles.checks import invariants as check
from tilesim.tiles.errors import InvalidProgramError
from tilesim.tiles.program.liveness import Lifetime, lifetimes
from tilesim.tiles.program.steps import Branch, Buffer, Repeat


def with_stages(program, part, change):
    stages = (replace(stage, **{part: tuple(change(getattr(stage, part)))}) for stage in program.stages)
    return replace(program, stages=tuple(stages))


def with_steps(program, change):
    return with_stages(
        program, "work", lambda ops: [replace(op, steps=tuple(change(op.steps))) for op in ops]
    )


def forgets_loops(program):
    def flat(steps):
        for step in steps:
            yield from flat(step.body) if isinstance(step, Repeat) else [step]

    return lifetimes(with_steps(program, flat))


def forgets_pipelines(program):
    return lifetimes(replace(program, is_pipelined=False))


def forgets_overlap(program):
    for part in ("inputs", "outputs"):
        program = with_stages(program, part, lambda copies: [replace(c, overlaps=False) for c in copies])
    return lifetimes(program)


def forgets_inputs(program):
    return lifetimes(with_stages(program, "inputs", lambda _: ()))


def forgets_outputs(program):
    return lifetimes(with_stages(program, "outputs", lambda _: ()))


def frees_a_step_early(program):
    spans = lifetimes(program)
    return {buffer: Lifetime(own.first, max(own.first, own.last - 1)) for buffer, own in spans.items()}


def lstm():
    return nn.LSTM(8, 16), [torch.randn(5, 2, 8)], chip()


def cnn():
    model, x = small_cnn()
    return model, [x], chip()


def pipeline():
    return stack(6, chips=3), [torch.randn(8, 32)], chip().deviceIterations(4)


class Overlapped(nn.Module):
    def forward(self, x):
        x = tilesim.set_overlap_for_input(x, tilesim.OverlapMode.OverlapDeviceIterationLoop)
        return tilesim.set_overlap_for_output(x.sin(), tilesim.OverlapMode.OverlapDeviceIterationLoop)


def overlapped():
    options = chip(40).deviceIterations(3)
    options.TensorLocations.numIOTiles(32)
    return Overlapped(), [torch.randn(6, 128)], options


def two_ends():
    layers = stack()
    return lambda x, y: (x.sin(), layers(x) @ y), [torch.randn(8, 32), torch.randn(32, 4)], chip()


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = stack()
        self.register_buffer("offset", torch.zeros(8, 32))

    def forward(self, x):
        return self.layers(x + self.offset)


def with_state():
    options = chip()
    options.updatableNamedBuffers(["offset"])
    return Offset(), [torch.randn(8, 32)], options


@pytest.fixture(params=["run", "estimate"])
def use(request):
    def run(model, inputs, options):
        return tilesim.inferenceModel(model, options)(*inputs)

    def estimate(model, inputs, options):
        return tilesim.estimate(model, *inputs, options=options)

    return run if request.param == "run" else estimate


@pytest.mark.parametrize(
    ("faulty", "case"),
    [
        (forgets_loops, lstm),
        (forgets_pipelines, pipeline),
        (forgets_overlap, overlapped),
        (forgets_inputs, two_ends),
        (forgets_outputs, two_ends),
        (frees_a_step_early, cnn),
    ],
)
def test_a_missing_rule_of_liveness(faulty, case, use, monkeypatch):
    use(*case())
    for user in (allocation, check):
        monkeypatch.setattr(user, "lifetimes", faulty)
    with pytest.raises(InvalidProgramError, match="wrote last"):
        use(*case())


@pytest.mark.parametrize(("kept", "case"), [("state", cnn), ("weight", with_state)])
def test_a_missing_rule_of_residency(kept, case, use, monkeypatch):
    """One iteration gives right values. Only the next call would read what was overwritten."""
    use(*case())
    monkeypatch.setattr(Buffer, "is_resident", property(lambda buffer: buffer.category == kept))
    with pytest.raises(InvalidProgramError, match="wrote last"):
        use(*case())


def test_a_stage_may_not_read_another_iteration():
    """Only a pipeline needs the second stage to pass on what the first sends to the third."""
    program = program_of(along_two_ways, torch.ones(4, 8), options=sharded(chip().deviceIterations(4)))
    with pytest.raises(InvalidProgramError, match="another iteration"):
        audit(allocation.allocate(replace(program, is_pipelined=True)))


def along_two_ways(x):
    with tilesim.Block(ipu_id=0):
        x = x.sin()
    with tilesim.Block(ipu_id=1):
        y = x.cos()
    with tilesim.Block(ipu_id=2):
        return x + y


@pytest.fixture
def branching():
    return program_of(lambda x: tilesim.cond(x.sum() > 0, torch.sin, [x], torch.cos, [x]), torch.ones(64))


@pytest.mark.parametrize("side", ["then", "otherwise"])
def test_both_sides_of_a_branch_must_write_its_result(branching, side):
    def emptied(steps):
        return [replace(step, **{side: ()}) if isinstance(step, Branch) else step for step in steps]

    with pytest.raises(InvalidProgramError, match="one side of a branch"):
        audit(with_steps(branching, emptied))


def test_a_side_of_a_branch_may_not_read_what_the_other_wrote(branching):
    def borrowing(steps):
        return [replace(s, otherwise=s.then[-1:]) if isinstance(s, Branch) else s for s in steps]

    with pytest.raises(InvalidProgramError, match="A step reads bytes"):
        audit(with_steps(branching, borrowing))


def test_the_tiles_must_agree_at_a_branch(branching):
    (op,) = (op for op in branching.ops if isinstance(op.steps[-1], Branch))
    chips, flag = Chips(branching), op.steps[-1].flag.buffer
    chips.sram(flag.tiles[-1])[branching.addresses[flag][-1]] = 1
    with pytest.raises(InvalidProgramError, match="tiles disagree"):
        chips.run(op.steps[-1:], 1, Seeds(0, 0), None)
