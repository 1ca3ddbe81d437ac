"""The matrices that a plan is made with: a linear model, its gains and its predictions."""

from dataclasses import dataclass, replace

import numpy as np

from guardband.design.feedback import weighted_gain
from guardband.design.horizon import Prediction, predict
from guardband.design.offline import Design
from guardband.design.policy_iteration import Lqr, NoStableGainError
from guardband.design.regulator import held_lqr
from guardband.model import Array
from guardband.model.linear import spectral_radius
from guardband.model.plant import Model


@dataclass(frozen=True)
class Linearisation:
    """The model at one θ. What a run's own θ adds to it enters the plan as a known push."""

    theta: Array
    model: Model
    lqr: Lqr
    gains: Array  # on each copy of e: [copy, input, held state]
    prediction: Prediction


def linearise(design: Design, theta: Array) -> Linearisation:
    model, cost, lqr, gains = design.model, design.task.cost, design.lqr, design.feedback
    if design.resting_weights is not None:
        # Resting on a limit, a discount would favour a place that costs more for ever after.
        cost = replace(cost, discount=1.0)
    try:
        if theta.any():
            model = design.parameters.model_at(model, theta)
        if theta.any() or cost.discount != design.task.cost.discount:
            lqr = held_lqr(model, cost)
        if spectral_radius(model.closed_loop(lqr.K)) >= 1:
            raise NoStableGainError
        if theta.any():
            h = design.task.goal.limits.h[-1]
            gains = np.array(
                [
                    lqr.K if extra is None else weighted_gain(model, cost, h, extra, lqr.K)
                    for extra in design.weights
                ]
            )
    except (NoStableGainError, np.linalg.LinAlgError):
        if not theta.any():
            raise
        return linearise(design, np.zeros_like(theta))
    return Linearisation(
        theta, model, lqr, gains, predict(model, cost, lqr, design.grid, design.tuning)
    )
