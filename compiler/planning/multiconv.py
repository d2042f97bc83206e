"""Plans the convolutions of a MultiConv, and says which others would gain from being one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..ir.graph import Node
from ..ir.hints import Group
from ..ir.ops import Conv
from ..ir.value import Value
from ..settings import Settings
from .candidates import best_candidate
from .contraction import place_contraction, plan_contraction, posed
from .group import Request, share_chip
from .operands import Operands, operands_of
from .placement import Placer, dithered
from .plans import MultiConvPlan, Site

# The planner does not see that later ops find a member's result on fewer tiles.
_WORTHWHILE_SHARE = 0.95


def plan_multiconv(placer: Placer, group: Group, members: Sequence[tuple[Site, Node, Conv]]) -> MultiConvPlan:
    target = placer.target
    if not group.is_parallel or len(members) > target.tiles:
        plans = [plan_contraction(placer.at(site), node, op) for site, node, op in members]
        results, cycles = tuple(plan.results[0] for plan in plans), sum(plan.cycles for plan in plans)
        return MultiConvPlan(placer.site, results, cycles, group, members=tuple(plans))

    given = [(operands_of(node, op), op) for _, node, op in members]
    pairs = zip(_requests(placer, given), members, strict=True)
    requests = tuple(replace(request, forced=site.forced) for request, (site, *_) in pairs)
    shares = share_chip(target, requests, group.reserved_tiles, group.back_offs)
    dithers = any(op.hints.dithers for _, op in given)
    largest = max((request.problem for request in requests), key=lambda problem: problem.macs)
    tiles = dithered(target, largest.sizes) if dithers else placer.tiles
    plans, copies = [], dict[Value, Value]()
    for (site, *_), (operands, op), (chosen, first) in zip(members, given, shares.members, strict=True):
        if not chosen.problem.places_activations:
            placer.at(site).spread(operands.image)
        plans.append(place_contraction(placer.at(site), op, operands, chosen, tiles[first:], copies))
    results, cycles = tuple(plan.results[0] for plan in plans), shares.cycles
    return MultiConvPlan(placer.site, results, cycles, group, shares.back_off, dithers, members=tuple(plans))


def worthwhile_group(convs: list[Node], group: Group, settings: Settings) -> list[Node]:
    """Those of some independent convolutions that are faster together than in turn, on an empty chip.

    The largest gain least, and are left out first.
    """
    placer = Placer.empty(settings, convs[0].place.chip)
    target = placer.target
    while 1 < len(convs) <= target.tiles:
        requests = _requests(placer, [(operands_of(c, c.op), c.op) for c in convs if isinstance(c.op, Conv)])
        in_turn = [best_candidate(target, r.problem, target.tiles, r.limit).cost.cycles for r in requests]
        shares = share_chip(target, requests, group.reserved_tiles, group.back_offs)
        if shares.cycles < _WORTHWHILE_SHARE * sum(in_turn) and not shares.excess_bytes(requests):
            return convs
        costliest = in_turn.index(max(in_turn))
        convs = convs[:costliest] + convs[costliest + 1 :]
    return []


def _requests(placer: Placer, members: Sequence[tuple[Operands, Conv]]) -> tuple[Request, ...]:
    """A member can keep its own operands on its tiles, but not what others may read too."""
    readers = Counter(value.root for operands, _ in members for value in (operands.weights, operands.image))

    def is_own(value: Value) -> bool:
        return readers[value.root] == 1 and placer.can_place(value)

    return tuple(
        Request(posed(placer, op, operands, is_own), placer.settings.temp_limit(op.hints))
        for operands, op in members
    )
