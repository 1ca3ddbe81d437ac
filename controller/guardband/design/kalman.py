"""The steady Kalman filter, and what a constant push does to it."""

from dataclasses import dataclass

import numpy as np

from guardband.design.discrete import DiscreteModel
from guardband.design.linear import power_and_sum, powers
from guardband.design.policy_iteration import NoStableGainError, policy_iteration
from guardband.design.regulator import hidden_mode
from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario import Scenario


@dataclass(frozen=True)
class Correction:
    """One measurement update: estimate += gain @ innovation."""

    gain: Array
    whiten: Array  # makes the innovation's parts independent, of unit variance
    P: Array  # the error's covariance afterwards


@dataclass(frozen=True)
class Filter:
    W: Array  # the model's noises, floored so that no direction is taken as certain
    V: Array
    exact: bool  # every state is measured, without noise
    steady: Correction
    kick: Array  # the steady correction for each unit of whitened innovation
    added: Array  # the covariance of a steady correction
    # A bias is counted in whitened innovations. One unit of it stands for:
    bias_push: Array  # this push on the state at each step,
    bias_lag: Array  # behind which a filter that ignored it would lag by this much.
    bias_steps: int  # how long the innovations take to show a new push in full
    sensor_offset: Array  # where the estimate settles, for each unit of offset in a reading


def correction(prior: Array, C: Array, V: Array) -> Correction:
    spread = C @ prior @ C.T + V
    # Under a vague prior, rounding could otherwise leave two like sensors with no variance apart.
    spread += np.diag(1e-12 * np.abs(np.diag(spread)))
    whiten = np.asarray(np.linalg.inv(np.linalg.cholesky(spread)), float)
    gain = prior @ C.T @ whiten.T @ whiten
    kept = np.eye(len(prior)) - gain @ C
    P = kept @ prior @ kept.T + gain @ V @ gain.T
    return Correction(gain, whiten, (P + P.T) / 2)


def design_filter(scenario: Scenario, model: DiscreteModel) -> Filter:
    A, C, n = model.A, model.C, model.n
    exact = not model.V.any() and np.array_equal(C, np.eye(n))
    W, V = _floored(model, exact)
    if exact:
        prior = W
        steady = Correction(np.eye(n), correction(W, C, V).whiten, np.zeros((n, n)))
    else:
        prior = _steady_prior(scenario, A, C, W, V)
        steady = correction(prior, C, V)
    kept = np.eye(n) - steady.gain @ C
    prior_lag = np.linalg.inv(np.eye(n) - A @ kept)
    # Of the pushes that would explain a bias, take the likeliest if it is shaped like the noise.
    seen = steady.whiten @ C @ prior_lag
    push = W @ seen.T @ np.linalg.pinv(seen @ W @ seen.T, rcond=1e-9, hermitian=True)
    kick = steady.gain @ np.linalg.inv(steady.whiten)
    lag = kept @ prior_lag @ push
    times = [0, *(2**power for power in range(15))]
    unseen = np.abs(seen @ powers(A @ kept, times) @ push).max((1, 2))
    steps = max((time for time, part in zip(times, unseen, strict=True) if part > 0.3), default=0)
    followed = np.linalg.solve(np.eye(n) - kept @ A, steady.gain)
    offset = followed + lag @ steady.whiten @ (np.eye(len(C)) - C @ A @ followed)
    return Filter(W, V, exact, steady, kick, kick @ kick.T, push, lag, steps, offset)


def _steady_prior(scenario: Scenario, A: Array, C: Array, W: Array, V: Array) -> Array:
    if mode := hidden_mode(A.T, C.T, scenario.model.states):
        raise InputError(f"measurement.C: the state cannot be estimated: no output shows {mode}")
    try:
        return policy_iteration(A.T, C.T, W, V).P
    except NoStableGainError:
        raise InputError(
            "measurement.C: the state cannot be estimated: the outputs barely show an unstable mode"
        ) from None


def _floored(model: DiscreteModel, exact: bool) -> tuple[Array, Array]:
    def floor(covariance: Array, instead: Array) -> Array:
        own = np.diag(covariance)
        return np.asarray(covariance + np.diag(np.where(own > 0, 1e-8 * own, instead)))

    smallest = np.diag(model.W)[np.diag(model.W) > 0].min(initial=1.0) if model.W.any() else 1e-8
    silent = np.full(model.n, max(1e-8 * smallest, 1e-18))
    if exact:
        return floor(model.W, silent), model.V
    V = floor(model.V, 1e-8 * np.diag(model.C @ floor(model.W, silent) @ model.C.T) + 1e-24)
    # A noise-free state gets a little of the size at which the sensor would notice it.
    contraction = model.A.T / max(1.0, np.abs(np.linalg.eigvals(model.A)).max())
    noticed = np.diag(power_and_sum(contraction, model.C.T @ np.linalg.solve(V, model.C), 1000)[1])
    return floor(model.W, np.where(noticed > 1e-12, 1e-6 / (noticed + 1e-300), 0) + silent), V
