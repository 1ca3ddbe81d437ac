"""The matrices that a plan is made with: a linear model, its gains and its predictions."""

from dataclasses import dataclass, replace

import numpy as np

from guardband.design.feedback import weighted_gain
from guardband.design.kalman import Filter, design_filter
from guardband.design.offline import Design
from guardband.design.policy_iteration import Lqr, NoStableGainError
from guardband.design.prediction import Prediction, predict
from guardband.design.regulator import held_lqr
from guardband.design.spread import Noise
from guardband.model import Array
from guardband.model.linear import spectral_radius
from guardband.model.plant import Model
from guardband.model.problem import Cost


@dataclass(frozen=True)
class Linearisation:
    """The model at one θ and operating point. What it misses enters the plan as a known push."""

    model: Model
    lqr: Lqr
    gains: Array  # on each copy of e: [copy, input, held state]
    cost: Cost
    driven: Array  # [A, B_late, B], or that for each interval up to the tail
    prediction: Prediction
    # The model for which the filter's gain is the steady one. For a linear plant, the stated model.
    filtered: Model
    filter: Filter
    noise: Noise


def linearise(design: Design, transition: Array | None = None) -> Linearisation:
    """By default, the stated model."""
    model, cost, lqr, gains = design.model, design.task.cost, design.lqr, design.feedback
    filtered, kalman, noise = model, design.filter, design.noise
    if design.resting_weights is not None:
        # Resting on a limit, a discount would favour a place that costs more for ever after.
        cost = replace(cost, discount=1.0)
    if transition is not None:
        model = model.with_transition(transition)
    if transition is not None or cost.discount != design.task.cost.discount:
        lqr = held_lqr(model, cost)
    if spectral_radius(model.closed_loop(lqr.K)) >= 1:
        raise NoStableGainError
    if transition is not None:
        h = design.task.goal.limits.held[-1]
        gains = np.array(
            [
                lqr.K if extra is None else weighted_gain(model, cost, h, extra, lqr.K)
                for extra in design.weights
            ]
        )
        if design.parameters.curved:
            filtered, kalman = model, design_filter(model)
            noise = Noise.of(model, kalman)
    prediction = predict(model, cost, lqr, design.grid, design.tuning)
    driven = model.transition[:, : model.n + 2 * model.m]
    return Linearisation(model, lqr, gains, cost, driven, prediction, filtered, kalman, noise)


def varying(design: Design, tail: Linearisation, driven: Array) -> Linearisation:
    """With these matrices between each pair of knots."""
    prediction = predict(tail.model, tail.cost, tail.lqr, design.grid, design.tuning, driven)
    driven = np.repeat(driven, np.diff(design.grid.knots), 0)
    return replace(tail, driven=driven, prediction=prediction)
