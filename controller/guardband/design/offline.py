"""Everything that is worked out before the first step."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from guardband.design.discrete import DiscreteModel, discretise
from guardband.design.feedback import best_feedback, stiffer_gains
from guardband.design.horizon import MAX_HORIZON, horizon_steps, settling_steps
from guardband.design.kalman import Filter, design_filter
from guardband.design.linear import spectral_radius
from guardband.design.policy_iteration import Lqr
from guardband.design.regulator import regulator
from guardband.design.spread import Noise, Spread
from guardband.design.steady import reference
from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import cost_arrays, input_bounds
from guardband.scenario.table import convert

_MOST_GROWTH_IN_DEAD_TIME = 1e6


class Gains(msgspec.Struct, frozen=True):
    """What a log keeps of a design: the results of iteration and search, on the held state."""

    P: list[list[float]]
    K: list[list[float]]
    iterations: int
    horizon: int
    feedback: list[list[float]] | None
    approach: list[list[float]] | None
    approached: list[int]
    stiffer: list[list[list[float]]]


@dataclass(frozen=True)
class Design:
    model: DiscreteModel
    filter: Filter
    noise: Noise
    lqr: Lqr
    horizon: int
    # The best gain on the noise where a limit binds at rest. Elsewhere that is K.
    resting_gain: Array | None
    # The same for the limits, by row, that bind only on the way to rest.
    approach_gain: Array | None = None
    approached: tuple[int, ...] = ()
    # Gains on the noise to fall back on if it is so wide that a band's back-offs would meet.
    stiffer_gains: tuple[Array, ...] = ()

    @property
    def feedback(self) -> Array:
        return self.lqr.K if self.resting_gain is None else self.resting_gain

    def spread(self, limits: int) -> Spread:
        gains = (
            [self.feedback] if self.approach_gain is None else [self.feedback, self.approach_gain]
        )
        owner = np.isin(np.arange(limits), self.approached) * (len(gains) - 1)
        return Spread.of(self.model, self.noise, gains, owner)

    @property
    def spectral_radius(self) -> float:
        return spectral_radius(self.model.closed_loop(self.lqr.K))

    def gains(self) -> dict[str, Any]:
        lqr, searched = self.lqr, (self.resting_gain, self.approach_gain)
        resting, approach = (None if gain is None else gain.tolist() for gain in searched)
        P, K, approached = lqr.P.tolist(), lqr.K.tolist(), list(self.approached)
        stiffer = [gain.tolist() for gain in self.stiffer_gains]
        gains = Gains(P, K, lqr.iterations, self.horizon, resting, approach, approached, stiffer)
        return msgspec.structs.asdict(gains)


def design(scenario: Scenario, gains: dict[str, Any] | None = None) -> Design:
    model = discretise(scenario)
    lqr = None if gains else regulator(scenario, model)
    growth = model.delay * np.log(max(spectral_radius(model.A), 1))
    if growth > np.log(_MOST_GROWTH_IN_DEAD_TIME):
        raise InputError(
            "model.delay_s: the plant cannot be stabilised: it runs away more than "
            f"{_MOST_GROWTH_IN_DEAD_TIME:g}-fold within the dead time"
        )
    kalman = design_filter(scenario, model)
    noise = Noise.of(model, kalman)
    if lqr is None:
        return _restore(model, kalman, noise, convert(gains, Gains, "gains"))
    if scenario.control.law != "default":
        return Design(model, kalman, noise, lqr, settling_steps(model.closed_loop(lqr.K)), None)
    resting = best_feedback(scenario, model, noise, lqr)
    stiffer = stiffer_gains(scenario, model, noise, lqr, lqr.K if resting is None else resting)
    horizon = _horizon(scenario, model, lqr)
    return Design(model, kalman, noise, lqr, horizon, resting, stiffer_gains=tuple(stiffer))


def first_state(scenario: Scenario, rest: Array) -> Array:
    """The held state at the start, as far as the scenario says."""
    mean = scenario.initial.mean or rest[: len(scenario.model.states)]
    return np.concatenate([mean, scenario.safe_input])


def _horizon(scenario: Scenario, model: DiscreteModel, lqr: Lqr) -> int:
    Q, R, _ = cost_arrays(scenario)
    low, high, max_step = input_bounds(scenario)
    rest = reference(scenario, model)
    u = np.clip(rest[model.n :], low, high)
    room = np.maximum(high - u, u - low)
    return horizon_steps(model, Q, R, lqr.K, first_state(scenario, rest) - rest, room, max_step)


def _restore(model: DiscreteModel, kalman: Filter, noise: Noise, gains: Gains) -> Design:
    size = model.n + model.m

    def matrix(key: str, rows: list[list[float]], count: int) -> Array:
        if [len(row) for row in rows] != [size] * count:
            raise InputError(f"gains.{key}: expected {count} rows of {size} numbers")
        return np.array(rows)

    def gain(key: str, rows: list[list[float]]) -> Array:
        result = matrix(key, rows, model.m)
        if not spectral_radius(model.closed_loop(result)) < 1:
            raise InputError(f"gains.{key}: expected a gain that stabilises this model")
        return result

    lqr = Lqr(matrix("P", gains.P, size), gain("K", gains.K), gains.iterations)
    resting = None if gains.feedback is None else gain("feedback", gains.feedback)
    approach = None if gains.approach is None else gain("approach", gains.approach)
    horizon = min(max(gains.horizon, 1), MAX_HORIZON)
    stiffer = tuple(gain("stiffer", each) for each in gains.stiffer)
    approached = tuple(gains.approached)
    return Design(model, kalman, noise, lqr, horizon, resting, approach, approached, stiffer)
