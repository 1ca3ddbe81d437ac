"""Fitted responses as one continuous state-space model with one dead time."""

from dataclasses import dataclass
from math import factorial

import numpy as np
from scipy.linalg import block_diag

from guardband.identify.grid import Grid
from guardband.identify.lags import derivatives
from guardband.identify.noise import Noise
from guardband.identify.response import Response
from guardband.model import Array

MAX_DELAY_STATES = 8

# By input, the seconds and the states of a path's further dead time.
ExtraDelays = dict[int, tuple[float, int]]


@dataclass(frozen=True)
class StateSpace:
    """x' = A x + B u(t - delay_s) + offset + w and y = C x + v, with w's intensity per second.

    `initial_variance` is how far each state may be from rest when a run starts.
    """

    states: list[str]
    A: Array
    B: Array
    offset: Array
    C: Array
    intensity: Array
    sensor_variance: Array
    initial_variance: Array
    delay_s: float = 0.0


def plant_matrices(response: Response) -> tuple[Array, Array]:
    """Observer form, with every state in the output's unit. The first is the output."""
    falling, order = response.denominator[::-1], response.order
    A = np.eye(order, k=1)
    A[:, 0] -= falling[1:]
    scale = falling[:-1].copy()
    if response.integrators > 1:
        scale[-1] = scale[-2]  # but for this one, which is per second
    return A * scale / scale[:, None], response.numerators.T[::-1] / scale[:, None]


def _pade(delay: float, order: int) -> Array:
    """P(s), from the constant up and monic, such that P(-s) / P(s) stands in for the delay."""
    terms = [
        factorial(2 * order - k) / (factorial(k) * factorial(order - k)) * delay**k
        for k in range(order + 1)
    ]
    return np.array([term / terms[-1] for term in terms])


def delay_stand_ins(
    response: Response, shared_s: float, grid: Grid, tolerance: float
) -> tuple[ExtraDelays, Array]:
    """Each path's dead time beyond the shared one, with the fewest states that can stand in for it.

    Also gives the error that they add to the free run on the recorded input.
    """
    extra_delays, total = {}, np.zeros(grid.rows)
    for index in response.acting.tolist():
        if (extra_s := response.delays_s[index] - shared_s) > 0:
            each = tolerance / np.sqrt(len(response.acting))
            count, error = _stand_in(response, index, shared_s, grid, each)
            total += error
            if count:
                extra_delays[index] = (extra_s, count)
    return extra_delays, total


def _stand_in(
    response: Response, index: int, shared_s: float, grid: Grid, tolerance: float
) -> tuple[int, Array]:
    period_s = grid.period_s
    numerator = response.numerators_per(period_s)[index]
    poles, signal = response.poles * period_s, grid.u[None, index] - response.rest[index]
    own, shared = response.delays_s[index] / period_s, shared_s / period_s
    exact = numerator @ derivatives(poles, signal, np.array([own]))[:-1, 0]
    tolerance = max(tolerance, 0.002 * exact.std())
    for order in range(MAX_DELAY_STATES + 1):
        pade = _pade(own - shared, order)
        top = np.convolve(numerator, pade * (-1) ** np.arange(order + 1))
        joined = np.r_[poles, np.roots(pade[::-1])]
        error = top @ derivatives(joined, signal, np.array([shared]))[:-1, 0] - exact
        if np.sqrt(np.mean(error**2)) <= tolerance:
            break
    return order, error


def output_block(
    name: str, response: Response, noise: Noise, extra_delays: ExtraDelays, prediction_rms: float
) -> StateSpace:
    order, drifts = response.order, len(noise.drifts)
    states = [name, *(f"{name}_{part}" for part in (*range(2, order + 1), *noise.drifts))]
    A, B = noise.A, np.pad(plant_matrices(response)[1], ((0, drifts), (0, 0)))
    for index, (delay_s, count) in extra_delays.items():
        A, B = _through_all_pass(A, B, index, _pade(delay_s, count))
        first = sum(state.startswith(f"{name}_delay") for state in states) + 1
        states += [f"{name}_delay{first + k}" for k in range(count)]
    # The first state takes the drift in, so that it is the very signal that limits are set on.
    into = np.eye(len(A))
    into[0, : len(noise.C)] = noise.C
    A, B = into @ A @ (2 * np.eye(len(A)) - into), into @ B
    intensity = into @ np.diag(np.pad(noise.intensity, (0, len(A) - len(noise.A)))) @ into.T
    # The other states are zero at rest. Were they near the output's level, the smallest steady
    # state, which the cost is measured from, would ask wild values of any spare input.
    offset = -A[:, 0] * response.level - B @ response.rest
    variance = np.array([noise.sensor_variance])
    drifted = noise.intensity[order:] / (-2 * np.diag(noise.A)[order:])
    initial = np.r_[[prediction_rms**2] * order, drifted, np.zeros(len(A) - len(noise.A))]
    return StateSpace(states, A, B, offset, np.eye(1, len(A)), intensity, variance, initial)


def _through_all_pass(A: Array, B: Array, index: int, pade: Array) -> tuple[Array, Array]:
    """Put P(-s) / P(s) in front of one input, with new states in that input's unit."""
    count = len(pade) - 1
    speed = pade[0] ** (1 / count)
    scaled = pade / speed ** (count - np.arange(count + 1.0))
    own = np.eye(count, k=1)
    own[-1] -= scaled[:-1]
    through = (-1.0) ** count
    readout = scaled[:-1] * ((-1.0) ** np.arange(count) - through)
    joined = block_diag(A, speed * own)
    joined[: len(A), len(A) :] = np.outer(B[:, index], readout)
    driven = np.pad(B, ((0, count), (0, 0)))
    driven[:, index] *= through
    driven[-1, index] = speed
    return joined, driven


def unused_name(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_"
    return name


def joined(blocks: list[StateSpace], delay_s: float, taken: list[str]) -> StateSpace:
    """`taken` are the signals' names, which no further state may share."""
    states: list[str] = []
    for block in blocks:
        states.append(block.states[0])
        for name in block.states[1:]:
            states.append(unused_name(name, taken + states))
    return StateSpace(
        states=states,
        A=block_diag(*(block.A for block in blocks)),
        B=np.concatenate([block.B for block in blocks]),
        offset=np.concatenate([block.offset for block in blocks]),
        C=block_diag(*(block.C for block in blocks)),
        intensity=block_diag(*(block.intensity for block in blocks)),
        sensor_variance=np.concatenate([block.sensor_variance for block in blocks]),
        initial_variance=np.concatenate([block.initial_variance for block in blocks]),
        delay_s=delay_s,
    )
