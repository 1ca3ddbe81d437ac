"""Exact responses of continuous linear systems to held, delayed inputs. Time is in samples."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import expm, schur
from scipy.signal import lfilter

from guardband.model import Array

# Real where the poles allow, which halves the work.
Numbers = NDArray[Any]
# Keeps a decaying state off the subnormal numbers, which are a hundred times slower.
_NEVER_ZERO = 1e-60


def shifted(signal: Numbers, rows: int) -> Numbers:
    """Later by this many rows along the last axis, and zero before."""
    later = np.zeros_like(signal)
    if rows < signal.shape[-1]:
        later[..., rows:] = signal[..., : signal.shape[-1] - rows]
    return later


def derivatives(poles: Numbers, signals: Array, delays: Array) -> Array:
    """[k, signal, row]: s^k / F(s) of each delayed signal from rest, for k up to F's degree.

    F is a chain of first-order lags, which stays accurate for repeated poles and at sampling
    rates far above them. The slowest comes last, so that differentiating cancels no digits.
    """
    order = len(poles)
    chain = np.diag(np.r_[0, poles[np.argsort(-abs(poles))]]) + np.eye(order + 1, k=-1)
    whole = expm(chain)
    states = np.empty((order + 1, *signals.shape), chain.dtype)
    for index, delay in enumerate(delays):
        rows = math.floor(delay)
        newer = whole[1:, 0] if rows == delay else expm(chain * (rows + 1 - delay))[1:, 0]
        held = np.stack([shifted(signals[index], rows), shifted(signals[index], rows + 1)])
        states[0, index] = held[1]
        states[1:, index] = np.c_[newer, whole[1:, 0] - newer] @ (held + _NEVER_ZERO)
    _run_triangular(whole[1:, 1:], states[1:])
    readout = [np.eye(order + 1)[-1]]
    for _ in range(order):
        readout.append(readout[-1] @ chain)
    return np.ascontiguousarray(np.tensordot(np.array(readout), states, 1).real)


def run_states(A: Array, forcing: Array) -> Array:
    """[state, row] of x[k+1] = A x[k] + forcing[:, k], from zero."""
    triangle, basis = schur(A, output="complex")
    triangle, basis = triangle[::-1, ::-1], basis[:, ::-1]
    states = basis.conj().T @ forcing
    _run_triangular(triangle, states)
    return np.asarray((basis @ states).real)


def _run_triangular(A: Numbers, forcing: Numbers) -> None:
    """Overwrite the forcing with the states, for a lower triangular A."""
    flat = forcing.reshape(len(A), -1)
    for i in range(len(A)):
        if i:
            flat[i] += A[i, :i] @ flat[:i]
        forcing[i] = lfilter([0, 1], [1, -A[i, i]], forcing[i])
