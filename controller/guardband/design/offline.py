"""Everything that is worked out before the first step."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from guardband.design.feedback import best_weights, weighted_gain
from guardband.design.horizon import (
    MOST_STEPS,
    Grid,
    horizon_steps,
    priced_steps,
    response_steps,
    settling_steps,
)
from guardband.design.kalman import Filter, design_filter
from guardband.design.policy_iteration import Lqr
from guardband.design.regulator import regulator
from guardband.design.spread import Noise, Spread
from guardband.design.steady import RestingProblem, reference
from guardband.design.tuning import Tuning
from guardband.design.weights import completed, input_units
from guardband.errors import InputError
from guardband.model import Array
from guardband.model.linear import spectral_radius
from guardband.model.parameters import Kind, Parameters, no_parameters, parameters
from guardband.model.plant import Model
from guardband.model.problem import Task

_MOST_GROWTH_IN_DEAD_TIME = 1e6


class Gains(msgspec.Struct, frozen=True):
    """What a log keeps of a design: the results of iteration and search, on the held state."""

    P: list[list[float]]
    K: list[list[float]]
    iterations: int
    horizon: int
    reference: list[float]
    resting_weights: list[float] | None
    approach_weights: list[float] | None
    approached: list[int]
    approach_prices: list[float]
    tuning: Tuning


@dataclass(frozen=True)
class Design:
    """It holds for any set points and limits. Those of `task` are the ones that it is best for."""

    model: Model
    task: Task
    tuning: Tuning
    filter: Filter
    noise: Noise
    lqr: Lqr
    horizon: int
    reference: Array  # the steady (x, u) of the first set points
    # The extra weights of the best gain on e, where a limit binds at rest. Elsewhere that is K.
    resting_weights: Array | None = None
    # The same for the limits, by row, that bind only on the way to rest. They have a copy of e.
    approach_weights: Array | None = None
    approached: tuple[int, ...] = ()
    # What a unit of each limit's back-off costs on the way, spread over the steps of a run.
    approach_prices: Array | float = 0.0

    @property
    def weights(self) -> list[Array | None]:
        """Those of each copy of e."""
        return [self.resting_weights] + ([self.approach_weights] if self.approached else [])

    @cached_property
    def feedback(self) -> Array:
        """The gain on each copy of e."""
        h, K = self.task.goal.limits.held[-1], self.lqr.K
        return np.array(
            [
                K if extra is None else weighted_gain(self.model, self.task.cost, h, extra, K)
                for extra in self.weights
            ]
        )

    @cached_property
    def owners(self) -> NDArray[np.intp]:
        """The copy of e that judges each limit."""
        rows = np.arange(len(self.task.goal.limits.names))
        return np.isin(rows, self.approached).astype(np.intp)

    @cached_property
    def _spreads(self) -> list[Spread]:
        return [Spread.of(self.model, self.noise, gain) for gain in self.feedback]

    @cached_property
    def sigma(self) -> Array:
        """Each limit's steady spread, at the end of its schedule."""
        h = self.task.goal.limits.held[-1]
        return np.asarray(np.choose(self.owners, [each.sigma(h) for each in self._spreads]))

    @cached_property
    def roughness(self) -> Array:
        h = self.task.goal.limits.held[-1]
        return np.asarray(
            np.choose(self.owners, [s.roughness(self.model, h) for s in self._spreads])
        )

    @cached_property
    def grid(self) -> Grid:
        priced = self.task.cost.price is not None
        return Grid.of(self.model, self.lqr.K, self.horizon, priced, self.tuning)

    @cached_property
    def input_units(self) -> Array:
        return input_units(self.model, self.task.inputs, self.tuning)

    @cached_property
    def response_steps(self) -> float:
        return response_steps(self.model, self.task.cost, self.feedback[0])

    @cached_property
    def noise_cost(self) -> float:
        """What a step of the stated noise costs."""
        return float((self.lqr.P * self.noise.seen).sum()) + 1e-300

    @cached_property
    def parameters(self) -> Parameters:
        model, task, tuning = self.model, self.task, self.tuning
        if not task.plans:
            return no_parameters(model)
        limited = np.asarray(task.goal.limits.h.any((0, 1)))
        if model.stated.equations:
            from guardband.model.dynamics import equation_parameters

            return equation_parameters(model, limited, task.inputs.low, task.inputs.high)
        rest, scale = self.reference[: model.n], np.sqrt(np.diag(self.filter.prior))
        return parameters(model, rest, scale, limited, tuning.most_terms, tuning.kinematic_share)

    @cached_property
    def prior(self) -> Array:
        """θ's variances before any reading."""
        return self.parameters.std**2

    @cached_property
    def theta_range(self) -> tuple[Array, Array]:
        kinds, ends = (
            self.parameters.kinds,
            np.array([[self.tuning.weakest], [self.tuning.strongest]]),
        )
        bounded = [(kinds == Kind.FACTOR) | (kinds == Kind.DELAY), kinds == Kind.POSITIVE]
        least, most = np.select(bounded, [ends - 1, np.log(ends)], np.array([[-np.inf], [np.inf]]))
        return least, most

    @cached_property
    def effect_in_noise(self) -> Array:
        """What a unit of each regressor does to the state in a step, in σ of the noise."""
        sigma = np.sqrt(np.diag(self.filter.W))[:, None]
        return np.asarray(np.linalg.norm(self.parameters.directions / sigma, axis=0))

    @cached_property
    def forecast_correlations(self) -> list[Array]:
        """For each disturbance, that of its errors between the intervals of the plan."""
        stated, times = self.model.stated, np.array(self.grid.times[: self.grid.knots[-1] + 1])
        middles = np.append(
            [-self.model.delay / 2] * bool(self.model.delay), (times[:-1] + times[1:]) / 2
        )
        apart_s = np.abs(middles - middles[:, None]) * stated.period_s
        lasts_s = {each.name: each.error.time_s for each in self.task.signals if each.error}
        return [np.exp(-apart_s / lasts_s.get(name, np.inf)) for name in stated.disturbances]

    @cached_property
    def resting(self) -> RestingProblem:
        return RestingProblem(self.model, self.task)

    @property
    def start(self) -> Array:
        """The held state at the first step, as far as the model says."""
        return _start(self.model, self.task, self.reference)

    def gains(self) -> Gains:
        resting, approach = (
            None if each is None else each.tolist()
            for each in (self.resting_weights, self.approach_weights)
        )
        return Gains(
            self.lqr.P.tolist(),
            self.lqr.K.tolist(),
            self.lqr.iterations,
            self.horizon,
            self.reference.tolist(),
            resting,
            approach,
            list(self.approached),
            np.broadcast_to(self.approach_prices, self.owners.shape).tolist(),
            self.tuning,
        )


def design_at_rest(model: Model, task: Task, tuning: Tuning) -> Design:
    """All but what the way to the rest calls for, which `approach.design` adds."""
    growth = model.delay * np.log(max(spectral_radius(model.A), 1))
    if growth > np.log(_MOST_GROWTH_IN_DEAD_TIME):
        raise InputError(
            "model.delay_s: the plant cannot be stabilised: it runs away more than "
            f"{_MOST_GROWTH_IN_DEAD_TIME:g}-fold within the dead time"
        )
    kalman = design_filter(model)
    noise = Noise.of(model, kalman)
    task, weights = completed(model, task, noise, tuning)
    lqr, rest = regulator(model, task.cost), reference(model, task)
    if not task.plans:
        horizon = settling_steps(model, lqr.K, tuning)
        return Design(model, task, tuning, kalman, noise, lqr, horizon, rest)
    horizon = horizon_steps(model, task, lqr.K, _start(model, task, rest), rest, tuning)
    if task.cost.price:
        horizon = max(priced_steps(model, task, tuning), horizon * (weights is None))
    if weights is None:
        unpriced = np.zeros(len(task.goal.limits.names))
        weights = best_weights(model, task, noise, lqr, unpriced, tuning)
    return Design(model, task, tuning, kalman, noise, lqr, horizon, rest, weights)


def _start(model: Model, task: Task, rest: Array) -> Array:
    mean = model.stated.initial_mean
    return np.concatenate([rest[: model.n] if mean is None else mean, task.inputs.safe])


def restore_design(model: Model, task: Task, gains: Gains) -> Design:
    """The design that gave these gains, with no iteration or search."""
    size, limits = model.n + model.m, len(task.goal.limits.names)

    def array(key: str, values: list[float] | list[list[float]], *shape: int) -> Array:
        if np.array(values, object).shape != shape:
            raise InputError(f"gains.{key}: expected {' by '.join(map(str, shape))} numbers")
        return np.array(values, float)

    def weights(key: str, values: list[float] | None) -> Array | None:
        return None if values is None else array(key, values, limits + 2 * model.m)

    lqr = Lqr(array("P", gains.P, size, size), array("K", gains.K, model.m, size), gains.iterations)
    if not spectral_radius(model.closed_loop(lqr.K)) < 1:
        raise InputError("gains.K: expected a gain that stabilises this model")
    kalman = design_filter(model)
    noise = Noise.of(model, kalman)
    return Design(
        model,
        completed(model, task, noise, gains.tuning)[0],
        gains.tuning,
        kalman,
        noise,
        lqr,
        int(np.clip(gains.horizon, 1, MOST_STEPS)),
        array("reference", gains.reference, size),
        weights("resting_weights", gains.resting_weights),
        weights("approach_weights", gains.approach_weights),
        tuple(gains.approached),
        array("approach_prices", gains.approach_prices, limits),
    )
