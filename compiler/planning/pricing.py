"""Predicts the cost of many splits of one contraction at once. It mirrors `contraction.py`."""

from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np

from ...tiles.costs.exchange import Traffic, neighbours_share_buses, receive_cycles
from ...tiles.costs.scratch import vertex_scratch_bytes
from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import Count, DType, ceil_div, round_up
from ...tiles.program.steps import ALIGNMENT_BYTES
from ...tiles.program.vertices import Map, Reduce
from ...tiles.target import Target
from .problem import GROUPS, INPUTS, LONG_RUN_BYTES, OUTPUTS, Choice, Cost, Problem, sum_chunk
from .splits import code_price, exchange_price, incoming, phase_cycles


def price(target: Target, problem: Problem, choice: Choice) -> Cost:
    parts, block, pitch, trips = choice.parts, choice.block, choice.pitch, choice.trips
    fills_trips: Count = True
    if (serial_axis := choice.serial_axis) is not None:
        fills_trips = ceil_div(problem.sizes[serial_axis], block[serial_axis]) == parts[serial_axis] * trips
    activations_move, weights_move = serial_axis != OUTPUTS, serial_axis != 0
    sum_trips = 1 if serial_axis == INPUTS else trips

    itemsize = problem.dtype.itemsize
    vertex = problem.vertex(choice.method, tuple(block), accumulates=serial_axis == INPUTS)
    x_bytes, w_bytes, partial_bytes = vertex.operand_bytes
    # An operand that only one tile wants can be stored on that tile.
    weight_copies = parts[:GROUPS].prod(axis=0)
    x_stays = problem.places_activations & (parts[OUTPUTS] == 1) & (fills_trips | (not activations_move))
    w_stays = problem.places_weights & (weight_copies == 1) & (fills_trips | (not weights_move))
    w_received = w_bytes * ~w_stays
    vector_bytes = sum(
        round_up(vertex.groups * vertex.outputs * dtype.itemsize, ALIGNMENT_BYTES)
        for dtype in problem.epilogue.inputs[1:]
    )

    is_whole = vertex.inputs == problem.adjacent_inputs
    run = np.minimum(vertex.inputs, problem.adjacent_inputs) * np.where(is_whole, vertex.groups, 1)
    x = incoming(x_bytes * ~x_stays, run * itemsize, neighbours_share_buses(target, pitch))
    if serial_axis == 0 and problem.is_sharded_by_batch and not problem.places_activations:
        # A trip's slice comes from few tiles, and each of them sends all that it holds.
        image_bytes = problem.image_size * itemsize
        x = replace(x, sent_bytes=ceil_div(image_bytes, np.maximum(target.tiles, trips)))
    w_shared = (parts[OUTPUTS] == 1) & neighbours_share_buses(target, weight_copies)
    # Weights that another op has made are not stored block by block.
    w_run = np.where(problem.places_weights | (parts[OUTPUTS] == 1), w_bytes, vertex.outputs * itemsize)
    w = incoming(w_received + vector_bytes, w_run, w_shared)
    weight_size = prod(problem.sizes[GROUPS:]) * problem.window.taps
    x, x_relayout, x_copy = _with_short_runs(
        target, problem, x, problem.activation_run, problem.image_size, trips if activations_move else 1
    )
    w, w_relayout, w_copy = _with_short_runs(
        target, problem, w, problem.weight_run, weight_size, trips if weights_move else 1
    )
    tiles = parts.prod(axis=0)
    if activations_move and weights_move:
        exchange = trips * phase_cycles(target, [x, w], tiles)
    else:
        once, each_trip = (w, x) if activations_move else (x, w)
        exchange = phase_cycles(target, [once], tiles) + trips * phase_cycles(target, [each_trip], tiles)

    shared_barrier = (x_relayout * w_relayout > 0) * exchange_price(target, 1)
    relayout = x_relayout + w_relayout - shared_barrier

    depth, sums = parts[INPUTS], prod(vertex.blocks[-1])
    chunk = sum_chunk(sums, depth, problem.partials)
    reduce, gathered = _price_staged_sum(target, depth, sums, chunk, problem.partials, tiles // depth)

    finish = problem.finish
    channels = vertex.groups * vertex.outputs
    per_channel = ((1, channels),) * len(finish.inputs[1:])
    finisher = Map(finish, (prod(vertex.blocks[-1][:-2]), channels), chunk, (None, *per_channel))
    epilogue = vertex_cycles(target, finisher) * bool(finish.instructions)

    x_held, w_held, partials, gathered = (
        round_up(size, ALIGNMENT_BYTES) for size in (x_bytes, w_received, partial_bytes, gathered)
    )
    held_while_adding = x_held * (not activations_move) + w_held * (not weights_move) + gathered
    held_while_multiplying = x_held + w_held + vertex_scratch_bytes(target, vertex)
    temp_bytes = (
        partials + vector_bytes + x_copy + w_copy + np.maximum(held_while_multiplying, held_while_adding)
    )
    compute = trips * vertex_cycles(target, vertex)
    relayouts = x_relayout > 0, w_relayout > 0, relayout
    return Cost(
        exchange + relayout, compute, sum_trips * reduce, sum_trips * epilogue, temp_bytes, *relayouts
    )


def _with_short_runs(
    target: Target, problem: Problem, traffic: Traffic, run_bytes: int, size: int, trips: Count
) -> tuple[Traffic, Count, Count]:
    """Either every tile that wants a block takes it in short runs, or the operand gets one relayout.

    Gives the traffic, and the cycles and bytes of that new copy.
    """
    nothing = np.zeros_like(traffic.received_bytes)
    if run_bytes >= LONG_RUN_BYTES:
        return traffic, nothing, nothing
    short_runs = np.maximum(traffic.received_runs, traffic.received_bytes // run_bytes)
    direct = replace(traffic, received_runs=short_runs)
    share = round_up(ceil_div(size * problem.dtype.itemsize, target.tiles), ALIGNMENT_BYTES)
    relayout = phase_cycles(target, [incoming(share, run_bytes)])
    saved = trips * (receive_cycles(target, direct) - receive_cycles(target, traffic))
    pays = saved > relayout
    runs = np.where(pays, traffic.received_runs, direct.received_runs)
    return replace(traffic, received_runs=runs), pays * relayout, pays * share


def price_sum(target: Target, depth: Count, chunk: Count, dtype: DType, adders: Count) -> tuple[Count, Count]:
    """The cycles and the temporary bytes of adding partial sums."""
    adder = Reduce("add", 1, depth, chunk, dtype, dtype)
    gathered, summed = adder.operand_bytes
    cycles = phase_cycles(target, [incoming(gathered, summed)], adders) + vertex_cycles(target, adder)
    return (depth > 1) * cycles, (depth > 1) * gathered


def sum_teams(target: Target, depth: Count, dtype: DType) -> Count:
    """Into how many teams the tiles that share a sum fall. A second stage spares each tile many messages."""
    teams = np.sqrt(depth).astype(np.int64)
    spared = depth - teams - ceil_div(depth, teams)
    saved = spared * (target.exchange_run_cycles + 2 * code_price(target))  # it sends as many as it receives
    return np.where(saved > _least_stage_cycles(target, dtype), teams, 1)


@lru_cache(maxsize=64)
def _least_stage_cycles(target: Target, dtype: DType) -> int:
    return int(price_sum(target, 2, 1, dtype, 1)[0])


def _price_staged_sum(
    target: Target, depth: Count, size: Count, chunk: Count, dtype: DType, blocks: Count
) -> tuple[Count, Count]:
    teams, adders = sum_teams(target, depth, dtype), blocks * ceil_div(size, chunk)
    cycles, gathered = price_sum(target, np.where(teams > 1, teams, depth), chunk, dtype, adders)
    if (deep := np.flatnonzero(teams > 1)).size:
        depth, teams = depth[deep], teams[deep]
        chunk = sum_chunk(size[deep], depth // teams, dtype)
        adders = blocks[deep] * teams * ceil_div(size[deep], chunk)
        first, gathered[deep] = price_sum(target, ceil_div(depth, teams), chunk, dtype, adders)
        cycles[deep] += first
    return cycles, gathered
