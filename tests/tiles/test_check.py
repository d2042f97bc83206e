"""Break a good program in one way, and see that a checker says so."""

from dataclasses import replace

import pytest
import torch

from support import program_of, small_cnn
from tilesim.simulator.audit import audit
from tilesim.tiles.checks.invariants import check_inside_tiles, check_program
from tilesim.tiles.errors import InvalidProgramError
from tilesim.tiles.program.steps import Exchange


@pytest.fixture(scope="module")
def program():
    return program_of(*small_cnn())


def with_parts(program, **parts):
    (stage,) = program.stages
    return replace(program, stages=(replace(stage, **parts),))


def with_first_steps(program, change):
    first = program.ops[0]
    return with_parts(program, work=(replace(first, steps=tuple(change(first.steps))), *program.ops[1:]))


def test_live_buffers_may_not_overlap(program):
    weights, activations = (transfer.destination.buffer for transfer in program.ops[0].steps[0].transfers[:2])
    addresses = {**program.addresses, activations: program.address_by_tile(weights)[activations.tiles]}
    with pytest.raises(InvalidProgramError, match="overlaps"):
        check_program(replace(program, addresses=addresses))


def test_a_weight_may_not_be_overwritten(program):
    buffer = program.inputs[0].region.buffer
    with pytest.raises(InvalidProgramError, match="overlaps a weight"):
        check_program(replace(program, addresses={**program.addresses, buffer: 0 * buffer.tiles}))


def test_buffers_lie_inside_the_tile(program):
    with pytest.raises(InvalidProgramError, match="overruns tile"):
        check_inside_tiles(replace(program, target=program.target.replace(tile_bytes=100)))


def test_a_vertex_stays_inside_its_buffers(program):
    def grow(steps):
        (vertices,) = steps[1].sets
        larger = replace(vertices, vertex=replace(vertices.vertex, batch=vertices.vertex.batch + 1))
        return [steps[0], replace(steps[1], sets=(larger,)), *steps[2:]]

    with pytest.raises(InvalidProgramError, match="reaches outside"):
        check_program(with_first_steps(program, grow))


def test_a_map_stays_inside_its_source(program):
    (copy,) = program.outputs
    *outer, last = copy.index.views
    stray = replace(copy.index, views=(*outer, replace(last, offset=10**6)))
    with pytest.raises(InvalidProgramError, match="leaves its source"):
        check_program(with_parts(program, outputs=(replace(copy, index=stray),)))


def test_reading_what_was_never_written(program):
    with pytest.raises(InvalidProgramError, match="never written"):
        audit(with_first_steps(program, lambda steps: steps[1:]))


def test_writing_twice(program):
    with pytest.raises(InvalidProgramError, match="twice"):
        audit(with_first_steps(program, lambda steps: [Exchange(steps[0].transfers * 2), *steps[1:]]))


def test_leaving_part_of_a_buffer_unwritten():
    joined = program_of(lambda x, y: torch.cat([x, y]), torch.ones(50), torch.ones(70))
    with pytest.raises(InvalidProgramError, match="never written"):
        audit(with_first_steps(joined, lambda steps: [Exchange(steps[0].transfers[:1])]))
