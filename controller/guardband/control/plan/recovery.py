"""Solving the plan, and giving way where it cannot be met.

First to give is the margin for θ, which the readings will close. Next, the strict plan meets its limits at any price. After a gust toward a limit that would mean full
power, back and forth, to save a millimetre, and a real plant would leave the range of its model. So
it is weighed against a gentle plan that heads for the cheapest safe rest, and gives way to that if it
costs several times as much.
"""

from dataclasses import dataclass

import numpy as np

from guardband.control.state import take
from guardband.design.offline import Design
from guardband.design.programme import Programme
from guardband.model import Array, Flags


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
    design: Design, programme: Programme, posed: Posed, recovering: Flags
) -> Found:
    multipliers, failed = programme.strict.solve_each(posed.slack)
    moves = programme.moves(multipliers @ programme.strict.G)
    shortfall = _shortfall(programme, posed, moves)
    ranked = np.flatnonzero((shortfall > posed.for_theta).any((1, 2)) & posed.for_theta.any((1, 2)))
    if len(ranked):
        found, unsolved = programme.solve_ranked(posed.slack[ranked], posed.for_theta[ranked])
        multipliers[ranked[~unsolved]], failed[ranked[~unsolved]] = found[~unsolved], False
        moves = programme.moves(multipliers @ programme.strict.G)
        shortfall = _shortfall(programme, posed, moves)
    gentle = np.zeros(len(moves), bool)
    for run in np.flatnonzero(failed | recovering | (shortfall > 0).any((1, 2))):
        one = take(posed, np.array([run]))
        if (better := _gentler(design, programme, one, multipliers[run], failed[run])) is not None:
            moves[run], gentle[run] = programme.moves(better[None])[0], True
    # The margin for θ is there to be used up as θ is learned.
    infeasible = failed | gentle | (shortfall > posed.for_theta).any((1, 2))
    return Found(posed.free + moves, np.asarray(multipliers.any(1)), infeasible, gentle)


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
    if (overrun[~lost] > 1).any() and (partly := gentle(lost)) is not None:
        if np.log(overruns(partly) / overrun).sum() < 0:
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
