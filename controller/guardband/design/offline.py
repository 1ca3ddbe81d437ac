"""Everything that is worked out before the first step."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from guardband.design.feedback import best_weights, weighted_gain
from guardband.design.horizon import Grid, horizon_steps, response_steps, settling_steps
from guardband.design.kalman import Filter, design_filter
from guardband.design.policy_iteration import Lqr
from guardband.design.regulator import regulator
from guardband.design.spread import Noise, Spread
from guardband.design.steady import RestingProblem, reference
from guardband.design.tuning import Tuning
from guardband.errors import InputError
from guardband.model import Array
from guardband.model.linear import power_and_series, spectral_radius
from guardband.model.parameters import Parameters, no_parameters, parameters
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
        h, K = self.task.goal.limits.h[-1], self.lqr.K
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
    def sigma(self) -> Array:
        """Each limit's steady spread, at the end of its schedule."""
        h = self.task.goal.limits.h[-1]
        each = [Spread.of(self.model, self.noise, gain).sigma(h) for gain in self.feedback]
        return np.asarray(np.choose(self.owners, each))

    @cached_property
    def grid(self) -> Grid:
        return Grid.of(self.model, self.lqr.K, self.horizon, self.tuning)

    @cached_property
    def response_steps(self) -> float:
        return response_steps(self.model, self.task.cost, self.feedback[0])

    @cached_property
    def noise_cost(self) -> float:
        """What a step of the stated noise costs."""
        return float((self.lqr.P * self.noise.seen).sum()) + 1e-300

    @cached_property
    def parameters(self) -> Parameters:
        if self.task.law != "default":
            return no_parameters(self.model)
        n, scale = self.model.n, np.sqrt(np.diag(self.filter.prior))
        limited = np.asarray(self.task.goal.limits.h.any((0, 1)))
        return parameters(self.model, self.reference[:n], scale, limited, self.tuning.most_terms)

    @cached_property
    def prior(self) -> Array:
        """θ's variances before any reading. A load has none until the readings call for one."""
        found, stated = self.parameters, self.model.stated
        shares = np.where(found.kinematic, self.tuning.kinematic_share, 1)
        return np.pad((stated.uncertainty * shares) ** 2, (0, len(found.loaded)))

    @cached_property
    def effect_in_noise(self) -> Array:
        """What a unit of each regressor does to the state in a step, in σ of the noise."""
        sigma = np.sqrt(np.diag(self.filter.W))[:, None]
        return np.asarray(np.linalg.norm(self.parameters.directions / sigma, axis=0))

    @cached_property
    def dead_time_effect(self) -> Array:
        """What each parameter adds to the state over the dead time, for a regressor of 1."""
        return power_and_series(self.model.A, self.parameters.directions, self.model.delay)[1]

    @cached_property
    def resting(self) -> RestingProblem:
        task = self.task
        return RestingProblem(self.model, task.cost, task.inputs, task.goal.limits.h[-1])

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
    lqr = regulator(model, task.cost)
    growth = model.delay * np.log(max(spectral_radius(model.A), 1))
    if growth > np.log(_MOST_GROWTH_IN_DEAD_TIME):
        raise InputError(
            "model.delay_s: the plant cannot be stabilised: it runs away more than "
            f"{_MOST_GROWTH_IN_DEAD_TIME:g}-fold within the dead time"
        )
    kalman, rest = design_filter(model), reference(model, task)
    noise = Noise.of(model, kalman)
    if task.law != "default":
        horizon = settling_steps(model, lqr.K, tuning)
        return Design(model, task, tuning, kalman, noise, lqr, horizon, rest)
    horizon = horizon_steps(model, task, lqr.K, _start(model, task, rest), rest, tuning)
    weights = best_weights(model, task, noise, lqr, np.zeros(len(task.goal.limits.names)), tuning)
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
    return Design(
        model,
        task,
        gains.tuning,
        kalman,
        Noise.of(model, kalman),
        lqr,
        int(np.clip(gains.horizon, *gains.tuning.horizon_range)),
        array("reference", gains.reference, size),
        weights("resting_weights", gains.resting_weights),
        weights("approach_weights", gains.approach_weights),
        tuple(gains.approached),
        array("approach_prices", gains.approach_prices, limits),
    )
