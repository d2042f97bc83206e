"""Plans and builds contractions: alone on the chip, or in a group that shares it."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ...tiles.numbers import Ints, Shape, ceil_div
from ...tiles.program import Op, Step, Transfer
from ...tiles.target import Target
from ..graph import Node
from ..hints import Group
from ..ops import Conv, Matmul
from ..planning.contraction import plan_contraction, plan_serialized
from ..planning.group import group_requests, plan_group
from ..planning.operands import Operands, operands_of
from ..planning.problem import INPUTS, OUTPUTS, Plan, Problem
from ..settings import Settings
from ..value import Value
from .contraction import describe, lower_contraction, side_by_side
from .steps import Lowered, exchange
from .storage import Home, Site, Storage

_SERIAL_AXES = {"rows": 0, "depth": INPUTS, "columns": OUTPUTS}

_Members: TypeAlias = Sequence[tuple[Site, Node, Conv]]


def lower_alone(storage: Storage, settings: Settings, site: Site, node: Node, op: Conv | Matmul) -> Lowered:
    target, limit = settings.target, settings.temp_limit(op.hints)
    operands = operands_of(node, op)
    home = storage.homes.get(operands.image.root)
    problem = replace(
        operands.problem(op, settings, storage.can_suit),
        activation_run=storage.run_bytes(operands.image),
        weight_run=storage.run_bytes(operands.weights),
        may_relay=True,
        rests_by_batch=home is None or home.region.layout.slot_count == 1,
    )
    if op.hints.serial:
        axis, trips = op.hints.serial
        plan = plan_serialized(target, problem, target.tiles, limit, _SERIAL_AXES[axis], trips)
    else:
        plan = plan_contraction(target, problem, target.tiles, limit)
    tiles = _dithered(target, problem.sizes) if op.hints.dithers else storage.tiles
    operands, relays = _relaid(storage, site, operands, plan)
    phases, home = lower_contraction(storage, site, operands, plan, tiles)
    steps = [*exchange(relays), *side_by_side([phases], plan.trips)]
    return Lowered(steps, home, _macs(op, problem), describe(plan, limit))


def _relaid(storage: Storage, site: Site, operands: Operands, plan: Plan) -> tuple[Operands, list[Transfer]]:
    """An operand that rests in another order is transposed once, and not by every tile that reads it."""
    transfers, unrolls = [], operands.window.along(plan.unrolled_axes).taps > 1

    def relaid(role: str, value: Value, groups_axis: int) -> Value:
        # Unrolled taps join the channels of their own group, so the groups go outside them.
        axes = range(len(value.shape))
        order = sorted(axes, key=lambda axis: not (unrolls and axis == axes[groups_axis]))
        copy, transfer = storage.relaid(site, role, value, tuple(order))
        transfers.append(transfer)
        return copy

    if plan.cost.relays_activations:
        operands = replace(operands, image=relaid("relaid activations", operands.image, -2))
    if plan.cost.relays_weights:
        operands = replace(operands, weights=relaid("relaid weights", operands.weights, -3))
    return operands, transfers


def lower_group(
    storage: Storage, settings: Settings, site: Site, group: Group, members: _Members
) -> tuple[Op, list[Home]]:
    plan: dict[str, Any] = {"type": "serial"}
    if group.is_parallel and len(members) > settings.target.tiles:
        plan["fallback"] = f"its {len(members)} convolutions need a tile each"
    if group.is_parallel and "fallback" not in plan:
        lowered, steps, plan = _in_parallel(storage, settings, group, members)
    else:
        lowered = [lower_alone(storage, settings, *member) for member in members]
        steps = [step for member in lowered for step in member.steps]
    ops = tuple(
        member.as_op(own_site, "conv") for member, (own_site, *_) in zip(lowered, members, strict=True)
    )
    op = Op(site.name, "multiconv", site.origins, tuple(steps), sum(op.macs for op in ops), plan, ops)
    return op, [member.home for member in lowered]


def _in_parallel(
    storage: Storage, settings: Settings, group: Group, members: _Members
) -> tuple[list[Lowered], list[Step], dict[str, Any]]:
    """Each member with its own part of the steps, the shared steps, and the plan for reports."""
    target = settings.target
    given = [(operands_of(node, op), op) for _, node, op in members]
    requests = group_requests(given, settings, storage.can_suit)
    shared = plan_group(target, requests, group.reserved_tiles, group.back_offs)
    is_dithered = any(op.hints.dithers for _, op in given)
    largest = max((request.problem for request in requests), key=lambda problem: problem.macs)
    tiles = _dithered(target, largest.sizes) if is_dithered else storage.tiles

    all_phases, lowered = [], []
    for (site, *_), (operands, op), request, plan, first in zip(
        members, given, requests, shared.plans, shared.first_tiles, strict=True
    ):
        storage.spread(site, operands.image)
        phases, home = lower_contraction(storage, site, operands, plan, tiles[first:])
        all_phases.append(phases)
        steps = side_by_side([phases], plan.trips)
        lowered.append(Lowered(steps, home, _macs(op, request.problem), describe(plan, request.limit)))
    summary = {
        "type": "parallel",
        "reserved_tiles": group.reserved_tiles,
        "cycle_back_off": shared.back_off,
        "dithered": is_dithered,
        "predicted": {"cycles": shared.cycles},
    }
    return lowered, side_by_side(all_phases, shared.plans[0].trips), summary


def _dithered(target: Target, sizes: Shape) -> Ints:
    """The tiles from a start, and in a direction, that a shape's hash picks. Bus neighbours stay together."""
    choice, is_descending = divmod(zlib.crc32(repr(sizes).encode()), 2)
    buses = ceil_div(target.tiles, target.tiles_per_bus)
    start = (1 + choice % max(1, buses - 1)) * target.tiles_per_bus
    tiles = (np.arange(target.tiles) + start) % target.tiles
    return target.tiles - 1 - tiles if is_descending else tiles


def _macs(op: Conv | Matmul, problem: Problem) -> int:
    return (op.useful_macs if isinstance(op, Conv) else None) or problem.macs
