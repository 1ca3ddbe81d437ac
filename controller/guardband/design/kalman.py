"""The steady Kalman filter."""

from dataclasses import dataclass

import numpy as np

from guardband.design.policy_iteration import NoStableGainError, policy_iteration
from guardband.design.regulator import hidden_mode
from guardband.errors import InputError
from guardband.model import Array
from guardband.model.linear import power_and_sum
from guardband.model.plant import Model


@dataclass(frozen=True)
class Correction:
    """One measurement update: x += kick @ whiten @ innovation. Runs may be a leading axis."""

    whiten: Array  # makes the innovation's parts independent, of unit variance
    kick: Array
    P: Array  # the error's covariance afterwards

    @property
    def gain(self) -> Array:
        return self.kick @ self.whiten


@dataclass(frozen=True)
class Filter:
    """The filter for the stated model, once it has settled."""

    W: Array  # the model's noises, floored so that no direction is taken as certain
    V: Array
    exact: bool  # every state is measured, without noise
    prior: Array  # the error's covariance before a reading
    steady: Correction


def whitener(S: Array) -> Array:
    """The inverse of the Cholesky factor of each covariance in S."""
    # Under a vague prior, rounding could otherwise leave two like sensors with no variance apart.
    S = S * (1 + 1e-12 * np.eye(S.shape[-1]))
    if S.shape[-1] == 1:
        return np.asarray(S**-0.5)
    return np.asarray(np.linalg.inv(np.linalg.cholesky(S)))


def correction(P: Array, C: Array, V: Array) -> Correction:
    """In Joseph's form, which keeps P positive."""
    whiten = whitener(C @ P @ C.mT + V)
    kick = P @ C.mT @ whiten.mT
    gain = kick @ whiten
    kept = np.eye(P.shape[-1]) - gain @ C
    P = kept @ P @ kept.mT + gain @ V @ gain.mT
    return Correction(whiten, kick, (P + P.mT) / 2)


def design_filter(model: Model) -> Filter:
    exact = not (model.V.any() or model.stated.sensor) and np.array_equal(model.C, np.eye(model.n))
    W, V = _floored(model, exact)
    if exact:
        whiten = whitener(W)
        return Filter(
            W,
            V,
            exact,
            W,
            Correction(whiten, np.asarray(np.linalg.inv(whiten), float), np.zeros_like(W)),
        )
    prior = _steady_prior(model, W, V)
    return Filter(W, V, exact, prior, correction(prior, model.C, V))


def _steady_prior(model: Model, W: Array, V: Array) -> Array:
    if mode := hidden_mode(model.A.T, model.C.T, model.stated.states):
        raise InputError(f"measurement.C: the state cannot be estimated: no output shows {mode}")
    try:
        return policy_iteration(model.A.T, model.C.T, W, V).P
    except NoStableGainError:
        raise InputError(
            "measurement.C: the state cannot be estimated: the outputs barely show an unstable mode"
        ) from None


def _floored(model: Model, exact: bool) -> tuple[Array, Array]:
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
