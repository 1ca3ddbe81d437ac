"""Algorithm 1 of Zhai, Vamvoudakis and Hugues."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.linalg import matrix_balance, solve_discrete_are

from guardband.model import Array
from guardband.model.linear import lyapunov, spectral_radius

MAX_ITERATIONS = 200


class NoStableGainError(ArithmeticError):
    """No gain that stabilises the discounted loop was found."""


@dataclass(frozen=True)
class Lqr:
    """The value x' P x and the gain of u = K x."""

    P: Array
    K: Array
    iterations: int


def policy_iteration(
    A: Array, B: Array, Q: Array, R: Array, discount: float = 1.0, first_gain: Array | None = None
) -> Lqr:
    A, B = np.sqrt(discount) * A, np.sqrt(discount) * B
    K = _admissible_gain(A, B) if first_gain is None else first_gain
    P, last_change = np.zeros_like(Q), np.inf
    with np.errstate(all="ignore"):
        for iteration in range(1, MAX_ITERATIONS + 1):
            closed = A + B @ K
            previous, P = P, lyapunov(closed.T, Q + K.T @ R @ K)
            if not np.isfinite(P).all():
                break
            K = -np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
            # Each entry is judged on its own scale, since the states' units may differ widely.
            scale = np.sqrt(np.abs(np.diag(P)) + 1e-30 * np.abs(P).max() + 1e-300)
            change = np.abs((P - previous) / scale[:, None] / scale).max()
            if change < 1e-13 or last_change <= change < 1e-6:
                return Lqr(P, K, iteration)
            last_change = change
    raise NoStableGainError


def _admissible_gain(A: Array, B: Array) -> Array:
    """Zero for a stable plant; otherwise the gain for unit weights in well-scaled units."""
    if spectral_radius(A) < 1 - 1e-4:
        return np.zeros(B.T.shape)
    for states in (matrix_balance(A, permute=False, separate=True)[1][0], np.ones(len(A))):
        A_unit, B_unit = A / states[:, None] * states, B / states[:, None]
        inputs = np.linalg.norm(B_unit, axis=0)
        inputs[inputs == 0] = 1
        B_unit = B_unit / inputs
        try:
            with warnings.catch_warnings(action="ignore"):
                X = solve_discrete_are(A_unit, B_unit, np.eye(len(A)), np.eye(len(inputs)))
            K = -np.linalg.solve(np.eye(len(inputs)) + B_unit.T @ X @ B_unit, B_unit.T @ X @ A_unit)
        except ValueError:
            continue
        if spectral_radius(A_unit + B_unit @ K) < 1:
            return np.asarray(K / inputs[:, None] / states)
    raise NoStableGainError
