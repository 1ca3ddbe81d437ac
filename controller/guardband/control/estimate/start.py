"""What the filter believes before its first reading, and when it has to start again."""

from dataclasses import dataclass, replace

import numpy as np

from guardband.control.state import Estimate
from guardband.design.offline import Design
from guardband.design.steady import steady_directions
from guardband.model import Array, Flags


@dataclass(frozen=True)
class Guess:
    """A mean and its covariance."""

    x: Array
    P: Array


def expected(design: Design, x: Array) -> tuple[Array, Array]:
    """The readings that these states would give, and their slopes."""
    if not (sensor := design.model.stated.sensor):
        return x @ design.model.C.T, design.model.C
    y, C = sensor(x)
    return np.nan_to_num(y, posinf=0, neginf=0), np.nan_to_num(C, posinf=0, neginf=0)


def stated_start(design: Design) -> Guess | None:
    stated, kalman = design.model.stated, design.filter
    if stated.initial_mean is None:
        return None
    if stated.initial_covariance is None:
        return Guess(stated.initial_mean, kalman.prior)
    excess = np.diag(stated.initial_covariance) / np.diag(kalman.prior) / design.tuning.vaguest
    excess = np.sqrt(np.maximum(excess, 1))
    P = stated.initial_covariance / np.outer(excess, excess)
    return Guess(stated.initial_mean, P + 1e-6 * kalman.W)


def any_rest(design: Design) -> Guess:
    """For a plant near a steady state, whichever the readings will show."""
    model, kalman, tuning = design.model, design.filter, design.tuning
    # Unknown past inputs leave vague only the states that inputs reach.
    width = np.where(model.reached, np.sqrt(tuning.vague), 1)
    resting = steady_directions(model)[: model.n]
    shown = model.C @ resting
    shown[np.abs(shown) < 1e-10 * np.abs(model.C).max(1, keepdims=True)] = 0
    fit = resting @ np.linalg.pinv(kalman.steady.whiten @ shown, rcond=1e-9)
    P = kalman.prior * np.outer(width, width) + tuning.vaguest * fit @ fit.T
    return Guess(design.reference[: model.n], P)


def restarted(prior: Estimate, runs: Flags, guess: Guess) -> Estimate:
    return replace(
        prior,
        x=np.where(runs[:, None], guess.x, prior.x),
        P=np.where(runs[:, None, None], guess.P, prior.P),
        sensitivity=np.where(runs[:, None, None, None], 0, prior.sensitivity),
        trends=np.where(runs[:, None, None], 0, prior.trends),
    )
