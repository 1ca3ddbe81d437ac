"""Sums of matrix powers, by doubling: a million steps cost twenty products."""

import numpy as np

from guardband.model import Array


def spectral_radius(matrix: Array) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())


def lyapunov(A: Array, S: Array) -> Array:
    """X = A X A' + S for a stable A, by Smith's method, which no scaling of the states upsets."""
    X = S
    for _ in range(64):
        term = A @ X @ A.T
        X = X + term
        if (np.abs(term) <= 1e-17 * np.abs(X)).all():
            break
        A = A @ A
    return (X + X.T) / 2


def power_and_sum(A: Array, S: Array, steps: int) -> tuple[Array, Array]:
    """A to the power `steps`, and the sum of A^i S A'^i for i below `steps`."""
    power, total = np.eye(len(A)), np.zeros_like(S)
    for bit in f"{steps:b}":
        power, total = power @ power, total + power @ total @ power.T
        if bit == "1":
            power, total = A @ power, S + A @ total @ A.T
    return power, total


def powers(A: Array, times: list[int]) -> Array:
    """A to each of these rising powers."""
    result, current = np.empty((len(times), *A.shape)), np.eye(len(A))
    for index, gap in enumerate(np.diff([0, *times])):
        result[index] = current = np.linalg.matrix_power(A, gap) @ current
    return result


def variances(rows: Array, covariance: Array) -> Array:
    """The variance of each row times a vector with this covariance."""
    return np.asarray(np.maximum(((rows @ covariance) * rows).sum(-1), 0))


def power_and_series(A: Array, B: Array, steps: int) -> tuple[Array, Array]:
    """A to the power `steps`, and the sum of A^i B for i below `steps`."""
    power, total = np.eye(len(A)), np.zeros_like(B)
    for bit in f"{steps:b}":
        power, total = power @ power, total + power @ total
        if bit == "1":
            power, total = A @ power, B + A @ total
    return power, total


def extended(moves: Array, disturbances: Array) -> Array:
    """z: these rows, then the disturbances, which runs may share, and then 1."""
    size = moves.shape[-1]
    z = np.ones((*moves.shape[:-1], size + disturbances.shape[-1] + 1))
    z[..., :size], z[..., size:-1] = moves, disturbances
    return z


def times(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its vector."""
    if matrices.ndim == 2:
        return vectors @ matrices.T
    return (matrices @ vectors[..., None])[..., 0]
