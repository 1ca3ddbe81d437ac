"""Solving the plan, and giving way where it cannot be met.

First to give is the margin for θ, which the readings will close, and then any limit of lower rank.
Next, the strict plan meets its limits at any price. After a gust toward a limit that would mean
full power, back and forth, to save a millimetre, and a real plant would leave the range of its
model. So it is weighed against a gentle plan that heads for the cheapest safe rest, and gives way
to that if it costs several times as much.
"""

from dataclasses import dataclass

import numpy as np

from guardband.control.state import take
from guardband.design.offline import Design
from guardband.design.programme import Programme
from guardband.model import Array, Counts, Flags


@dataclass(slots=True)
class Posed:
    """Each run's programme. The last three are [checkpoint, limit]."""

    free: Array  # the path with no correction
    slack: Array
    room: Array  # inside each bound, with no correction
    tolerated: Array  # the shortfall that is not flagged
    for_theta: Array  # the part of the back-off that may go as θ is learned


@dataclass(frozen=True, slots=True)
class Found:
    """Each run's plan."""

    path: Array
    constrained: Flags
    infeasible: Flags
    gentle: Flags


def solve_or_give_way(
    design: Design,
    programme: Programme,
    posed: Posed,
    pull: Array | None,
    ranks: Counts,
    recovering: Flags,
) -> Found:
    """`pull` is the corrections that a price or a proposal calls for. A gentle plan ignores it."""
    G, slack = programme.strict.G, posed.slack
    wanted = np.zeros((len(slack), G.shape[1]))
    if pull is not None:
        wanted += pull / programme.units
        slack = slack + wanted @ G.T
    multipliers, failed = programme.strict.solve_each(slack)
    moves = programme.moves(wanted + multipliers @ G)
    shortfall = _shortfall(programme, posed, moves)
    ranked = np.flatnonzero((shortfall > posed.for_theta).any((1, 2)) & posed.for_theta.any((1, 2)))
    if len(ranked):
        found, unsolved = programme.solve_ranked(slack[ranked], posed.for_theta[ranked])
        multipliers[ranked[~unsolved]], failed[ranked[~unsolved]] = found[~unsolved], False
        moves = programme.moves(wanted + multipliers @ G)
        shortfall = _shortfall(programme, posed, moves)
    # The margin for θ is there to be used up as θ is learned.
    short = np.maximum(shortfall - posed.for_theta, 0)
    gentle = np.zeros(len(moves), bool)
    for run in np.flatnonzero(failed | recovering | (shortfall > 0).any((1, 2))):
        one, own = take(posed, np.array([run])), multipliers[run]
        better = _by_rank(design, programme, one, wanted[run], own, short[run], ranks)
        # Under slight weights, a gentle plan would do next to nothing.
        if better is None and (failed[run] or not design.task.cost.slight):
            unpulled = own if pull is None else programme.strict.solve(one.slack[0])
            if pull is not None and failed[run] and unpulled is not None:
                better = unpulled @ G
            else:
                lost = failed[run] or unpulled is None
                better = _gentler(
                    design, programme, one, own if unpulled is None else unpulled, lost
                )
            gentle[run] = better is not None
        if better is not None:
            moves[run] = programme.moves(better[None])[0]
    infeasible = failed | gentle | short.any((1, 2))
    constrained = np.asarray(multipliers.any(1))
    if design.task.law == "filter":
        constrained = infeasible | _must_change(
            design, programme, posed, moves, multipliers, shortfall
        )
    return Found(posed.free + moves, constrained, infeasible, gentle)


def _must_change(
    design: Design,
    programme: Programme,
    posed: Posed,
    moves: Array,
    multipliers: Array,
    shortfall: Array,
) -> Flags:
    """The runs whose plan would keep its limits any less well if it began with the proposal."""
    change = multipliers @ programme.strict.G
    change[:, design.model.m :] = 0
    undone = _shortfall(programme, posed, moves - programme.moves(change))
    return np.asarray(
        (undone > np.maximum(shortfall + posed.tolerated, 0) - 0.9 * posed.tolerated).any((1, 2))
    )


def _by_rank(
    design: Design,
    programme: Programme,
    posed: Posed,
    wanted: Array,
    multipliers: Array,
    short: Array,
    ranks: Counts,
) -> Array | None:
    """For one run, a plan in which lower ranks give way, if that saves a limit that is short."""
    G, active = programme.strict.G, (programme.prices(multipliers) > 0).any(0)
    for rank in np.unique(ranks[short.any(0)]):
        if not (active & (ranks > rank)).any():
            break
        found = programme.outranked(ranks - rank).solve(posed.slack[0] + G @ wanted)
        if found is not None:
            moves = programme.moves((wanted + found @ G)[None])
            left = np.maximum(_shortfall(programme, posed, moves) - posed.for_theta, 0)[0]
            before, after = (
                np.diff(design.grid.times) @ (each / posed.tolerated[0])[:, ranks <= rank].sum(1)
                for each in (short, left)
            )
            if after < design.tuning.worth_giving_way * before:
                return np.asarray(wanted + found @ G)
    return None


def _shortfall(programme: Programme, posed: Posed, moves: Array) -> Array:
    return np.asarray(-posed.room - programme.limited(moves) - posed.tolerated)


def _gentler(
    design: Design, programme: Programme, posed: Posed, multipliers: Array, failed: bool
) -> Array | None:
    """For one run, the corrections of a plan to prefer to the strict one, if there is one."""
    tuning, G, linearisation = design.tuning, programme.strict.G, programme.linearisation
    strict, active = multipliers @ G, programme.prices(multipliers) > 0
    to_rest = programme.to_safe_rest(posed.slack[0])
    slack, everything = posed.slack[0] + G @ to_rest, np.ones(active.shape[1], bool)

    def gentle(limits: Flags) -> Array | None:
        found = programme.gentle(limits).solve(slack)
        return None if found is None else found @ G + to_rest

    def overruns(corrections: Array) -> Array:
        """Each limit's worst shortfall over what is tolerated, and at least 1."""
        room = posed.room + programme.limited(programme.moves(corrections[None]))
        return np.asarray((-room / posed.tolerated)[0].max(0, initial=1))

    if failed or not active.any():
        return gentle(everything) if failed else None
    # A limit that is lost anyway is no reason to break another, such as a current or a tilt.
    overrun = overruns(strict)
    lost = programme.same_band[overrun.argmax() if overrun.max() > 1 else active.any(0).argmax()]
    partly = gentle(lost) if (overrun[~lost] > 1).any() else None
    if partly is not None and (overruns(partly) / overrun).prod() < tuning.worth_giving_way:
        return partly
    if not (active.any(0) & programme.coasts).any() or (gentlest := gentle(everything)) is None:
        return None
    departure = posed.free[0, 0] - (posed.free + programme.moves(to_rest[None]))[0, -1]
    unavoidable = departure @ linearisation.lqr.P @ departure

    def cost(corrections: Array) -> float:
        return float(unavoidable + ((corrections - to_rest) ** 2).sum() / 2)

    negligible = tuning.negligible_effort * design.noise_cost
    affordable = tuning.most_cost_ratio * cost(gentlest) + negligible
    # Waiting for a limit that tightens later is far from that rest, yet truly cheaper.
    if cost(strict) <= affordable or strict @ strict <= gentlest @ gentlest:
        return None
    partly = gentlest if lost.all() else gentle(lost)
    return partly if partly is not None and cost(partly) <= affordable else gentlest
